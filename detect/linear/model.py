"""What every solver returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from detect.records import Record


@dataclass(frozen=True)
class Linear(Record):
    """K affine functions of D features.

    Example:
        >>> Linear(torch.tensor([[1.0, 2.0]]), torch.tensor([0.5]))(torch.ones(1, 2))
        tensor([[3.5000]])
    """

    weight: Tensor  # (K, D)
    bias: Tensor  # (K,)

    def __call__(self, rows: Tensor) -> Tensor:
        """The (n, K) scores of (n, D) dense or CSR rows."""
        return rows @ self.weight.T + self.bias

    @classmethod
    def cat(cls, models: Sequence[Self]) -> Self:
        """The functions of all `models`, in order."""
        return cls(torch.cat([m.weight for m in models]), torch.cat([m.bias for m in models]))
