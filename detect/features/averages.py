"""Averages of a dense map under the masks of a layout, for many boxes at once."""

import torch
import torch.nn.functional as F
from torch import Tensor

from detect.boxes import enlarge
from detect.features.layouts import CELLS, REACH
from detect.features.maps import FeatureMap


def balance(parts: Tensor) -> Tensor:
    """(..., P, 1) factors that give (..., P, C) parts equal lengths, and their join length 1."""
    lengths = torch.linalg.vector_norm(parts, dim=-1, keepdim=True)
    present = lengths > 1e-3
    return (lengths * present.sum(-2, keepdim=True).sqrt()).reciprocal().where(present, 0)


def join(parts: Tensor) -> Tensor:
    """(..., P × C) unit rows. Scales `parts` in place."""
    return parts.mul_(balance(parts)).flatten(-2)


class MapPooler:
    """The direction of a dense map's average under a mask, weighting each cell by its area.

    The sum under a mask is a signed sum of the map's integral image at the mask's corners, and
    the integral image is bilinear between cells. So a mask costs its corners, not its area.
    """

    def __init__(self, dense: FeatureMap) -> None:
        self.dense = dense
        integral = F.pad(dense.values.float(), (0, 0, 1, 0, 1, 0)).cumsum_(0).cumsum_(1)
        self.integral = integral.flatten(0, 1)

    def __call__(self, boxes: Tensor, layouts: Tensor) -> Tensor:
        """(E, N, P × C) unit rows of (E, N, 4) boxes under (E, P, 18, 18) layouts."""
        return join(self.sums(boxes, layouts))

    def sums(self, boxes: Tensor, layouts: Tensor) -> Tensor:
        """(E, N, P, C) the map's sum under each mask."""
        (exemplars, count), parts = boxes.shape[:2], layouts.shape[1]
        rows, columns, channels = self.dense.values.shape
        signs = F.pad(layouts.float(), (1, 1, 1, 1)).diff(dim=2).diff(dim=3)
        exemplar, part, down, across = corners = signs.nonzero(as_tuple=True)
        frames = self.dense.to_cells(enlarge(boxes, REACH)).transpose(0, 1)  # (N, E, 4)

        def neighbours(axis: int, line: Tensor, cells: int) -> tuple[Tensor, Tensor]:
            """(N, corners) the grid line before each corner, and the way on to the next."""
            start, end = frames[..., axis, None], frames[..., axis + 2, None]
            steps = torch.linspace(0, 1, CELLS + 1, device=boxes.device)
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
            self.integral,
            (lengths.cumsum(0) - lengths).int(),
            mode="sum",
            per_sample_weights=torch.stack(shares, 2).flatten(),
        )
        return sums.view(count, exemplars, parts, channels).transpose(0, 1)
