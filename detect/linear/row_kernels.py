"""Numba operations on one row, for each way that rows are stored.

Each function here returns the code to compile for the types of its arguments.
"""

# mypy: disable-error-code="no-untyped-def"
# Numba wants the same signature, annotations included, on a function and the code that it returns.

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import overload

from detect.lanes import add_product, floats, load, splat, store, total

# All of fastmath but the promise that values are finite, which the caller checks afterwards.
FASTMATH = {"reassoc", "contract", "nsz", "arcp"}
kernel = numba.njit(nogil=True, cache=True, fastmath=FASTMATH, error_model="numpy")

Rows = np.ndarray | tuple[np.ndarray, ...]
"""An (n, D) array, CSR as (starts, columns, values), the four arrays of `BlockRows`, or the
fields of `ByteRows` and a spare row."""


def _by_type(choose: Callable[..., Any]) -> Callable[..., Any]:
    overload(choose, jit_options={"fastmath": FASTMATH})(choose)
    return choose


@_by_type
def row(rows, i):
    """Row i: an array if dense, (columns, values) if sparse, or (blocks, values, scale)."""

    def sparse(rows, i):
        starts, columns, values = rows
        return columns[starts[i] : starts[i + 1]], values[starts[i] : starts[i + 1]]

    def blocked(rows, i):
        starts, blocks, values, scales = rows
        return blocks[starts[i] : starts[i + 1]], values[starts[i] : starts[i + 1]], scales[i]

    def scaled(rows, i):
        values, cutoffs, gains, centres, out = rows
        own = values[i]
        for j in range(len(out)):
            above = np.float32(own[j]) - np.float32(cutoffs[j])
            out[j] = max(above, np.float32(0)) * gains[j] - centres[j]
        return out

    if isinstance(rows, types.Array):
        return lambda rows, i: rows[i]
    return {3: sparse, 4: blocked, 5: scaled}[len(rows)]


def _choose(x, dense, sparse, blocked):
    return dense if isinstance(x, types.Array) else sparse if len(x) == 2 else blocked


@_by_type
def dot(x, vector):
    """x·vector"""

    def dense(x, vector):
        result = np.float32(0)
        for j in range(len(x)):
            result += x[j] * vector[j]
        return result

    def sparse(x, vector):
        (columns, values), result = x, np.float32(0)
        for j in range(len(values)):
            result += values[j] * vector[columns[j]]
        return result

    def blocked(x, vector):
        blocks, values, scale = x
        one = other = splat(np.float32(0))  # Two sums in turn hide the latency of each.
        for j in range(len(blocks)):
            one, other = other, add_product(one, floats(load(values, j)), load(vector, blocks[j]))
        return (total(one) + total(other)) * scale

    return _choose(x, dense, sparse, blocked)


@_by_type
def add(x, amount, vector):
    """vector += amount · x"""

    def dense(x, amount, vector):
        for j in range(len(x)):
            vector[j] += amount * x[j]

    def sparse(x, amount, vector):
        columns, values = x
        for j in range(len(values)):
            vector[columns[j]] += amount * values[j]

    def blocked(x, amount, vector):
        blocks, values, scale = x
        gain = splat(amount * scale)
        for j in range(len(blocks)):
            block = blocks[j]
            store(vector, block, add_product(load(vector, block), floats(load(values, j)), gain))

    return _choose(x, dense, sparse, blocked)


@_by_type
def square(x):
    """x·x"""

    def blocked(x):
        _, values, scale = x
        one = other = splat(np.float32(0))
        for j in range(len(values)):
            value = floats(load(values, j))
            one, other = other, add_product(one, value, value)
        return (total(one) + total(other)) * scale * scale

    return _choose(x, lambda x: dot(x, x), lambda x: dot(x[1], x[1]), blocked)
