"""The Python interface: load a model, detect, draw and explain."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar, cast, overload

import torch
from PIL import Image
from torch import Tensor
from torchvision.ops import clip_boxes_to_image

import detect.arpool.head  # noqa: F401  Importing a part's module lets a checkpoint name it.
import detect.midlevel.averaging  # noqa: F401
import detect.midlevel.head  # noqa: F401
from detect.data.images import ImageSource, load_image
from detect.devices import choose_device
from detect.drawing.canvas import to_pil
from detect.drawing.detections import draw_detections
from detect.errors import InputError
from detect.model.calibration import Confidence
from detect.model.checkpoint import load_model
from detect.model.detector import Detector
from detect.model.framing import Framing
from detect.model.head import Explanation
from detect.proposals import selective_search
from detect.scenes import Photo, Scene
from detect.structures import Detections, Regions
from detect.threads import image_batches, on_threads, workers

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Result(Detections):
    """One image's detections, best first, on the CPU. It draws itself in a notebook."""

    model: "Model" = field(kw_only=True, repr=False)
    pixels: Callable[[], Tensor] = field(kw_only=True, repr=False)
    """Gives the image as it was when it was detected."""
    photo: Photo = field(kw_only=True, repr=False)

    @property
    def size(self) -> tuple[int, int]:
        """The image's height and width."""
        return self.photo.size

    def draw(self, *, transfer: bool = False) -> Image.Image:
        """The image with its boxes. `transfer` adds `arpool`'s masks and keypoints."""
        return draw_detections(self.pixels(), self, transfer=transfer)

    def explain(self) -> list[Explanation]:
        """Why each detection was made. Index the result first to explain fewer."""
        image, head = self.pixels(), self.model.detector.head
        scene, picture = self.model.scene(self.photo, image), to_pil(image)
        return [head.explain(scene, picture, self[row]) for row in range(len(self))]

    def _repr_png_(self) -> bytes | None:
        picture = self.draw()
        picture.thumbnail((1024, 1024))
        return picture._repr_png_()


def _read(source: ImageSource, exif: bool) -> tuple[Tensor, Photo, Callable[[], Tensor]]:
    """An image, and a way to get it again that is safe from the caller's reuse of its source."""
    if not isinstance(source, str | Path):
        image = load_image(source, exif).clone()
        return image, Photo((image.shape[1], image.shape[2])), lambda: image
    image, file = load_image(source, exif), Path(source).expanduser().absolute()
    written = file.stat().st_mtime_ns

    def again() -> Tensor:
        if file.is_file() and file.stat().st_mtime_ns != written:
            raise InputError(f"{file} has changed since it was detected; pass its pixels instead")
        return load_image(file, exif)

    return image, Photo((image.shape[1], image.shape[2]), str(file)), again


class Model:
    """A trained detector. Get one from `load`."""

    def __init__(self, detector: Detector, device: torch.device) -> None:
        self.detector, self.device = detector.to(device), device

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.detector.category_ids)

    @property
    def thresholds(self) -> dict[str, float]:
        """Each class's lowest score worth showing, chosen on held-out training images."""
        return self.detector.calibration.thresholds

    @overload
    def detect(  # type: ignore[overload-overlap]  # A path is a sequence of strings.
        self,
        images: ImageSource,
        threshold: float | None = None,
        *,
        confidence: Confidence = None,
        exif: bool = True,
    ) -> Result: ...
    @overload
    def detect(
        self,
        images: Sequence[ImageSource],
        threshold: float | None = None,
        *,
        confidence: Confidence = None,
        exif: bool = True,
    ) -> list[Result]: ...
    def detect(
        self,
        images: ImageSource | Sequence[ImageSource],
        threshold: float | None = None,
        *,
        confidence: Confidence = None,
        exif: bool = True,
    ) -> Result | list[Result]:
        """Find objects, with boxes in the pixels of the image as given.

        Args:
            images: A path, PIL image, (H, W, 3) array or (3, H, W) tensor, or a list of them.
            threshold: The lowest score to keep. By default, each class's own. `-math.inf` keeps
                every box that survives suppression.
            confidence: The lowest confidence to keep, from 0 to 1, in place of the classes' own
                thresholds: one number, a dict by class name, or a list in the order of `classes`.
            exif: Whether to turn images as their EXIF orientation says.
        """
        if not isinstance(images, list | tuple):
            one = [cast(ImageSource, images)]
            return self.detect(one, threshold, confidence=confidence, exif=exif)[0]

        def checked(_: int, outcome: Result | InputError) -> Result:
            if isinstance(outcome, InputError):
                raise outcome
            return outcome

        return list(self.stream(images, threshold, exif, checked, confidence))

    def scene(self, photo: Photo, image: Tensor) -> Scene:
        framed = self.detector.frontend.framing(image)
        return self.detector.frontend(photo, lambda: framed, self.device)

    def stream(
        self,
        images: Sequence[ImageSource],
        threshold: float | None,
        exif: bool,
        finish: Callable[[int, Result | InputError], T],
        confidence: Confidence = None,
    ) -> Iterator[T]:
        """Yield `finish(position, result or error)` for each image. It runs on worker threads."""
        select = self.detector.calibration.selector(threshold, confidence)
        detector, frontend = self.detector, self.detector.frontend

        def work(batch: list[int]) -> list[T]:
            outcomes: dict[int, Result | InputError] = {}
            scenes, pixels = {}, {}
            for index in batch:
                try:
                    image, photo, pixels[index] = _read(images[index], exif)
                    scenes[index] = self.scene(photo, image)
                except InputError as error:
                    outcomes[index] = error
            frontend.extract(list(scenes.values()))
            for index, scene in scenes.items():
                found, _ = detector(scene)
                outcomes[index] = Result(
                    **vars(select(found)), model=self, pixels=pixels[index], photo=scene.photo
                )
            return [finish(index, outcomes[index]) for index in batch]

        batches = image_batches(range(len(images)), frontend.framing.pixels, self.device)
        for finished in on_threads(work, batches, workers(self.device)):
            yield from finished


def load(
    path: str | Path,
    device: str | torch.device = "auto",
    weights: str | Path | None = None,
    proposals: str | Path | None = None,
) -> Model:
    """Open a `model.ckpt`.

    Args:
        device: `auto` is CUDA if there is one, or else the CPU.
        weights: A local file with the backbone's weights, in place of the download.
        proposals: The boxes of the images to come, for a model trained with `proposals=file`.

    Raises:
        InputError: The file is missing, damaged, foreign or too new, or the weights are wrong.
    """
    device, files = choose_device(device), (str(f) if f else None for f in (weights, proposals))
    return Model(load_model(Path(path)).open(device, *files), device)


def propose(image: ImageSource, seed: int = 0) -> Regions:
    """Up to 2,000 ranked regions by selective search: `.boxes`, and `.masks()` on request."""
    pixels, framing = load_image(image), Framing()
    size = pixels.shape[1], pixels.shape[2]
    regions, scale = selective_search(framing(pixels), seed=seed), framing.scale(size)
    boxes = clip_boxes_to_image(regions.boxes / scale, size)
    return replace(regions, size=size, boxes=boxes, areas=regions.areas / scale[:2].prod())
