"""Where a large photo's tiles lie, and the scales that it could mean."""

import math
from dataclasses import dataclass, field
from itertools import pairwise, product
from typing import Self

import torch
from torch import Tensor

from detect.boxes import sides
from detect.errors import InputError
from detect.model.framing import Framing, resize, scaled
from detect.parts import Part
from detect.scenes import USUAL_PIXELS
from detect.structures import Dataset, Window

Scale = str | float
"""`auto`, `fit`, or a number by which to scale a photo."""

MUCH_LARGER = 2
"""A photo with over this many times the usual pixels may be a wider view."""
SMALLEST_TILE_PX, SMALLEST_OVERLAP_PX = 256, 64
SMALLEST_SPREAD = 0.2
"""Of the logarithm of a class's sizes. Detectors cope with this much, whatever they learned on."""


def check_scale(scale: object) -> None:
    is_number = isinstance(scale, int | float) and not isinstance(scale, bool)
    if not (0.01 <= scale <= 16 if is_number else scale in ("auto", "fit")):  # type: ignore[operator]
        raise InputError(f"scale must be auto, fit or a number from 0.01 to 16; got {scale!r}")


@dataclass(frozen=True)
class Tile:
    """A part of a photo, and the size at which a detector sees it."""

    window: Window
    size: tuple[int, int]
    core: tuple[float, float, float, float] = (-math.inf, -math.inf, math.inf, math.inf)
    """It answers for the objects whose centre is in this box. A grid's cores do not overlap."""

    @classmethod
    def whole(cls, photo: tuple[int, int], scale: float) -> Self:
        return cls((0, 0, photo[1], photo[0]), scaled(photo, scale))

    @property
    def extent(self) -> tuple[int, int]:
        """The window's height and width."""
        x1, y1, x2, y2 = self.window
        return y2 - y1, x2 - x1

    @property
    def scale(self) -> float:
        return math.sqrt(math.prod(self.size) / math.prod(self.extent))

    def crop(self, image: Tensor) -> Tensor:
        x1, y1, x2, y2 = self.window
        return image[:, y1:y2, x1:x2]

    def pixels(self, image: Tensor) -> Tensor:
        return resize(self.crop(image), self.size).contiguous()


def _spans(length: int, most: float, overlap: float) -> list[tuple[int, int, float, float]]:
    """The fewest equal, overlapping spans that cover a length: their ends, then their cores'."""
    count = max(1, math.ceil((length - overlap) / (most - overlap)))
    span = min(length, math.ceil((length + (count - 1) * overlap) / count))
    starts = [round(n * (length - span) / max(1, count - 1)) for n in range(count)]
    seams = [-math.inf, *((a + span + b) / 2 for a, b in pairwise(starts)), math.inf]
    return [(start, start + span, *core) for start, core in zip(starts, pairwise(seams))]


def object_sides(dataset: Dataset, scales: list[float]) -> list[Tensor]:
    """For each class, the (n, 2) widths and heights of its objects, with each image scaled."""
    own = torch.cat([sides(s.boxes[~s.difficult]) * scale for s, scale in zip(dataset, scales)])
    labels = torch.cat([s.labels[~s.difficult] for s in dataset])
    return [own[labels == label] for label in range(len(dataset.classes))]


def large_side(by_class: list[Tensor]) -> float:
    """The longer side that nine in ten objects of every class stay under."""
    return max(float(own.amax(1).quantile(0.9)) for own in by_class)


