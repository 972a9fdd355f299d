"""Box arithmetic that torchvision lacks. Boxes are (..., 4), as in `detect.structures`."""

import torch
from torch import Tensor


def sides(boxes: Tensor) -> Tensor:
    """(..., 2) widths and heights."""
    low, high = boxes.chunk(2, -1)
    return high - low


def centres(boxes: Tensor) -> Tensor:
    low, high = boxes.chunk(2, -1)
    return low.lerp(high, 0.5)


def around(centre: Tensor, size: Tensor) -> Tensor:
    """Boxes from (..., 2) centres and sides."""
    return torch.cat([centre.sub(size, alpha=0.5), centre.add(size, alpha=0.5)], -1)


def enlarge(boxes: Tensor, factor: float) -> Tensor:
    return around(centres(boxes), sides(boxes) * factor)


def mirror(boxes: Tensor, width: float | Tensor) -> Tensor:
    x1, y1, x2, y2 = boxes.unbind(-1)
    return torch.stack([width - x2, y1, width - x1, y2], -1)


def place(fractions: Tensor, boxes: Tensor) -> Tensor:
    """Pixels of (..., 2) points or (..., 4) boxes that are given as fractions of `boxes`."""
    pairs = fractions.unflatten(-1, (-1, 2))
    return (boxes[..., None, :2] + pairs * sides(boxes)[..., None, :]).flatten(-2)


def to_fractions(pixels: Tensor, boxes: Tensor) -> Tensor:
    """Undo `place`."""
    pairs = pixels.unflatten(-1, (-1, 2))
    return ((pairs - boxes[..., None, :2]) / sides(boxes)[..., None, :]).flatten(-2)


def areas(boxes: Tensor) -> Tensor:
    return sides(boxes).prod(-1)


def _shared_areas(boxes: Tensor, others: Tensor) -> Tensor:
    (low, high), (other_low, other_high) = (
        boxes.unsqueeze(-2).chunk(2, -1),
        others.unsqueeze(-3).chunk(2, -1),
    )
    return high.minimum(other_high).sub_(low.maximum(other_low)).clamp_(min=0).prod(-1)


def share_inside(boxes: Tensor, others: Tensor) -> Tensor:
    """(..., n, m) share of each of (..., n) boxes that lies inside each of (..., m) others."""
    return _shared_areas(boxes, others) / areas(boxes).clamp_(min=1e-9).unsqueeze(-1)


def iou(boxes: Tensor, others: Tensor) -> Tensor:
    """(..., n, m) as torchvision's `box_iou`, in half the calls, and 0 for two empty boxes."""
    shared = _shared_areas(boxes, others)
    both = areas(boxes).unsqueeze(-1) + areas(others).unsqueeze(-2)
    return shared / both.sub_(shared).clamp_(min=1e-9)
