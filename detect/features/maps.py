"""What an extractor is, and the map that it gives."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Self

import torch
from torch import Tensor

from detect.devices import constant
from detect.errors import InputError
from detect.parts import Part
from detect.records import Record

if TYPE_CHECKING:
    from detect.scenes import Scene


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
        origin, scale = placement([self])
        return (boxes - origin[0]) * scale[0]

    def to_pixels(self, cells: Tensor) -> Tensor:
        """Undo `to_cells`."""
        origin, scale = placement([self])
        return cells / scale[0] + origin[0]


def placement(maps: Sequence[FeatureMap]) -> tuple[Tensor, ...]:
    """The (M, 4) origins and scales with which `(box - origin) * scale` is in each map's cells."""
    origins = tuple(one.extent[:2] * 2 for one in maps)
    scales = tuple(
        (one.values.shape[1] / (x2 - x1), one.values.shape[0] / (y2 - y1)) * 2
        for one, (x1, y1, x2, y2) in ((one, one.extent) for one in maps)
    )
    return constant((origins, scales), maps[0].values.device, torch.float32).unbind()


def to_own_cells(boxes: Tensor, maps: Sequence[FeatureMap]) -> Tensor:
    """(E, B, n, 4) in cells, from (E, B × n, 4) boxes of which each map owns a run of n."""
    origins, scales = placement(maps)
    return (boxes.unflatten(1, (len(maps), -1)) - origins[:, None]) * scales[:, None]


def pad_and_stack(grids: Sequence[Tensor], multiple: int = 1) -> Tensor:
    """(B, H, W, C) with zeros below and to the right. W is a multiple of `multiple`."""
    rows, columns = (max(grid.shape[axis] for grid in grids) for axis in (0, 1))
    stacked = grids[0].new_zeros(len(grids), rows, columns + -columns % multiple, grids[0].shape[2])
    for place, grid in zip(stacked, grids):
        place[: grid.shape[0], : grid.shape[1]] = grid
    return stacked


class Extractor(Part):
    """Turns images into feature maps. A subclass needs only `extract`."""

    provides: ClassVar[tuple[str, ...]] = ("map", "pyramid")
    """How poolers may read its output: as one dense `map`, a dense `pyramid`, or sparse `codes`."""
    pretrained: ClassVar[bool] = False

    @property
    def title(self) -> str:
        return self.kind.upper()

    def forward(self, images: Sequence[Tensor]) -> list[list[FeatureMap]]:
        """Each image's pyramid, finest level first. Images of one size run as one batch."""
        pyramids: dict[int, list[FeatureMap]] = {}
        for size in {image.shape for image in images}:
            chosen = [index for index, image in enumerate(images) if image.shape == size]
            batch = torch.stack([images[index] for index in chosen]).float() / 255
            pyramids.update(zip(chosen, self.extract(batch)))
        maps = [level.values for pyramid in pyramids.values() for level in pyramid]
        finite = [values.isfinite().all() for values in maps if values.is_floating_point()]
        if finite and not torch.stack(finite).all():
            raise InputError(f"{self.title} gave features that are infinite or not numbers")
        return [pyramids[index] for index in range(len(images))]

    def extract(self, images: Tensor) -> list[list[FeatureMap]]:
        """The pyramid of each of (B, 3, H, W) images with values from 0 to 1."""
        raise NotImplementedError

    def mirror(self, level: FeatureMap) -> FeatureMap:
        """The map of the mirrored image. By default, channels are taken to be symmetric."""
        return replace(level, values=level.values.flip(1))

    def adapt(self, object_px: float, pixels: int, device: torch.device) -> Self:
        """Settle `auto` values, given the side of small objects and the most pixels of an image."""
        return self

    def fit(self, scenes: Sequence["Scene"], seed: int) -> Self:
        """Learn from the training images, without their labels. The result is cached."""
        return self

    def open(self, weights: str | None, device: torch.device) -> Self:
        """The extractor of a stored model, with its pretrained weights found and checked."""
        return self

    def for_testing(self) -> Self:
        """The extractor that a trained model uses."""
        return self
