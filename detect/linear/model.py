"""What every solver returns."""

from dataclasses import dataclass

from torch import Tensor

from detect.devices import product
from detect.records import Table


@dataclass(frozen=True)
class Linear(Table):
    """K affine functions of D features.

    Example:
        >>> Linear(torch.tensor([[1.0, 2.0]]), torch.tensor([0.5]))(torch.ones(1, 2))
        tensor([[3.5000]])
    """

    weight: Tensor  # (K, D)
    bias: Tensor  # (K,)

    def __call__(self, rows: Tensor) -> Tensor:
        """The (n, K) scores of (n, D) dense or CSR rows."""
        return product(rows, self.weight.T) + self.bias
