"""Windows of a feature map as whitened unit vectors, the space in which elements live."""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from detect.devices import fast_dtype
from detect.features import FeatureMap
from detect.records import Record


def window_grid(level: FeatureMap, size_cells: int) -> tuple[int, int]:
    """How many windows fit down and across."""
    rows, columns = level.values.shape[:2]
    return max(0, rows - size_cells + 1), max(0, columns - size_cells + 1)


def window_boxes(pyramid: list[FeatureMap], size_cells: int) -> tuple[Tensor, Tensor]:
    """The (n, 4) box in pixels and the (n,) level of every window, by level, row and column."""
    boxes = []
    for level in pyramid:
        rows, columns = (
            torch.arange(n, device=level.values.device) for n in window_grid(level, size_cells)
        )
        corners = torch.cartesian_prod(rows, columns).flip(1).float()
        boxes.append(level.to_pixels(torch.cat([corners, corners + size_cells], 1)))
    levels = [torch.full_like(some[:, 0], n, dtype=torch.int64) for n, some in enumerate(boxes)]
    return torch.cat(boxes), torch.cat(levels)


def gather_windows(pyramid: list[FeatureMap], size_cells: int, picks: Tensor) -> Tensor:
    """(n, size² × C) the cells of the windows at positions `picks` in `window_boxes`."""
    cells = torch.cat([level.values.flatten(0, 1) for level in pyramid])
    grids = picks.new_tensor([(*window_grid(v, size_cells), *v.values.shape[:2]) for v in pyramid])
    windows, areas = grids[:, 0] * grids[:, 1], grids[:, 2] * grids[:, 3]
    level = torch.searchsorted(windows.cumsum(0), picks, right=True)
    place, across, width = (
        picks - (windows.cumsum(0) - windows)[level],
        grids[level, 1],
        grids[level, 3],
    )
    first = (areas.cumsum(0) - areas)[level] + place // across * width + place % across
    steps = torch.arange(size_cells, device=picks.device)
    index = first[:, None, None] + steps[:, None] * width[:, None, None] + steps
    return cells[index].flatten(1).float()


@dataclass(frozen=True, eq=False)
class Embedding(Record):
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

    def of_map(self, cells: Tensor) -> Tensor:
        """(n, D) of all windows of (H, W, C) cells, row by row: one convolution and a norm.

        The result is in the device's fastest type.
        """
        image, filters, offsets = (
            tensor.to(fast_dtype(cells.device))
            for tensor in (cells[None], self.filters, self.offsets)
        )
        whitened = F.conv2d(image.permute(0, 3, 1, 2), filters.permute(0, 3, 1, 2), offsets)
        whitened = whitened[0].permute(1, 2, 0).flatten(0, 1)
        lengths = torch.linalg.vector_norm(whitened, dim=1, keepdim=True, dtype=torch.float32)
        return whitened.div_(lengths.clamp(min=1e-9))
