"""Linear models on pooled responses.

A row is long and a model has few outputs, which suits a library's matrix product badly. On a CPU
a kernel turns a few bytes at a time into floats, and uses them for every output.
"""

import numba
import numpy as np
from torch import Tensor

from detect.devices import chunk_size
from detect.linear import Linear
from detect.linear.rows import excess
from detect.threads import on_threads

COLUMNS, ROWS = 1536, 256
"""At a time. The weights of so many columns stay in cache, and a thread takes so many rows."""

_kernel = numba.njit(nogil=True, cache=True, fastmath=True)


@_kernel
def _step(sums: tuple, value: float, weights: tuple) -> tuple:
    (a, b, c, d), (p, q, r, s) = sums, weights
    return a + value * p, b + value * q, c + value * r, d + value * s


@_kernel
def _tile(rows: np.ndarray, weights: np.ndarray, first: int, start: int, count: int) -> tuple:
    """The products of four rows with four weights from `first`. All 16 sums stay in registers."""
    last, zero = len(weights) - 1, np.float32(0)
    p, q = weights[first, start:], weights[min(first + 1, last), start:]
    r, s = weights[min(first + 2, last), start:], weights[min(first + 3, last), start:]
    a = b = c = d = zero, zero, zero, zero
    for j in range(count):
        own = p[j], q[j], r[j], s[j]
        a, b = _step(a, rows[0, j], own), _step(b, rows[1, j], own)
        c, d = _step(c, rows[2, j], own), _step(d, rows[3, j], own)
    return a, b, c, d


@_kernel
def _add_products(
    pooled: np.ndarray, cutoffs: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    floats = np.zeros((4, COLUMNS), np.float32)
    for start in range(0, len(cutoffs), COLUMNS):
        bars = cutoffs[start : start + COLUMNS]
        for top in range(0, len(pooled), 4):
            height = min(4, len(pooled) - top)
            for row in range(height):
                source, target = pooled[top + row, start:], floats[row]
                for j in range(len(bars)):
                    target[j] = np.uint8(max(source[j], bars[j]) - bars[j])
            for first in range(0, len(weights), 4):
                sums = _tile(floats, weights, first, start, len(bars))
                for row in range(height):
                    for k in range(min(4, len(weights) - first)):
                        out[top + row, first + k] += sums[row][k]


def apply(model: Linear, pooled: Tensor, cutoffs: Tensor | None) -> Tensor:
    """(n, K) outputs of a model on pooled responses, or on their excess over any cutoffs."""
    if cutoffs is None:
        return model(pooled)
    outputs = model.bias.repeat(len(pooled), 1)
    if pooled.is_cpu:
        shared = cutoffs.numpy(), model.weight.contiguous().numpy()

        def add(rows: tuple[Tensor, Tensor]) -> None:
            _add_products(rows[0].contiguous().numpy(), *shared, rows[1].numpy())

        list(on_threads(add, list(zip(pooled.split(ROWS), outputs.split(ROWS)))))
        return outputs
    step = chunk_size(pooled.device, len(pooled), 0)
    for some, own, weights in zip(*(v.split(step, -1) for v in (pooled, cutoffs, model.weight))):
        outputs.addmm_(excess(some, own).float(), weights.T)
    return outputs
