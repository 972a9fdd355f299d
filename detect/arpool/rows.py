"""Pooled rows, dense or sparse alike."""

import torch
import torch.nn.functional as F
from torch import Tensor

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
        return torch.einsum("end,ed->en", rows, models.weight) + models.bias[:, None]
    return torch.stack([own @ w for own, w in zip(rows, models.weight)]) + models.bias[:, None]


def stack(pieces: list[Tensor]) -> Tensor:
    """Join dense or CSR matrices, one below the other."""
    if not pieces[0].is_sparse_csr:
        return torch.cat(pieces)
    return _csr(
        torch.cat([piece.crow_indices().diff() for piece in pieces]),
        [piece.col_indices() for piece in pieces],
        [piece.values() for piece in pieces],
        pieces[0].shape[1],
    )


def select(rows: Tensor, kept: Tensor) -> Tensor:
    """The rows of a dense or CSR matrix where `kept` is true."""
    if not rows.is_sparse_csr:
        return rows[kept]
    edges = rows.crow_indices().tolist()
    spans = [slice(0, 0), *(slice(edges[i], edges[i + 1]) for i in kept.nonzero()[:, 0].tolist())]
    columns, values = rows.col_indices(), rows.values()
    return _csr(
        rows.crow_indices().diff()[kept],
        [columns[span] for span in spans],
        [values[span] for span in spans],
        rows.shape[1],
    )
