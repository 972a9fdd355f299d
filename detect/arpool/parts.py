"""An exemplar's parts, by the paper's three rules (section 2)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from detect.structures import Regions

MASK_CELLS = 48
SMALLEST_PART_PX = 100
SLACK_PX = 2
"""A region may pass the true box by this much, since neither is exact to the pixel."""


def crop(images: Tensor, box: Tensor) -> Tensor:
    """The pixels of (..., H, W) images that a box touches."""
    x1, y1, x2, y2 = box.tolist()
    return images[..., math.floor(y1) : math.ceil(y2), math.floor(x1) : math.ceil(x2)]


def over_box(masks: Tensor, box: Tensor) -> Tensor:
    """Resample (P, H, W) masks of an image to (P, 48, 48) over a box."""
    return F.adaptive_avg_pool2d(crop(masks, box).float(), MASK_CELLS) >= 0.5


def discover_parts(regions: Regions, box: Tensor, most: int, overlap: float) -> Tensor:
    """The largest regions inside a box, as (P, 48, 48) masks over it. P can be 0.

    A region is dropped if it leaves the box, is under 100 pixels, or has a mask IoU above
    `overlap` with a larger part.
    """
    beyond = torch.cat([box[:2] - regions.boxes[:, :2], regions.boxes[:, 2:] - box[2:]], 1)
    regions = regions[(beyond <= SLACK_PX).all(1) & (regions.areas >= SMALLEST_PART_PX)]
    order = regions.areas.argsort(descending=True, stable=True)
    parts = box.new_zeros(0, MASK_CELLS, MASK_CELLS, dtype=torch.bool)
    for start in range(0, len(order), 16):
        for mask in over_box(regions[order[start : start + 16]].masks(), box):
            if len(parts) == most:
                return parts
            shared, joint = (parts & mask).sum((1, 2)), (parts | mask).sum((1, 2))
            if mask.any() and (shared <= overlap * joint).all():
                parts = torch.cat([parts, mask[None]])
    return parts
