"""An exemplar's parts, by the paper's three rules (section 2)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from detect.devices import chunk_size
from detect.model.masks import MASK_CELLS
from detect.structures import Regions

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


def _apart(masks: Tensor, parts: Tensor, overlap: float) -> Tensor:
    """Whether each mask's IoU with every part is at most `overlap`."""
    shared, joint = (masks[:, None] & parts).sum((2, 3)), (masks[:, None] | parts).sum((2, 3))
    return (shared <= overlap * joint).all(1)


def discover_parts(regions: Regions, box: Tensor, most: int, overlap: float) -> Tensor:
    """The largest regions inside a box, as (P, 48, 48) masks over it. P can be 0.

    A region is dropped if it leaves the box, is under 100 pixels, or has a mask IoU above
    `overlap` with a larger part.
    """
    beyond = torch.cat([box[:2] - regions.boxes[:, :2], regions.boxes[:, 2:] - box[2:]], 1)
    regions = regions[(beyond <= SLACK_PX).all(1) & (regions.areas >= SMALLEST_PART_PX)]
    order = regions.areas.argsort(descending=True, stable=True)
    parts = box.new_zeros(0, MASK_CELLS, MASK_CELLS, dtype=torch.bool)
    for some in order.split(chunk_size(box.device, 4 * math.prod(regions.size), 2**23)):
        if len(parts) == most or not len(some):
            break
        masks = over_box(regions[some].masks(), box)
        masks = masks[masks.any((1, 2)) & _apart(masks, parts, overlap)]
        while len(masks) and len(parts) < most:
            parts, masks = torch.cat([parts, masks[:1]]), masks[1:]
            masks = masks[_apart(masks, parts[-1:], overlap)]
    return parts
