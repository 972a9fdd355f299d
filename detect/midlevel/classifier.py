"""Linear models on pooled responses: one SVM and one box regressor per class (section 3.3)."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from detect.devices import chunk_size, row_dtype
from detect.linear import Linear, fit_svm
from detect.linear.boxes import BoxRegressor
from detect.records import Record, Table

POSITIVE_WEIGHT = 2


@dataclass(frozen=True, eq=False)
class Examples(Table):
    """n boxes with their features and their relation to C classes."""

    pooled: Tensor
    """(n, D)"""
    boxes: Tensor
    ious: Tensor
    """(n, C) with the best object of each class. NaN where the box may show a difficult one."""
    truths: Tensor
    """(n, C, 4) that object's box."""
    held_out: Tensor
    """(n,) bool"""


def excess(pooled: Tensor, floors: Tensor) -> Tensor:
    """How far each pooled value is above its floor."""
    return pooled.maximum(floors).sub_(floors)


def apply(model: Linear, pooled: Tensor, floors: Tensor) -> Tensor:
    """(n, K) scores of the excess over the floors."""
    if pooled.is_floating_point():  # Averages are never under their floors.
        return model(pooled) - model.weight @ floors
    # Bytes become floats a few rows at a time, so that they stay in cache.
    step = chunk_size(pooled.device, pooled.shape[1], 2**18)
    return torch.cat([model(excess(some, floors).float()) for some in pooled.split(step)])


@dataclass(frozen=True, eq=False)
class Scaling(Record):
    """Standardise each pooled response to z, take [z - 0.5]₊, centre, and scale to mean norm 1.

    A trained model folds all but the floor into its weights.
    """

    floors: Tensor
    gains: Tensor
    centres: Tensor

    @classmethod
    def fit(cls, pooled: Tensor, threshold: float = 0.5) -> Self:
        spread, mean = torch.std_mean(pooled.float(), 0, correction=0)
        floors = (mean + threshold * spread).round().clamp(0, 255).byte()
        gains = spread.clamp(min=1).reciprocal()
        rows = excess(pooled, floors) * gains
        centres = rows.mean(0)
        length = torch.linalg.vector_norm(rows.sub_(centres), dim=1).mean().clamp(min=1e-6)
        return cls(floors, gains / length, centres / length)

    def __call__(self, pooled: Tensor) -> Tensor:
        rows = torch.empty_like(pooled, dtype=row_dtype(pooled.device))
        step = chunk_size(pooled.device, pooled.shape[1], 2**18)
        for some, out in zip(pooled.split(step), rows.split(step)):
            torch.addcmul(-self.centres, excess(some, self.floors), self.gains, out=out)
        return rows

    def fold(self, model: Linear) -> Linear:
        """The same function, taking the excess over the floors."""
        return Linear(model.weight * self.gains, model.bias - model.weight @ self.centres)


@dataclass(frozen=True)
class Labelling:
    """Which boxes are positives and negatives of a class, and what an error on them costs."""

    positive_iou: float
    negative_iou: float
    C: float

    def positive(self, ious: Tensor) -> Tensor:
        return ious >= self.positive_iou - 1e-4

    def negative(self, ious: Tensor) -> Tensor:
        return ious < self.negative_iou

    def fit(
        self, examples: Examples, scaling: Scaling, labels: list[int], probe: bool = False
    ) -> list[Linear]:
        """Each label's SVM, in one solve. With `probe`, a second row ignores held-out images."""
        ious = examples.ious[:, labels].repeat_interleave(1 + probe, 1)
        positive = self.positive(ious)
        costs = self.C * (POSITIVE_WEIGHT * positive + self.negative(ious))
        if probe:
            costs[examples.held_out, 1::2] = 0
        svms = scaling.fold(fit_svm(scaling(examples.pooled), positive * 2.0 - 1, costs))
        return list(map(Linear, svms.weight.split(1 + probe), svms.bias.split(1 + probe)))


def fit_box_regressor(
    examples: Examples, label: int, scaling: Scaling, penalty: float
) -> BoxRegressor:
    fitted = BoxRegressor.fit(
        scaling(examples.pooled), examples.boxes, examples.truths[:, label], penalty
    )
    return BoxRegressor(scaling.fold(fitted.linear))
