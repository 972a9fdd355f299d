"""Layouts: the masks that a box is pooled under.

A layout is (P, 18, 18) bool. Its middle 12×12 cells stretch over the box, and the three cells
around them hold its context.
"""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor

BOX_CELLS, MARGIN_CELLS = 12, 3
CELLS = BOX_CELLS + 2 * MARGIN_CELLS
REACH = CELLS / BOX_CELLS
"""The side of a layout, in sides of its box."""


def _cells(edges: list[int]) -> Tensor:
    """The cells of a grid with the same edges across and down, in reading order."""
    positions = torch.arange(CELLS)
    bands = torch.stack([(a <= positions) & (positions < b) for a, b in zip(edges, edges[1:])])
    return (bands[:, None, :, None] & bands[None, :, None, :]).flatten(0, 1)


def box_grid(count: int) -> Tensor:
    return _cells([MARGIN_CELLS + BOX_CELLS * step // count for step in range(count + 1)])


WHOLE = box_grid(1)
PYRAMID = torch.cat([WHOLE, box_grid(3)])
"""The paper's spatial pyramid: 1×1 and 3×3."""
CONTEXT = _cells([0, MARGIN_CELLS, CELLS - MARGIN_CELLS, CELLS])[1::2]
"""A strip above, left of, right of and below the box."""
FINE = _cells(list(range(0, CELLS + 1, MARGIN_CELLS)))
"""6×6 cells over the box and its context, which tell box regression where the object is."""


@functools.cache
def sent(layout: Tensor, device: torch.device) -> Tensor:
    """One of the fixed layouts as a batch of one, on a device."""
    return layout[None].to(device)


def from_parts(parts: Tensor) -> Tensor:
    """The layout of (P, S, S) masks over a box. A part keeps at least its fullest cell."""
    shares = F.adaptive_avg_pool2d(parts.float(), BOX_CELLS)
    bar = shares.amax((1, 2), keepdim=True).clamp(1e-6, 0.5)
    return F.pad(shares >= bar, [MARGIN_CELLS] * 4)


def bounds(layouts: Tensor) -> Tensor:
    """(..., 4) the box around each mask, in fractions of the layout's box. Empty if the mask is."""
    across, down = layouts.any(-2).byte(), layouts.any(-1).byte()
    first = torch.stack([across.argmax(-1), down.argmax(-1)], -1)
    end = CELLS - torch.stack([across.flip(-1).argmax(-1), down.flip(-1).argmax(-1)], -1)
    return (torch.cat([first, end], -1) - MARGIN_CELLS) / BOX_CELLS * across.amax(-1)[..., None]
