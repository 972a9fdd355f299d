"""The Python interface: load a model, detect, draw and explain."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import cast, overload

import torch
from PIL import Image
from torchvision.ops import clip_boxes_to_image

from detect.data import ImageSource, load_image
from detect.errors import check_choice, check_number
from detect.features import Backbone
from detect.report import draw_detections
from detect.report.explanations import Explanation, explain
from detect.structures import Detections, Regions
from detect.training.checkpoint import load_model
from detect.training.scenes import Framing
from detect.training.threads import on_threads
from detect.training.trained import Trained


@dataclass(frozen=True, eq=False)
class Result(Detections):
    """One image's detections, best first, on the CPU. It draws itself in a notebook."""

    model: "Model" = field(kw_only=True, repr=False)
    pixels: Callable[[], torch.Tensor] = field(kw_only=True, repr=False)
    """Reads the image again."""

    def draw(self, *, transfer: bool = False) -> Image.Image:
        """The image with its boxes. `transfer` adds `arpool`'s masks and keypoints."""
        return draw_detections(self.pixels(), self, transfer=transfer)

    def explain(self) -> list[Explanation]:
        """Why each detection was made. Index the result first to explain fewer."""
        image, model = self.pixels(), self.model
        return explain(model.trained, model.trained.scene(image, model.device), image, self)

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
        if isinstance(images, list | tuple):
            return list(on_threads(lambda one: self.detect(one, threshold, exif=exif), images))
        if threshold is not None:
            check_number("threshold", threshold, -torch.inf, torch.inf)
        pixels = partial(load_image, cast(ImageSource, images), exif)
        image = pixels()
        with torch.no_grad():
            found, _ = self.trained.find(self.trained.scene(image, self.device), image.shape[1:])  # type: ignore[arg-type]
        bars = torch.tensor(
            [self.thresholds[name] if threshold is None else threshold for name in self.classes]
        )
        found = found[found.scores >= bars[found.labels]]
        return Result(**vars(found), model=self, pixels=pixels)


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
