"""What a model returns for one image."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from detect.drawing.canvas import to_pil
from detect.drawing.detections import draw_detections
from detect.errors import InputError, check_number
from detect.evaluation.masks import stretch_mask
from detect.model.explanation import Explanation
from detect.model.tiled import TiledPhoto
from detect.scenes import Photo
from detect.structures import Detections

if TYPE_CHECKING:
    from detect.api import Model


@dataclass(frozen=True, eq=False, repr=False)
class Result(Detections):
    """One image's detections, best first, on the CPU. It draws itself in a notebook."""

    model: "Model" = field(kw_only=True)
    pixels: Callable[[], Tensor] = field(kw_only=True)
    """Gives the image as it was when it was detected."""
    photo: Photo = field(kw_only=True)
    frame: int | None = field(default=None, kw_only=True)
    """In a video, the frame's number from 0."""
    seconds: float | None = field(default=None, kw_only=True)
    """In a video, the time since the first frame."""

    @property
    def size(self) -> tuple[int, int]:
        """The image's height and width."""
        return self.photo.size

    @property
    def file(self) -> Path | None:
        """The image's or video's file, if it was given by its path."""
        return Path(self.photo.name) if self.photo.name else None

    @property
    def counts(self) -> dict[str, int]:
        """How many objects each class has, zeros included."""
        return dict.fromkeys(self.classes, 0) | Counter(self.names)

    def draw(self, *, transfer: bool = False) -> Image.Image:
        """The image with its boxes. `transfer` adds `arpool`'s masks and keypoints."""
        return draw_detections(self.pixels(), self, transfer=transfer)

    def explain(self) -> list[Explanation]:
        """Why each detection was made. Index the result first to explain fewer."""
        image, detector = self.pixels(), self.model.detector
        if self.tiles is not None:
            tiled = TiledPhoto(detector, self.photo, image, self.model.device)
            return [tiled.explain(self[row]) for row in range(len(self))]
        scene, picture = self.model.scene(self.photo, image), to_pil(image)
        return [detector.explain(scene, picture, self[row]) for row in range(len(self))]

    def crops(self, margin: float = 0.0) -> list[Image.Image]:
        """Each object at full resolution, with `margin` times its size added on every side."""
        check_number("margin", margin, 0, math.inf)
        if not len(self):
            return []
        image, crops = self.pixels(), []
        for x1, y1, x2, y2 in self.boxes.tolist():
            rows, columns = _span(y1, y2, margin, self.size[0]), _span(x1, x2, margin, self.size[1])
            crops.append(to_pil(image[:, rows, columns]))
        return crops

    def full_masks(self) -> Tensor:
        """(N, H, W) bool: `masks`, each stretched over its box in the whole image."""
        if self.masks is None:
            raise InputError("this model gives no masks; those of method=arpool do")
        full = torch.zeros(len(self), *self.size, dtype=torch.bool)
        for place, mask, box in zip(full.numpy(), self.masks, self.boxes.tolist()):
            place[:] = stretch_mask(mask, box, self.size)
        return full

    def to_supervision(self) -> Any:
        """The same as a `supervision.Detections`, for its trackers, zones and annotators."""
        import supervision

        assert self.confidences is not None
        return supervision.Detections(
            xyxy=self.boxes.numpy().copy(),
            mask=None if self.masks is None else self.full_masks().numpy(),
            confidence=self.confidences.numpy().copy(),
            class_id=self.labels.numpy().copy(),
            data={"class_name": np.array(self.names, str)},
        )

    def __repr__(self) -> str:
        objects = ", ".join(f"{n} {name}" for name, n in Counter(self.names).most_common())
        frame = "" if self.frame is None else f"frame {self.frame} of "
        name = self.file.name if self.file else "an image"
        return f"<Result: {objects or 'nothing'} in {frame}{name}, {self.size[1]}x{self.size[0]}>"

    def _repr_png_(self) -> bytes | None:
        picture = self.draw()
        picture.thumbnail((1024, 1024))
        return picture._repr_png_()


def _span(low: float, high: float, margin: float, pixels: int) -> slice:
    """The pixels that a box touches along one side: at least one, and all inside the image."""
    extra = margin * (high - low)
    first = min(math.floor(max(low - extra, 0)), pixels - 1)
    return slice(first, max(math.ceil(min(high + extra, pixels)), first + 1))
