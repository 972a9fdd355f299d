"""Box regression after R-CNN, on whatever features a method has."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from detect.boxes import around, centres, sides
from detect.linear import Linear, fit_ridge
from detect.records import Record


def move(boxes: Tensor, deltas: Tensor) -> Tensor:
    """Apply a regressor's (n, 4) outputs to (n, 4) boxes."""
    shifts, stretches = deltas.clamp(-1, 1).split(2, 1)
    return around(centres(boxes) + shifts * sides(boxes), sides(boxes) * stretches.exp())


@dataclass(frozen=True, eq=False)
class BoxRegressor(Record):
    """Predicts Δcx / w, Δcy / h, log(w' / w) and log(h' / h) for one class."""

    linear: Linear

    @classmethod
    def fit(cls, rows: Tensor, boxes: Tensor, truths: Tensor, penalty: float) -> Self:
        """Ridge regression from the (n, D) features of (n, 4) boxes to their true boxes."""
        shifts = (centres(truths) - centres(boxes)) / sides(boxes)
        stretches = (sides(truths) / sides(boxes)).log()
        return cls(fit_ridge(rows, torch.cat([shifts, stretches], 1), penalty))

    def __call__(self, rows: Tensor, boxes: Tensor) -> Tensor:
        return move(boxes, self.linear(rows))
