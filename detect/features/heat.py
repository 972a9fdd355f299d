"""What each cell of a dense map says about the object under it. Votes and edges both read this."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from detect.devices import chunk_size, product
from detect.features.maps import FeatureMap
from detect.linear import Linear
from detect.linear.rectified import RectifiedRidge
from detect.parts import Part

OBJECT, CENTRE, SIDES, EXTENTS, CLASSES = 0, 1, slice(2, 6), slice(6, 10), slice(10, None)
"""The channels of heat: being inside any box, nearness to its centre, nearness to its left, top,
right and bottom, the log distance to each of those, and being inside a box of each class."""


@dataclass(frozen=True, eq=False)
class Cells:
    """The H × W cells of one map."""

    looks: Tensor
    """(2, H × W, D) unit vectors: the principal components, plain and whitened."""
    heat: Tensor
    """(channels, H, W)"""

    def likeness(self, looks: Tensor) -> Tensor:
        """(n, 2, H, W) the cosines of every cell with (2, n, D) unit vectors."""
        cosines = torch.stack([product(looks[kind], self.looks[kind].T) for kind in (0, 1)], 1)
        return cosines.unflatten(2, self.heat.shape[1:])

    def in_pieces(self, work: Callable[..., Tensor], *rows: Tensor) -> Tensor:
        """`work(*rows)`, which makes a map for each row, on so few at a time as bounds memory."""
        step = max(32, chunk_size(self.heat.device, 8 * self.looks.shape[1], 2**20))
        return torch.cat([work(*some) for some in zip(*(own.split(step) for own in rows))])


class Heat(Part, kind="heat"):
    components: Linear
    """From a cell's unit vector to its principal components."""
    gains: Tensor
    """(D,) whiten those."""
    regressor: RectifiedRidge
    """From whitened unit vectors. Its projections are the centres of clusters of cells."""

    def forward(self, level: FeatureMap) -> Cells:
        looks = looks_of(level.values.flatten(0, 1), self.components, self.gains)
        return Cells(looks, self.regressor(looks[1]).T.unflatten(1, level.values.shape[:2]))


def looks_of(values: Tensor, components: Linear, gains: Tensor) -> Tensor:
    """`Cells.looks` of (n, C) cells."""
    plain = components(F.normalize(values.float(), dim=1))
    return F.normalize(torch.stack([plain, plain * gains]), dim=2)


def cell_centres(grid: Tensor) -> tuple[Tensor, Tensor]:
    """(W,) and (H,) the middles of the columns and rows of a (..., H, W) grid, in cells."""
    x, y = (torch.arange(grid.shape[axis], device=grid.device) + 0.5 for axis in (-1, -2))
    return x, y


def far_corner(grid: Tensor) -> Tensor:
    """(2,) the width and height of a (..., H, W) grid. An exported graph keeps them variable."""
    return torch.stack([centres[-1] for centres in cell_centres(grid)]) + 0.5
