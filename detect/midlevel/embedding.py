"""Windows of a feature map as whitened unit vectors, the space in which elements live."""

from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from detect.boxes import around, centres, sides
from detect.devices import chunk_size, constant, profile
from detect.features import FeatureMap
from detect.features.maps import placement
from detect.midlevel.quantised import ByteEmbedding, from_bytes
from detect.parts import Part


def window_grid(level: FeatureMap, size_cells: int) -> tuple[int, int]:
    """How many windows fit down and across."""
    rows, columns = level.values.shape[:2]
    return max(0, rows - size_cells + 1), max(0, columns - size_cells + 1)


def window_grids(pyramid: list[FeatureMap], size_cells: int) -> tuple[Tensor, int]:
    """(L, 2) each level's `window_grid`, and the number of all windows."""
    grids = tuple(window_grid(level, size_cells) for level in pyramid)
    return constant(grids, pyramid[0].values.device), sum(rows * columns for rows, columns in grids)


def locate(grids: Tensor, picks: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The level, row and column at positions in (L, 2) grids that are laid end to end."""
    counts = grids[:, 0] * grids[:, 1]
    ends = counts.cumsum(0)
    level = torch.searchsorted(ends, picks, right=True)
    place, across = picks - (ends - counts)[level], grids[:, 1][level]
    return level, place // across, place % across


def window_boxes(pyramid: list[FeatureMap], size_cells: int) -> tuple[Tensor, Tensor]:
    """The (n, 4) box in pixels and the (n,) level of every window, by level, row and column."""
    (grids, count), (origins, scales) = window_grids(pyramid, size_cells), placement(pyramid)
    level, row, column = locate(grids, torch.arange(count, device=grids.device))
    cells = torch.stack([column, row, column + size_cells, row + size_cells], 1)
    return cells / scales[level] + origins[level], level


def support(windows: Tensor, size_cells: int) -> Tensor:
    """The pixels that shape a window's features: a cell more on each side, and at least five."""
    return around(centres(windows), sides(windows) * max(size_cells + 2, 5) / size_cells)


def _lines(
    pyramid: list[FeatureMap], size_cells: int, level: Tensor, row: Tensor, column: Tensor
) -> tuple[Tensor, Tensor]:
    """All maps laid flat, and (n, size) the first cell in each row of each window."""
    cells = torch.cat([one.values.reshape(-1) for one in pyramid])
    shapes = [one.values.shape for one in pyramid]
    firsts = tuple(accumulate((rows * columns for rows, columns, _ in shapes[:-1]), initial=0))
    first, width = constant((firsts, tuple(shape[1] for shape in shapes)), cells.device)[:, level]
    steps = torch.arange(size_cells, device=cells.device)
    return cells, (first + row * width + column)[:, None] + steps * width[:, None]


def cut_windows(
    pyramid: list[FeatureMap],
    size_cells: int,
    level: Tensor,
    row: Tensor,
    column: Tensor,
    step: int,
) -> Iterator[Tensor]:
    """The (n, size² × C) cells of the windows at these places, `step` windows at a time."""
    cells, starts = _lines(pyramid, size_cells, level, row, column)
    channels = pyramid[0].values.shape[2]
    lines = cells.unfold(0, min(size_cells * channels, len(cells)), channels).contiguous()
    for some in starts.split(step):
        yield lines.index_select(0, some.flatten()).view(len(some), size_cells**2 * channels)


def gather_windows(pyramid: list[FeatureMap], size_cells: int, picks: Tensor) -> Tensor:
    """(n, size² × C) the cells of the windows at positions `picks` in `window_boxes`."""
    places = locate(window_grids(pyramid, size_cells)[0], picks)
    return next(cut_windows(pyramid, size_cells, *places, len(picks) + 1)).float()


def takes_bytes(pyramid: list[FeatureMap]) -> bool:
    """Whether to embed and score its windows as `quantised.py` does."""
    return (
        profile(pyramid[0].values.device).byte_products and pyramid[0].values.dtype == torch.uint8
    )


class Embedding(Part, kind="embedding"):
    """z = W (x - μ), scaled to unit length. An element's response to a window is w·z."""

    filters: Tensor
    """(D, size, size, C) the rows of W."""
    offsets: Tensor
    """(D,) -W μ"""

    @classmethod
    def fit(cls, windows: Tensor, size_cells: int, dimensions: int) -> Self:
        """Whiten the top principal directions, adding a tenth of the mean variance to each."""
        mean = windows.mean(0)
        variances, directions = torch.linalg.eigh(windows.T.cov(correction=0))
        gains = (variances + 0.1 * variances.mean() + 1e-9).rsqrt()
        filters = (directions * gains).T.flip(0)[:dimensions]
        return cls(filters.unflatten(1, (size_cells, size_cells, -1)).contiguous(), -filters @ mean)

    @property
    def size_cells(self) -> int:
        return self.filters.shape[1]

    def of_windows(self, windows: Tensor) -> Tensor:
        """(n, D) from the output of `gather_windows`."""
        return F.normalize(F.linear(windows, self.filters.flatten(1), self.offsets), dim=1)

    @cached_property
    def _fast(self) -> list[Tensor]:
        dtype = profile(self.filters.device).fast_dtype
        return [v.to(dtype).contiguous() for v in (self.offsets, self.filters.flatten(1).T)]

    def at(self, pyramid: list[FeatureMap], level: Tensor, row: Tensor, column: Tensor) -> Tensor:
        """(n, D) of the windows at these places, in the device's fastest type."""
        offsets, filters = self._fast
        whitened = offsets.new_empty(len(level), len(offsets))
        step = chunk_size(level.device, len(filters), 2**21)
        pieces = cut_windows(pyramid, self.size_cells, level, row, column, step)
        for cells, out in zip(pieces, whitened.split(step)):
            torch.addmm(offsets, cells.to(filters.dtype), filters, out=out)
        lengths = torch.linalg.vector_norm(whitened, dim=1, keepdim=True, dtype=torch.float32)
        return whitened.div_(lengths.clamp(min=1e-9))

    @cached_property
    def _rounded(self) -> ByteEmbedding:
        return ByteEmbedding(self.filters, self.offsets)

    def as_bytes(self, pyramid: list[FeatureMap], picks: Tensor) -> np.ndarray:
        """The windows at positions `picks` of a uint8 pyramid, as `ByteElements` takes them."""
        places = locate(window_grids(pyramid, self.size_cells)[0], picks)
        mean_cell = pyramid[-1].values.float().mean((0, 1))
        return self._rounded(*_lines(pyramid, self.size_cells, *places), mean_cell)

    def of_picks(self, pyramid: list[FeatureMap], picks: Tensor) -> Tensor:
        """(n, D) of the windows at positions `picks`, rounded if that is faster."""
        if not takes_bytes(pyramid):
            return self.of_windows(gather_windows(pyramid, self.size_cells, picks))
        return from_bytes(self.as_bytes(pyramid, picks))[: len(picks), : len(self.offsets)]
