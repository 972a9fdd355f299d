"""Averages of a dense map under the masks of a layout, for many boxes at once."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from detect.boxes import enlarge
from detect.devices import chunk_size, has_triton, product, profile
from detect.features.layouts import CELLS, REACH
from detect.features.maps import FeatureMap, pad_and_stack, to_own_cells


def balance(parts: Tensor) -> Tensor:
    """(..., P, 1) factors that give (..., P, C) parts equal lengths, and their join length 1."""
    lengths = torch.linalg.vector_norm(parts, dim=-1, keepdim=True)
    present = lengths > 1e-3
    return (lengths * present.sum(-2, keepdim=True).sqrt()).reciprocal().where(present, 0)


class Averaging:
    """The direction of a dense map's average under a mask, weighting each cell by its area.

    Each of the maps owns an equal run of the N boxes.
    """

    def __init__(self, maps: Sequence[FeatureMap]) -> None:
        self.maps = maps
        self._sums = (_ByProducts if has_triton(maps[0].values.device) else _ByCorners)(maps)

    def __call__(self, boxes: Tensor, layouts: Tensor) -> Tensor:
        """(E, N, P × C) unit rows of (E, N, 4) boxes under (E, P, 18, 18) layouts."""
        sums = self.sums(boxes, layouts)
        rows = sums.new_empty(sums.shape, dtype=profile(sums.device).row_dtype)
        return torch.mul(sums, balance(sums), out=rows).flatten(3).flatten(1, 2)

    def sums(self, boxes: Tensor, layouts: Tensor) -> Tensor:
        """(E, B, n, P, C) the sum under each mask."""
        return self._sums(to_own_cells(enlarge(boxes, REACH), self.maps), layouts)


class _ByProducts:
    """Each mask's weight on each cell, times the cells: much arithmetic, but one product."""

    def __init__(self, maps: Sequence[FeatureMap]) -> None:
        self.values = pad_and_stack([one.values for one in maps], 8)

    def __call__(self, frames: Tensor, layouts: Tensor) -> Tensor:
        from detect.features.averages_triton import cell_weights

        maps, rows, columns, channels = self.values.shape
        step = chunk_size(frames.device, maps * layouts.shape[:2].numel() * rows * columns, 2**24)
        pieces = []
        for some in frames.transpose(0, 1).split(step, 2):
            weights = cell_weights(some.contiguous(), layouts.contiguous(), rows, columns)
            sums = product(weights.flatten(4).flatten(1, 3), self.values.flatten(1, 2))
            pieces.append(sums.view(*weights.shape[:4], channels))
        return (torch.cat(pieces, 2) if len(pieces) > 1 else pieces[0]).transpose(0, 1)


class _ByCorners:
    """The sum under a mask is a signed sum of the map's integral image at the mask's corners, and
    the integral image is bilinear between cells. So a mask costs its corners, not its area.
    """

    def __init__(self, maps: Sequence[FeatureMap]) -> None:
        padded = (F.pad(dense.values.float(), (0, 0, 1, 0, 1, 0)) for dense in maps)
        self.integrals = [values.cumsum_(0).cumsum_(1) for values in padded]

    def __call__(self, frames: Tensor, layouts: Tensor) -> Tensor:
        sums = [self._sums(*pair, layouts) for pair in zip(self.integrals, frames.movedim(0, 2))]
        return torch.stack(sums, 1) if len(sums) > 1 else sums[0][:, None]

    @staticmethod
    def _sums(integral: Tensor, frames: Tensor, layouts: Tensor) -> Tensor:
        """(E, n, P, C) for (n, E, 4) frames on one map."""
        (count, exemplars), parts = frames.shape[:2], layouts.shape[1]
        rows, columns, channels = integral[1:, 1:].shape
        signs = F.pad(layouts.float(), (1, 1, 1, 1)).diff(dim=2).diff(dim=3)
        exemplar, part, down, across = corners = signs.nonzero(as_tuple=True)

        def neighbours(axis: int, line: Tensor, cells: int) -> tuple[Tensor, Tensor]:
            """(N, corners) the grid line before each corner, and the way on to the next."""
            start, end = frames[..., axis, None], frames[..., axis + 2, None]
            steps = torch.linspace(0, 1, CELLS + 1, device=frames.device)
            at = start.lerp(end, steps).clamp(0, cells).flatten(1)[:, exemplar * len(steps) + line]
            before = at.floor().clamp(max=cells - 1)
            return before.int(), at - before

        (x, right), (y, below) = neighbours(0, across, columns), neighbours(1, down, rows)
        first, lower = y * (columns + 1) + x, signs[corners] * below
        upper = signs[corners] - lower
        lookups = torch.stack([first, first + 1, first + columns + 1, first + columns + 2], 2)
        shares = [upper * (1 - right), upper * right, lower * (1 - right), lower * right]
        lengths = 4 * (exemplar * parts + part).bincount(minlength=exemplars * parts).repeat(count)
        sums = F.embedding_bag(
            lookups.flatten(),
            integral.flatten(0, 1),
            (lengths.cumsum(0) - lengths).int(),
            mode="sum",
            per_sample_weights=torch.stack(shares, 2).flatten(),
        )
        return sums.view(count, exemplars, parts, channels).transpose(0, 1)
