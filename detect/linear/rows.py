"""Products of an (n, D) dense or CSR matrix that never hold a whole copy of it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from detect.devices import chunk_size, product, profile
from detect.lanes import LANES

BLOCK_ROWS = 1024
BLOCK_VALUES = 2**25


@dataclass(frozen=True)
class ByteRows:
    """The rows [values - cutoffs]₊ · gains - centres, at a quarter of their size as floats."""

    values: Tensor
    """(n, D) uint8"""
    cutoffs: Tensor
    """(D,) uint8"""
    gains: Tensor
    centres: Tensor

    @property
    def shape(self) -> torch.Size:
        return self.values.shape

    @property
    def device(self) -> torch.device:
        return self.values.device

    def to_dense(self) -> Tensor:
        rows = torch.empty_like(self.values, dtype=profile(self.device).row_dtype)
        step = chunk_size(self.device, self.shape[1], 2**18)
        for some, out in zip(self.values.split(step), rows.split(step)):
            torch.addcmul(-self.centres, excess(some, self.cutoffs), self.gains, out=out)
        return rows


@dataclass(frozen=True)
class BlockRows:
    """Sparse rows on the host, as blocks of 16 bytes and a scale for each row."""

    starts: np.ndarray
    """(n + 1,) each row's first entry in `blocks` and `values`."""
    blocks: np.ndarray
    """(m,) uint32, below `width`."""
    values: np.ndarray
    """(m, 16) uint8"""
    scales: np.ndarray
    """(n,) float32"""
    width: int
    columns: Tensor
    """(D,) each feature's place, as 16 × block + lane. Other places hold zeros."""

    @property
    def shape(self) -> torch.Size:
        return torch.Size([len(self.scales), len(self.columns)])

    @property
    def device(self) -> torch.device:
        return self.columns.device

    def to_dense(self) -> Tensor:
        dense = np.zeros((len(self.scales), self.width, LANES), np.float32)
        for row, (start, end) in enumerate(zip(self.starts, self.starts[1:])):
            dense[row, self.blocks[start:end]] = self.values[start:end] * self.scales[row]
        return torch.from_numpy(dense).flatten(1)[:, self.columns]


AnyRows = Tensor | ByteRows | BlockRows


def excess(values: Tensor, cutoffs: Tensor) -> Tensor:
    """How far each value is above its cutoff."""
    return values.maximum(cutoffs).sub_(cutoffs)


def check_rows(rows: AnyRows, **per_row: Tensor) -> None:
    """Check a matrix or a batch, and that the named tensors are finite, alike and as long as it."""
    if isinstance(rows, Tensor):
        if rows.ndim not in (2, 3) or rows.layout not in (torch.strided, torch.sparse_csr):
            raise ValueError(f"rows must be (n, D), dense or CSR; got {rows.shape}, {rows.layout}")
        if rows.dtype not in (torch.float32, torch.float16):
            raise ValueError(f"rows must be float32 or float16; got {rows.dtype}")
    shapes = {name: tuple(values.shape) for name, values in per_row.items()}
    for name, values in per_row.items():
        if values.shape[:-1] != rows.shape[:-1] or len(set(shapes.values())) > 1:
            raise ValueError(f"expected (n, K) values for n = {rows.shape[-2]} rows; got {shapes}")
        if not values.isfinite().all():
            raise ValueError(f"{name} must be finite")


def blocks(rows: Tensor, centre: Tensor | None = None) -> Iterator[tuple[slice, Tensor]]:
    """Yield consecutive spans of the rows as dense float32, less a (D,) `centre`."""
    step = min(BLOCK_ROWS, chunk_size(rows.device, rows.shape[1], BLOCK_VALUES))
    for start in range(0, len(rows), step):
        span = slice(start, min(start + step, len(rows)))
        block = _densify(rows, span) if rows.is_sparse_csr else rows[span].float()
        yield span, block if centre is None else block - centre


def _densify(rows: Tensor, span: slice) -> Tensor:
    starts = rows.crow_indices()[span.start : span.stop + 1]
    first, last = starts[[0, -1]].tolist()
    row = torch.repeat_interleave(starts.diff(), output_size=last - first)
    block = torch.zeros(len(starts) - 1, rows.shape[1], device=rows.device)
    block[row, rows.col_indices()[first:last]] = rows.values()[first:last]
    return block


def combine(rows: Tensor, amounts: Tensor, centre: Tensor | None = None) -> Tensor:
    """The (K, D) sums of the rows, less `centre`, weighted by (K, n) float32 `amounts`."""
    if centre is None and rows.dtype == amounts.dtype and not rows.is_sparse_csr:
        return amounts @ rows
    total = amounts.new_zeros(len(amounts), rows.shape[1])
    for span, block in blocks(rows, centre):
        total.addmm_(amounts[:, span], block)
    return total


def gram(rows: Tensor, centre: Tensor | None = None) -> Tensor:
    """The (n, n) inner products of the rows, less `centre`. Only one triangle is computed."""
    products = torch.empty(len(rows), len(rows), device=rows.device)
    for span, block in blocks(rows, centre):
        for other_span, other in blocks(rows, centre):
            piece = product(block, other.T)
            products[span, other_span], products[other_span, span] = piece, piece.T
            if other_span == span:
                break
    return products


def mean_row(rows: Tensor) -> Tensor:
    """The (D,) mean, which is zero if there are no rows."""
    return combine(rows, torch.ones(1, len(rows), device=rows.device))[0] / max(1, len(rows))
