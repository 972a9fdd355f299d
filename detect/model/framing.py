"""The size at which a detector sees an image."""

import math
from collections.abc import Callable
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

    def small_object_px(self, dataset: Dataset) -> float:
        return _small_side(
            dataset, lambda size: math.sqrt(math.prod(self.size(size)) / math.prod(size))
        )

    def size(self, original: tuple[int, ...]) -> tuple[int, int]:
        scale = min(self.zoom, math.sqrt(self.pixels / math.prod(original)))
        return max(1, round(original[0] * scale)), max(1, round(original[1] * scale))

    def scale(self, original: tuple[int, ...]) -> Tensor:
        """(4,) factors that take a box from the original image to the framed one."""
        height, width = self.size(original)
        return torch.tensor([width / original[1], height / original[0]] * 2)

    def forward(self, image: Tensor) -> Tensor:
        size = self.size(image.shape[1:])
        if size == image.shape[1:]:
            return image
        return F.interpolate(image[None].cpu(), size, mode="bilinear", antialias=True)[0]

    def load(self, image: Sample) -> Tensor:
        return self(load_image(image.source, image.exif))
