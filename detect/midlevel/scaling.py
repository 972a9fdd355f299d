"""How pooled responses become the rows of the linear models."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from detect.linear import Linear
from detect.linear.rows import ByteRows, excess
from detect.records import Record


@dataclass(frozen=True, eq=False)
class Scaling(Record):
    """Rows stay as they are."""

    cutoffs: Tensor | None = None

    def __call__(self, pooled: Tensor) -> Tensor | ByteRows:
        return pooled

    def fold(self, model: Linear) -> Linear:
        """A model of the scaled rows, as `scoring.apply` takes it."""
        return model

    def unfold(self, weights: Tensor) -> Tensor:
        """The weights on the scaled rows again."""
        return weights


@dataclass(frozen=True, eq=False, kw_only=True)
class Standardising(Scaling):
    """Standardise each byte to z, take [z - threshold]₊, centre, and scale to mean norm 1."""

    cutoffs: Tensor
    gains: Tensor
    centres: Tensor

    @classmethod
    def fit(cls, pooled: Tensor, threshold: float | None) -> Self:
        spread, mean = torch.std_mean(pooled.float(), 0, correction=0)
        cutoffs = torch.zeros_like(mean) if threshold is None else mean + threshold * spread
        cutoffs = cutoffs.round().clamp(0, 255).byte()
        gains = spread.clamp(min=1).reciprocal()
        rows = excess(pooled, cutoffs) * gains
        centres = rows.mean(0)
        length = torch.linalg.vector_norm(rows.sub_(centres), dim=1).mean().clamp(min=1e-6)
        return cls(cutoffs=cutoffs, gains=gains / length, centres=centres / length)

    def __call__(self, pooled: Tensor) -> ByteRows:
        return ByteRows(pooled, self.cutoffs, self.gains, self.centres)

    def fold(self, model: Linear) -> Linear:
        return Linear(model.weight * self.gains, model.bias - model.weight @ self.centres)

    def unfold(self, weights: Tensor) -> Tensor:
        return weights / self.gains
