"""What an extractor is, and the map that it gives."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from detect.records import Record


@dataclass(frozen=True, eq=False)
class FeatureMap(Record):
    """A regular grid of feature vectors over an image."""

    values: Tensor
    """(H, W, C), in a compact dtype."""
    extent: tuple[float, float, float, float]
    """The box, in image pixels, that the grid's cells tile. Symmetric about the image's centre."""
    words: Tensor | None = None
    """(H, W, C) int16, for sparse codes only: the word that each value belongs to."""

    def to_cells(self, boxes: Tensor) -> Tensor:
        """Map (..., 4) boxes from pixels to fractional cells. Cell i spans i to i + 1."""
        x1, y1, x2, y2 = self.extent
        rows, columns = self.values.shape[:2]
        scale = boxes.new_tensor([columns / (x2 - x1), rows / (y2 - y1)] * 2)
        return (boxes - boxes.new_tensor([x1, y1] * 2)) * scale

    def to_pixels(self, cells: Tensor) -> Tensor:
        """Undo `to_cells`."""
        x1, y1, x2, y2 = self.extent
        rows, columns = self.values.shape[:2]
        scale = cells.new_tensor([(x2 - x1) / columns, (y2 - y1) / rows] * 2)
        return cells * scale + cells.new_tensor([x1, y1] * 2)


class Extractor(Record):
    """Settings that turn images into feature maps."""

    def __call__(self, images: Sequence[Tensor]) -> list[list[FeatureMap]]:
        """Each image's pyramid, finest level first. Images of one size run as one batch."""
        pyramids: dict[int, list[FeatureMap]] = {}
        for size in {image.shape for image in images}:
            chosen = [index for index, image in enumerate(images) if image.shape == size]
            batch = torch.stack([images[index] for index in chosen]).float() / 255
            pyramids.update(zip(chosen, self.extract(batch)))
        return [pyramids[index] for index in range(len(images))]

    def extract(self, images: Tensor) -> list[list[FeatureMap]]:
        """The pyramid of each of (B, 3, H, W) images with values from 0 to 1."""
        raise NotImplementedError

    def mirror(self, level: FeatureMap) -> FeatureMap:
        """The map of the mirrored image. By default, channels are taken to be symmetric."""
        return replace(level, values=level.values.flip(1))

    def for_testing(self) -> Self:
        """The extractor that a trained model uses."""
        return self
