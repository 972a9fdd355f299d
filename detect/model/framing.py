"""The size at which a detector sees an image."""

import math
import sys
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from detect.boxes import sides
from detect.data.images import load_image
from detect.parts import Part
from detect.scenes import MOST_PIXELS, USUAL_PIXELS
from detect.structures import Dataset, Sample

SMALL_OBJECT_PX = 28
"""Images are scaled so that three quarters of each class's objects are at least this large."""


def scaled(size: tuple[int, ...], scale: float) -> tuple[int, int]:
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def resize(image: Tensor, size: tuple[int, int]) -> Tensor:
    if size == image.shape[1:] and not torch.jit.is_tracing():
        return image
    return F.interpolate(image[None].cpu(), size, mode="bilinear", antialias=True)[0]


@lru_cache(2)
def _photo_of_tiles(source: Path | Tensor, exif: bool, written: int) -> Tensor:
    """A photo's tiles are mostly read one after another, so it is decoded once for them all."""
    return load_image(source, exif)


def _small_side(dataset: Dataset, scale: Callable[[tuple[int, int]], float]) -> float:
    """The lower quartile of object sides in the class where it is lowest, with images scaled."""
    sizes = torch.cat(
        [sides(s.boxes[~s.difficult]).prod(1).sqrt() * scale(s.size) for s in dataset]
    )
    labels = torch.cat([s.labels[~s.difficult] for s in dataset])
    return min(float(sizes[labels == label].quantile(0.25)) for label in labels.unique())


class Framing(Part, kind="framing"):
    """Images are enlarged `zoom` times, or less, so that they have at most `pixels`."""

    zoom: float = 1.0
    pixels: int = USUAL_PIXELS

    @classmethod
    def choose(cls, dataset: Dataset) -> Self:
        """The smallest framing, from the usual one up, that keeps every class visible."""
        zoom = SMALL_OBJECT_PX / _small_side(dataset, lambda size: 1)
        pixels = (SMALL_OBJECT_PX / _small_side(dataset, lambda size: math.prod(size) ** -0.5)) ** 2
        # Coarse steps keep the framing, and so the cache, the same when a few labels change.
        zoom, pixels = (
            math.ceil(4 * zoom) / 4,
            USUAL_PIXELS * math.ceil(pixels / USUAL_PIXELS - 0.25),
        )
        return cls(min(max(zoom, 1.0), 4.0), min(max(pixels, USUAL_PIXELS), MOST_PIXELS))

    @classmethod
    def close_up(cls, dataset: Dataset) -> Self:
        """The scale that keeps every class visible, however many pixels that takes."""
        zoom = SMALL_OBJECT_PX / _small_side(dataset, lambda size: 1)
        return cls(min(2 ** (math.ceil(4 * math.log2(zoom)) / 4), 4.0), sys.maxsize)

    def small_object_px(self, dataset: Dataset) -> float:
        return _small_side(
            dataset, lambda size: math.sqrt(math.prod(self.size(size)) / math.prod(size))
        )

    def factor(self, original: tuple[int, ...]) -> float:
        return min(self.zoom, (self.pixels / math.prod(original)) ** 0.5)

    def size(self, original: tuple[int, ...]) -> tuple[int, int]:
        return scaled(original, self.factor(original))

    def scale(self, original: tuple[int, ...]) -> Tensor:
        """(4,) factors that take a box from the original image to the framed one."""
        height, width = self.size(original)
        return torch.tensor([width / original[1], height / original[0]] * 2)

    def forward(self, image: Tensor) -> Tensor:
        return resize(image, self.size(image.shape[1:]))

    def load(self, image: Sample) -> Tensor:
        if image.window is None:
            pixels = load_image(image.source, image.exif)
        else:
            written = image.source.stat().st_mtime_ns if isinstance(image.source, Path) else 0
            x1, y1, x2, y2 = image.window
            pixels = _photo_of_tiles(image.source, image.exif, written)[:, y1:y2, x1:x2].clone()
        return resize(pixels, self.size(image.size)).flip(2) if image.is_view else self(pixels)
