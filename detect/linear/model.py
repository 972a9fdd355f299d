"""What every solver returns."""

from functools import cached_property

from torch import Tensor

from detect.devices import product
from detect.linear.sparse import as_panels, times
from detect.parts import Part


class Linear(Part, kind="linear"):
    """K affine functions of D features.

    Example:
        >>> Linear(torch.tensor([[1.0, 2.0]]), torch.tensor([0.5]))(torch.ones(1, 2))
        tensor([[3.5000]])
    """

    weight: Tensor  # (K, D)
    bias: Tensor  # (K,)

    def __getitem__(self, index: int | slice | Tensor) -> "Linear":
        rows = [index] if isinstance(index, int) else index
        return Linear(self.weight[rows], self.bias[rows])

    @cached_property
    def _panels(self) -> Tensor:
        return as_panels(self.weight)

    def forward(self, rows: Tensor) -> Tensor:
        """The (n, K) scores of (n, D) dense or CSR rows."""
        if rows.is_sparse_csr and rows.is_cpu:
            return times(rows, self._panels)[:, : len(self.bias)] + self.bias
        return product(rows, self.weight.T) + self.bias
