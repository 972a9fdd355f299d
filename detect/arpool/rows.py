"""Pooled rows, dense or sparse alike."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from detect.arpool.sparse_blocks import BlockStore, CodeRows
from detect.devices import product
from detect.linear import Linear
from detect.linear.rows import BlockRows

Rows = Tensor | list[Tensor]
"""(E, N, D) if dense, or E sparse CSR matrices of (N, D)."""
TrainingRows = Tensor | CodeRows


def score(rows: TrainingRows, models: Linear) -> Tensor:
    """(E, N) scores of each exemplar's rows under its own model."""
    if isinstance(rows, Tensor):
        return product(models.weight[:, None], rows.mT)[:, 0] + models.bias[:, None]
    return rows.scores(models.weight) + models.bias[:, None]


def stack(pieces: list[Tensor]) -> Tensor:
    """Join dense or CSR matrices, one below the other."""
    if len(pieces) == 1:
        return pieces[0]
    if not pieces[0].is_sparse_csr:
        return torch.cat(pieces)
    lengths = torch.cat([piece.crow_indices().diff() for piece in pieces])
    return torch.sparse_csr_tensor(
        F.pad(lengths.cumsum(0, dtype=lengths.dtype), (1, 0)),
        torch.cat([piece.col_indices() for piece in pieces]),
        torch.cat([piece.values() for piece in pieces]),
        (len(lengths), pieces[0].shape[1]),
        check_invariants=False,
    )


class RowStore:
    """The training rows of E exemplars as they arrive, with some values for each row."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._values: Tensor | None = None

    def add(self, rows: TrainingRows, values: Tensor, kept: Tensor, limits: Tensor | int) -> None:
        """Add the rows that are (E, N) `kept`, with (E, N, V) values, up to each one's limit."""
        if self._values is None:
            self.counts = kept.new_zeros(len(kept), 1, dtype=torch.int64)
            self._values = values.new_zeros(len(kept), self.capacity, values.shape[2])
            self._rows: Tensor | list[BlockStore] = (
                rows.new_zeros(len(rows), self.capacity, rows.shape[2])
                if isinstance(rows, Tensor)
                else [BlockStore(rows, self.capacity) for _ in kept]
            )
        places = self.counts + kept.cumsum(1) - 1
        kept = kept & (places < limits)
        source = kept.nonzero(as_tuple=True)
        target = source[0], places[source]
        self._values[target] = values[source]
        self.counts = self.counts + kept.sum(1, keepdim=True)
        if isinstance(self._rows, Tensor):
            self._rows[target] = cast(Tensor, rows)[source]
        else:
            for exemplar, own in enumerate(self._rows):
                own.add(cast(CodeRows, rows), exemplar, kept[exemplar])

    def contents(self) -> tuple[Tensor | list[BlockRows], Rows]:
        """The rows and their values. Dense ones are padded with zeros."""
        assert self._values is not None
        if isinstance(self._rows, Tensor):
            count = int(self.counts.max())
            return self._rows[:, :count], self._values[:, :count]
        values = [values[: own.count] for values, own in zip(self._values, self._rows)]
        return [own.rows() for own in self._rows], values
