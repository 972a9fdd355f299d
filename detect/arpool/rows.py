"""Pooled rows, dense or sparse alike."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from detect.devices import product
from detect.linear import Linear

Rows = Tensor | list[Tensor]
"""(E, N, D) if dense, or E sparse CSR matrices of (N, D)."""


def _csr(lengths: Tensor, columns: list[Tensor], values: list[Tensor], width: int) -> Tensor:
    starts = F.pad(lengths.cumsum(0, dtype=lengths.dtype), (1, 0))
    return torch.sparse_csr_tensor(
        starts, torch.cat(columns), torch.cat(values), (len(lengths), width), check_invariants=False
    )


def score(rows: Rows, models: Linear) -> Tensor:
    """(E, N) scores of each exemplar's rows under its own model."""
    if isinstance(rows, Tensor):
        return product(models.weight[:, None], rows.mT)[:, 0] + models.bias[:, None]
    return torch.stack([own @ w for own, w in zip(rows, models.weight)]) + models.bias[:, None]


def stack(pieces: list[Tensor]) -> Tensor:
    """Join dense or CSR matrices, one below the other."""
    if len(pieces) == 1:
        return pieces[0]
    if not pieces[0].is_sparse_csr:
        return torch.cat(pieces)
    return _csr(
        torch.cat([piece.crow_indices().diff() for piece in pieces]),
        [piece.col_indices() for piece in pieces],
        [piece.values() for piece in pieces],
        pieces[0].shape[1],
    )


def select(rows: Tensor, kept: Tensor) -> Tensor:
    """The rows of a CSR matrix where `kept` is true."""
    edges = rows.crow_indices().tolist()
    spans = [slice(0, 0), *(slice(edges[i], edges[i + 1]) for i in kept.nonzero()[:, 0].tolist())]
    columns, values = rows.col_indices(), rows.values()
    return _csr(
        rows.crow_indices().diff()[kept],
        [columns[span] for span in spans],
        [values[span] for span in spans],
        rows.shape[1],
    )


class RowStore:
    """The training rows of E exemplars as they arrive, with some values for each row."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._values: Tensor | None = None

    def add(self, rows: Rows, values: Tensor, kept: Tensor, limits: Tensor | int) -> None:
        """Add the rows that are (E, N) `kept`, with (E, N, V) values, up to each one's limit."""
        if self._values is None:
            self.counts = kept.new_zeros(len(kept), 1, dtype=torch.int64)
            self._values = values.new_zeros(len(kept), self.capacity, values.shape[2])
            self._rows: Tensor | list[list[Tensor]] = [[] for _ in kept]
            if isinstance(rows, Tensor):
                self._rows = rows.new_zeros(len(rows), self.capacity, rows.shape[2])
        places = self.counts + kept.cumsum(1) - 1
        kept = kept & (places < limits)
        source = kept.nonzero(as_tuple=True)
        target = source[0], places[source]
        self._values[target] = values[source]
        self.counts = self.counts + kept.sum(1, keepdim=True)
        if isinstance(self._rows, Tensor):
            self._rows[target] = cast(Tensor, rows)[source]
        else:
            for pieces, own, wanted in zip(self._rows, rows, kept):
                pieces.append(own if wanted.all() else select(own, wanted))

    def contents(self) -> tuple[Rows, Rows]:
        """The rows and their values. Dense ones are padded with zeros."""
        assert self._values is not None
        if isinstance(self._rows, Tensor):
            count = int(self.counts.max())
            return self._rows[:, :count], self._values[:, :count]
        for pieces in self._rows:
            pieces[:] = [stack(pieces)]
        rows = [pieces[0] for pieces in self._rows]
        return rows, [values[: len(own)] for values, own in zip(self._values, rows)]
