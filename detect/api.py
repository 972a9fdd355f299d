"""The Python interface: load a model, detect, draw and explain."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TypeVar, cast, overload

import torch
from PIL import Image
from torchvision.ops import clip_boxes_to_image

from detect.data import ImageSource, load_image
from detect.errors import InputError, check_choice, check_number
from detect.features import Backbone
from detect.report import draw_detections
from detect.report.explanations import Explanation, explain
from detect.structures import Detections, Regions
from detect.training.checkpoint import load_model
from detect.training.scenes import Framing
from detect.training.threads import image_batches, on_threads, workers
from detect.training.trained import Trained

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Result(Detections):
    """One image's detections, best first, on the CPU. It draws itself in a notebook."""

    model: "Model" = field(kw_only=True, repr=False)
    pixels: Callable[[], torch.Tensor] = field(kw_only=True, repr=False)
    """Reads the image again."""
    size: tuple[int, int] = field(kw_only=True, repr=False)
    """The image's height and width."""

    def draw(self, *, transfer: bool = False) -> Image.Image:
        """The image with its boxes. `transfer` adds `arpool`'s masks and keypoints."""
        return draw_detections(self.pixels(), self, transfer=transfer)

    def explain(self) -> list[Explanation]:
        """Why each detection was made. Index the result first to explain fewer."""
        image, trained = self.pixels(), self.model.trained
        (scene,) = trained.scenes([trained.framing(image)], self.model.device)
        return explain(trained, scene, image, self)

    def _repr_png_(self) -> bytes | None:
        picture = self.draw()
        picture.thumbnail((1024, 1024))
        return picture._repr_png_()


class Model:
    """A trained detector. Get one from `load`."""

    def __init__(self, trained: Trained, device: torch.device) -> None:
        self.trained, self.device = trained.to(device), device

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.trained.category_ids)

    @property
    def thresholds(self) -> dict[str, float]:
        """Each class's lowest score worth showing, chosen on held-out training images."""
        return self.trained.thresholds

    @overload
    def detect(  # type: ignore[overload-overlap]  # A path is a sequence of strings.
        self, images: ImageSource, threshold: float | None = None, *, exif: bool = True
    ) -> Result: ...
    @overload
    def detect(
        self, images: Sequence[ImageSource], threshold: float | None = None, *, exif: bool = True
    ) -> list[Result]: ...
    def detect(
        self,
        images: ImageSource | Sequence[ImageSource],
        threshold: float | None = None,
        *,
        exif: bool = True,
    ) -> Result | list[Result]:
        """Find objects, with boxes in the pixels of the image as given.

        Args:
            images: A path, PIL image, (H, W, 3) array or (3, H, W) tensor, or a list of them.
            threshold: The lowest score to keep. By default, each class's own. `-math.inf` keeps
                the best 100 of each class.
            exif: Whether to turn images as their EXIF orientation says.
        """
        if not isinstance(images, list | tuple):
            return self.detect([cast(ImageSource, images)], threshold, exif=exif)[0]

        def checked(_: int, outcome: Result | InputError) -> Result:
            if isinstance(outcome, InputError):
                raise outcome
            return outcome

        return list(self.stream(images, threshold, exif, checked))

    def stream(
        self,
        images: Sequence[ImageSource],
        threshold: float | None,
        exif: bool,
        finish: Callable[[int, Result | InputError], T],
    ) -> Iterator[T]:
        """Yield `finish(position, result or error)` for each image. It runs on worker threads."""
        if threshold is not None:
            check_number("threshold", threshold, -torch.inf, torch.inf)
        trained, readers = self.trained, [partial(load_image, image, exif) for image in images]

        def work(batch: list[int]) -> list[T]:
            outcomes: dict[int, Result | InputError] = {}
            framed, sizes = [], {}
            for index in batch:
                try:
                    image = readers[index]()
                except InputError as error:
                    outcomes[index] = error
                else:
                    framed.append(trained.framing(image))
                    sizes[index] = image.shape[1], image.shape[2]
            for (index, size), scene in zip(sizes.items(), trained.scenes(framed, self.device)):
                found, _ = trained.find(scene.loaded(), size, self.device)
                kept = trained.confident(found) if threshold is None else found.scores >= threshold
                fields = vars(found[kept])
                outcomes[index] = Result(**fields, model=self, pixels=readers[index], size=size)
            return [finish(index, outcomes[index]) for index in batch]

        batches = image_batches(range(len(images)), trained.framing.pixels, self.device)
        for finished in on_threads(work, batches, workers(self.device)):
            yield from finished


def load(
    path: str | Path, device: str | torch.device = "auto", weights: str | Path | None = None
) -> Model:
    """Open a `model.ckpt`.

    Args:
        device: `auto` is CUDA if there is one, or else the CPU.
        weights: A local file with the backbone's weights, in place of the download.

    Raises:
        InputError: The file is missing, damaged, foreign or too new, or the weights are wrong.
    """
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    usable = [
        "cpu",
        *(["cuda"] if torch.cuda.is_available() else []),
        *(f"cuda:{n}" for n in range(torch.cuda.device_count())),
    ]
    check_choice("device", str(device), usable)
    model = Model(load_model(Path(path), str(weights) if weights else None), torch.device(device))
    for extractor in model.trained.extractors:
        if isinstance(extractor, Backbone):
            extractor.network(model.device)
    return model


def propose(image: ImageSource, seed: int = 0) -> Regions:
    """Up to 2,000 ranked regions by selective search: `.boxes`, and `.masks()` on request."""
    pixels, framing = load_image(image), Framing()
    size = pixels.shape[1], pixels.shape[2]
    regions, scale = framing.propose(framing(pixels), seed), framing.scale(size)
    boxes = clip_boxes_to_image(regions.boxes / scale, size)
    return replace(regions, size=size, boxes=boxes, areas=regions.areas / scale[:2].prod())
