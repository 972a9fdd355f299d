"""Products of CSR rows on a CPU, with 16 vectors at a time."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from detect.lanes import LANES, add_product, load, splat, store
from detect.linear.row_kernels import kernel


@kernel
def _times(rows: tuple[np.ndarray, ...], panels: np.ndarray, out: np.ndarray) -> None:
    starts, columns, values = rows
    ones = splat(np.float32(1))
    for number in range(len(panels)):
        panel = panels[number]
        for i in range(len(out)):
            one = other = splat(np.float32(0))  # Two sums in turn hide the latency of each.
            for j in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
                one, other = other, add_product(one, splat(values[j]), load(panel, columns[j]))
            store(out, i * len(panels) + number, add_product(one, other, ones))


@kernel
def _add_transposed(rows: tuple[np.ndarray, ...], amounts: np.ndarray, out: np.ndarray) -> None:
    starts, columns, values = rows
    for i in range(len(amounts)):
        amount = load(amounts, i)
        for j in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            store(out, columns[j], add_product(load(out, columns[j]), splat(values[j]), amount))


def _arrays(rows: Tensor) -> tuple[np.ndarray, ...]:
    return rows.crow_indices().numpy(), rows.col_indices().numpy(), rows.values().float().numpy()


def as_panels(vectors: Tensor) -> Tensor:
    """(P, D, 16) from (K, D), padded with zeros."""
    padded = F.pad(vectors.detach().float(), (0, 0, 0, -len(vectors) % LANES))
    return padded.unflatten(0, (-1, LANES)).mT.contiguous()


def times(rows: Tensor, panels: Tensor) -> Tensor:
    """(n, P × 16) the products of (n, D) rows with the vectors of (P, D, 16) panels."""
    if rows.shape[1] != panels.shape[1]:
        raise ValueError(f"expected rows of {panels.shape[1]} values; got {rows.shape[1]}")
    out = torch.empty(len(rows), len(panels) * LANES)
    _times(_arrays(rows), panels.numpy(), out.numpy())
    return out


def weighted_sums(rows: Tensor, amounts: Tensor) -> Tensor:
    """The (1, D, 16) panel of the sums of the rows, weighted by (n, 16) amounts."""
    panel = torch.zeros(1, rows.shape[1], LANES)
    _add_transposed(_arrays(rows), amounts.contiguous().numpy(), panel.numpy())
    return panel
