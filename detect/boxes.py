"""Box arithmetic that torchvision lacks. Boxes are (..., 4), as in `detect.structures`."""

import torch
from torch import Tensor


def sides(boxes: Tensor) -> Tensor:
    """(..., 2) widths and heights."""
    return boxes[..., 2:] - boxes[..., :2]


def centres(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def around(centre: Tensor, size: Tensor) -> Tensor:
    """Boxes from (..., 2) centres and sides."""
    return torch.cat([centre - size / 2, centre + size / 2], -1)


def enlarge(boxes: Tensor, factor: float) -> Tensor:
    return around(centres(boxes), sides(boxes) * factor)


def mirror(boxes: Tensor, width: float | Tensor) -> Tensor:
    x1, y1, x2, y2 = boxes.unbind(-1)
    return torch.stack([width - x2, y1, width - x1, y2], -1)


def place(fractions: Tensor, boxes: Tensor) -> Tensor:
    """Pixels of (..., 2) points or (..., 4) boxes that are given as fractions of `boxes`."""
    pairs = fractions.unflatten(-1, (-1, 2))
    return (boxes[..., None, :2] + pairs * sides(boxes)[..., None, :]).flatten(-2)


def share_inside(boxes: Tensor, others: Tensor) -> Tensor:
    """(..., n, m) share of each of (..., n) boxes that lies inside each of (..., m) others."""
    own, others = boxes[..., None, :], others[..., None, :, :]
    low, high = own[..., :2].maximum(others[..., :2]), own[..., 2:].minimum(others[..., 2:])
    return (high - low).clamp(min=0).prod(-1) / sides(own).prod(-1).clamp(min=1e-9)
