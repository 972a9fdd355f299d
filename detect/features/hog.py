"""A pyramid of Felzenszwalb's 31 HOG channels and 2 Lab colour channels."""

import math
from dataclasses import replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from detect.devices import constant, profile
from detect.errors import check_count, check_number
from detect.features import hog_numba
from detect.features.maps import Extractor, FeatureMap
from detect.scenes import MOST_PIXELS
from detect.threads import on_threads

CELL_PX = 8
MIRROR = (*range(9, -1, -1), *range(17, 9, -1), 18, *range(26, 18, -1), 29, 30, 27, 28, 31, 32)
"""The permutation of channels that goes with reversing x."""
BYTE_SCALE = 400
"""Maps hold each value times this, as a byte."""


def _cell_shares(pixels: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """Of the two cells that each pixel votes in: the first plus one, and the second's share."""
    position = (torch.arange(pixels, device=like.device) + 0.5) / CELL_PX + 0.5
    return position.long(), position.frac()


def hog(images: Tensor) -> Tensor:
    """HOG of (B, 3, H, W) images whose sides are multiples of 8, with values from 0 to 1.

    Each pixel's strongest colour gradient snaps to one of 18 directions and votes bilinearly in
    four cells. A cell is normalised by each of the four 2×2 blocks that hold it, and clipped at
    0.2. Sums of those give 18 signed, 9 unsigned and 4 energy channels.

    Returns:
        (B, H/8 - 2, W/8 - 2, 31): the cells at the border are dropped.
    """
    batch, _, height, width = images.shape
    dx = images[..., 1:-1, 2:] - images[..., 1:-1, :-2]
    dy = images[..., 2:, 1:-1] - images[..., :-2, 1:-1]
    energies = dx.square().addcmul_(dy, dy)
    x, y, energy = dx[:, 0], dy[:, 0], energies[:, 0]
    for channel in (1, 2):
        stronger = energies[:, channel] > energy
        x, y = dx[:, channel].where(stronger, x), dy[:, channel].where(stronger, y)
        energy = torch.maximum(energy, energies[:, channel])
    # Votes are multiples of a power of two, so that their sums are exact in any order.
    magnitude = energy.sqrt_().mul_(255 * 256).round_().div_(256)
    direction = torch.atan2(y, x).mul_(9 / math.pi).round_()
    direction = torch.where(direction < 0, direction + 18, direction).long()

    # Vote along x into each row of pixels, then share those rows along y.
    column, right = (values[1:-1] for values in _cell_shares(width, images))
    slots = direction.add_(column * 18)
    lines = images.new_zeros(batch, height + CELL_PX, (width // CELL_PX + 2) * 18)
    inner = lines[:, CELL_PX // 2 + 1 :]
    inner.scatter_add_(2, slots, magnitude * (1 - right))
    inner[..., 18:].scatter_add_(2, slots, magnitude.mul_(right))
    lower = (torch.arange(CELL_PX, device=images.device) + 0.5) / CELL_PX
    shared = torch.stack([lower, 1 - lower]) @ lines.unflatten(1, (-1, CELL_PX))
    signed = (shared[:, :-1, 0] + shared[:, 1:, 1]).unflatten(2, (-1, 18))[:, :, 1:-1]

    unsigned = signed[..., :9] + signed[..., 9:]
    blocks = F.avg_pool2d(unsigned.square().sum(3), 2, 1, divisor_override=1).add_(1e-4).rsqrt_()
    norms = [blocks[:, 1:, 1:], blocks[:, :-1, 1:], blocks[:, 1:, :-1], blocks[:, :-1, :-1]]
    histograms = torch.cat([signed, unsigned], 3)[:, 1:-1, 1:-1]
    clipped = (histograms * torch.stack(norms)[..., None]).clamp_(max=0.2)  # (4, B, H, W, 27)
    texture = clipped[..., :18].sum(4).permute(1, 2, 3, 0)
    return torch.cat([0.5 * clipped.sum(0), 0.2357 * texture], 3)


def _shelve(sizes: list[tuple[int, int]]) -> tuple[list[tuple[int, int]], tuple[int, int]]:
    """Pack rectangles of falling size onto shelves. Returns their corners and the total size."""
    width = sizes[0][1] + sizes[min(len(sizes) - 1, 3)][1]
    shelves: list[list[int]] = []
    corners, height = [], 0
    for rows, columns in sizes:
        shelf = next((shelf for shelf in shelves if shelf[1] + columns <= width), None)
        if shelf is None:
            shelves.append(shelf := [height, 0])
            height += rows
        corners.append((shelf[0], shelf[1]))
        shelf[1] += columns
    return corners, (height, width)


def _as_bytes(histograms: Tensor, colours: Tensor) -> Tensor:
    """(..., H, W, 33) cells from their (..., H, W, 31) HOG and their (..., 3, H, W) mean RGB."""
    from kornia.color import rgb_to_lab  # Slow to import, and other features do not need it.

    ab = rgb_to_lab(colours).movedim(-3, -1)[..., 1:]
    cells = torch.cat([histograms * BYTE_SCALE, ab * (0.0025 * BYTE_SCALE) + 128], -1)
    return cells.round_().clamp_(0, 255).byte()


def _on_canvas(images: Tensor, grids: list[tuple[int, int]]) -> list[list[Tensor]]:
    """For a GPU: all levels lie on one canvas, each in a margin of three cells.

    The outer two keep levels from touching each other's features. The inner one stays in the map.
    """
    corners, size = _shelve([(rows + 6, columns + 6) for rows, columns in grids])
    canvas = images.new_zeros(len(images), 3, size[0] * CELL_PX, size[1] * CELL_PX)
    for (rows, columns), (top, left) in zip(grids, corners):
        pixels = (rows * CELL_PX, columns * CELL_PX)
        level = F.interpolate(images, pixels, mode="bilinear", antialias=True)
        level = F.pad(level, [3 * CELL_PX] * 4, mode="replicate")
        place = canvas[..., top * CELL_PX :, left * CELL_PX :]
        place[..., : level.shape[2], : level.shape[3]] = level
    return [
        [
            cells[top + 1 : top + rows + 3, left + 1 : left + columns + 3]
            for (rows, columns), (top, left) in zip(grids, corners)
        ]
        for cells in _as_bytes(hog(canvas), F.avg_pool2d(canvas, CELL_PX)[..., 1:-1, 1:-1])
    ]


def _by_level(image: Tensor, grids: list[tuple[int, int]]) -> list[Tensor]:
    """The same for one image on a CPU."""
    columns = image.permute(2, 1, 0).flatten(1).contiguous().numpy()
    levels = list(on_threads(lambda grid: hog_numba.level(columns, *grid), grids))
    histograms = torch.cat([torch.from_numpy(own).flatten(0, 1) for own, _ in levels])
    colours = torch.cat([torch.from_numpy(own).flatten(1) for _, own in levels], 1)
    cells = _as_bytes(histograms[None], colours[:, None])[0]
    pieces = cells.split([own[..., 0].size for own, _ in levels])
    return [some.unflatten(0, own.shape[:2]) for some, (own, _) in zip(pieces, levels)]


class Hog(Extractor, kind="hog"):
    """Levels from `upsample` times the image's size down to about 8 cells across."""

    provides = ("pyramid",)

    levels_per_octave: int = 4
    test_levels_per_octave: int = 4
    upsample: float | str = "auto"

    def __post_init__(self) -> None:
        check_count("features.levels_per_octave", self.levels_per_octave)
        check_count("features.test_levels_per_octave", self.test_levels_per_octave)
        check_number("features.upsample", self.upsample, 0.25, 4, auto=True)

    def adapt(self, object_px: float, pixels: int, device: torch.device) -> Self:
        """Upsample up to twice, in half octaves, until small objects span 64 px."""
        if self.upsample != "auto":
            return self
        upsample = 2 ** (min(max(math.ceil(2 * math.log2(64 / object_px)), 0), 2) / 2)
        return replace(self, upsample=min(upsample, math.sqrt(MOST_PIXELS / pixels)))

    def for_testing(self) -> Self:
        return replace(self, levels_per_octave=self.test_levels_per_octave)

    def grids(self, height: int, width: int) -> list[tuple[int, int]]:
        """The cells that cover the image at each level."""
        finest = float(self.upsample) / CELL_PX
        octaves = max(0.0, math.log2(finest * math.sqrt(height * width) / 6))
        steps = range(1 + int(octaves * self.levels_per_octave))
        scales = [finest * 2 ** (-step / self.levels_per_octave) for step in steps]
        return [(max(4, round(height * s)), max(4, round(width * s))) for s in scales]

    def extract(self, images: Tensor) -> list[list[FeatureMap]]:
        height, width = images.shape[2:]
        grids = self.grids(height, width)
        extents = [
            (-width / columns, -height / rows, width * (1 + 1 / columns), height * (1 + 1 / rows))
            for rows, columns in grids
        ]
        on_canvas = profile(images.device).memory
        pyramids = _on_canvas(images, grids) if on_canvas else [_by_level(i, grids) for i in images]
        return [list(map(FeatureMap, levels, extents)) for levels in pyramids]

    def mirror(self, level: FeatureMap) -> FeatureMap:
        channels = constant(MIRROR, level.values.device)
        return replace(level, values=level.values.flip(1)[..., channels])