class Tiling(Part, kind="tiling"):
    """What the training photos were like, and so how to cut a larger one."""

    tile_pixels: int = USUAL_PIXELS
    """The most that a tile has, after scaling."""
    overlap_px: int = 144
    """Between neighbours, after scaling. An object up to this size is whole in some tile."""
    usual_pixels: int | None = None
    """Of the larger training photos. A model of format 1 knows neither this nor what follows."""
    usual_side: int = 0
    """The longer side of the median training photo."""
    usual_scale: float = 1.0
    """By which that photo was scaled."""
    object_sizes: list[list[float]] = field(default_factory=list)
    """For each class, the mean and deviation of the logarithm of its objects' scaled sides."""
    trained_in_tiles: bool = False

    @classmethod
    def choose(cls, dataset: Dataset, framing: Framing, in_tiles: bool) -> Self:
        """If training is `in_tiles`, the framing is that of one tile."""
        scales = [framing.zoom if in_tiles else framing.factor(s.size) for s in dataset]
        by_area = sorted(zip(dataset, scales), key=lambda pair: math.prod(pair[0].size))
        median, scale = by_area[len(by_area) // 2]
        large, large_scale = by_area[len(by_area) * 19 // 20]
        pixels = max(SMALLEST_TILE_PX**2, math.prod(scaled(large.size, large_scale)))
        pixels = framing.pixels if in_tiles else pixels
        by_class = object_sides(dataset, scales)
        overlap = min(max(1.5 * large_side(by_class), SMALLEST_OVERLAP_PX), math.sqrt(pixels) / 3)
        logs = [own.clamp(min=1).log().mean(1) for own in by_class]
        # Rounding keeps the cache's keys the same when a few labels change.
        sizes = [[round(float(v), 1) for v in (own.mean(), own.std(correction=0))] for own in logs]
        usual = math.prod(large.size), max(median.size), scale
        return cls(pixels, 16 * round(overlap / 16), *usual, sizes, in_tiles)

    def is_much_larger(self, photo: tuple[int, int]) -> bool:
        return self.usual_pixels is not None and math.prod(photo) > MUCH_LARGER * self.usual_pixels

    def applies(self, photo: tuple[int, int], scale: Scale) -> bool:
        """Whether a photo needs more than its framing."""
        if scale == "fit" or (scale == "auto" and not self.is_much_larger(photo)):
            return self.trained_in_tiles
        return True

    def grids(self, photo: tuple[int, int], scale: Scale, framing: Framing) -> list[list[Tile]]:
        """The tiles at each scale that is worth trying, coarsest first.

        A much larger photo may show the usual view in more pixels, a wider view with objects of
        the usual size, or anything between. Steps of about an octave cover that range.
        """
        if not isinstance(scale, str):
            return [self.grid(photo, scale)]
        if not self.is_much_larger(photo):
            return [self.grid(photo, self.usual_scale)]
        same_view = self.usual_scale * min(1, self.usual_side / max(photo))
        if self.trained_in_tiles:
            first = self.grid(photo, same_view)
        else:
            first = [Tile.whole(photo, same_view := min(same_view, framing.factor(photo)))]
        ratio = self.usual_scale / same_view
        steps = round(math.log2(ratio)) if scale == "auto" else 0
        finer = (same_view * ratio ** (step / steps) for step in range(1, steps + 1))
        return [first, *(self.grid(photo, own) for own in finer)]

    def grid(self, photo: tuple[int, int], scale: float) -> list[Tile]:
        """Tiles of one size that cover a photo, row by row."""
        if math.prod(photo) * scale**2 <= 1.01 * self.tile_pixels:
            return [Tile.whole(photo, scale)]
        limits = math.sqrt(self.tile_pixels) / scale, self.overlap_px / scale
        spans = product(*(_spans(length, *limits) for length in photo))
        return [
            Tile((x1, y1, x2, y2), scaled((y2 - y1, x2 - x1), scale), (left, top, right, bottom))
            for (y1, y2, top, bottom), (x1, x2, left, right) in spans
        ]

    def around(self, box: list[float], photo: tuple[int, int], scale: float) -> Tile:
        """A tile that is centred on a box and answers for it. It zooms out to hold a large one."""
        x1, y1, x2, y2 = box
        least = math.sqrt(self.tile_pixels) / scale

        def span(low: float, high: float, length: int) -> tuple[int, int]:
            side = min(length, math.ceil(max(least, 1.25 * (high - low))))
            start = min(max(0, round((low + high - side) / 2)), length - side)
            return start, start + side

        (left, right), (top, bottom) = span(x1, x2, photo[1]), span(y1, y2, photo[0])
        size = Framing(scale, self.tile_pixels).size((bottom - top, right - left))
        return Tile((left, top, right, bottom), size, (x1, y1, x2, y2))

    def overview(self, photo: tuple[int, int]) -> Tile:
        """The whole photo as one tile."""
        return Tile.whole(photo, Framing(self.usual_scale, self.tile_pixels).factor(photo))

    def size_likelihood(self, sides_px: Tensor, labels: Tensor) -> Tensor:
        """(N,) from 0 to 1: how usual (N, 2) scaled widths and heights are for their classes."""
        mean, spread = torch.tensor(self.object_sizes)[labels].unbind(1)
        deviations = (sides_px.log().mean(1) - mean) / spread.clamp(min=SMALLEST_SPREAD)
        return (-0.5 * (deviations.abs() - 1).clamp(min=0).square()).exp()

    def large_classes(self) -> Tensor:
        """(C,) whether a class's objects are often over half a tile across."""
        mean, spread = torch.tensor(self.object_sizes).unbind(1)
        return (mean + 2 * spread).exp() > math.sqrt(self.tile_pixels) / 2
