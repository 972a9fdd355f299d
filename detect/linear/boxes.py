"""Box regression after R-CNN, on whatever features a method has."""

import torch
from torch import Tensor

from detect.boxes import around, centres, sides
from detect.linear import Linear, fit_ridge


def move(boxes: Tensor, deltas: Tensor) -> Tensor:
    """Apply a regressor's (n, 4) outputs to (n, 4) boxes."""
    shifts, stretches = deltas.clamp(-1, 1).split(2, 1)
    return around(centres(boxes) + shifts * sides(boxes), sides(boxes) * stretches.exp())


def fit_deltas(rows: Tensor, boxes: Tensor, truths: Tensor, penalty: float) -> Linear:
    """Ridge regression from the (n, D) features of (n, 4) boxes to their true boxes.

    Its outputs are Δcx / w, Δcy / h, log(w' / w) and log(h' / h).
    """
    shifts = (centres(truths) - centres(boxes)) / sides(boxes)
    stretches = (sides(truths) / sides(boxes)).log()
    return fit_ridge(rows, torch.cat([shifts, stretches], 1), penalty)
