"""A linear score on averaged features, split exactly among the cells of the map."""

import torch
from torch import Tensor

from detect.boxes import enlarge
from detect.features.averages import balance
from detect.features.layouts import CELLS, REACH
from detect.features.maps import FeatureMap


def _overlaps(start: Tensor, end: Tensor, cells: int) -> Tensor:
    """(18, cells) the length that each band of a layout shares with each cell of the map."""
    edges = start.lerp(end, torch.linspace(0, 1, CELLS + 1, device=start.device))
    return (edges[:, None] - torch.arange(cells, device=start.device)).clamp(0, 1).diff(dim=0)


def cell_contributions(
    level: FeatureMap, box: Tensor, layouts: Tensor, weights: Tensor
) -> FeatureMap:
    """What each cell adds to the summed scores of E models, as a map with two channels.

    A part's feature is b Σ a_i v_i, where a_i is the area of cell i under the part and b is the
    factor from `balance`. So with the part's weights w, the cell adds b a_i ⟨w, v_i⟩.

    A part that the image's border cuts is averaged as if the rest of it were like what shows. The
    second channel is the share that stands in for that rest, and the first is the cell's own.

    Args:
        box: (4,) in pixels.
        layouts: (E, P, 18, 18) the masks that each model pools under.
        weights: (E, P × C)
    """
    (x1, y1, x2, y2), (rows, columns) = level.to_cells(enlarge(box, REACH)), level.values.shape[:2]
    down, across = _overlaps(y1, y2, rows), _overlaps(x1, x2, columns)
    covered = down.any(0)[:, None] & across.any(0)
    values = level.values[covered].float()
    areas = (down[:, down.any(0)].T @ layouts.float() @ across[:, across.any(0)]).flatten(2)
    products = weights.float().unflatten(1, (layouts.shape[1], -1)) @ values.T
    terms = balance(areas @ values) * areas * products
    full_areas = layouts.sum((2, 3))[..., None] * (x2 - x1) * (y2 - y1) / CELLS**2
    own = terms * areas.sum(2, keepdim=True) / full_areas.clamp(min=1e-9)
    contributions = values.new_zeros(rows, columns, 2)
    contributions[covered] = torch.stack([own, terms - own], 3).sum((0, 1))
    return FeatureMap(contributions, level.extent)
