"""Matrix products of bytes on an x86 CPU, as a Numba intrinsic.

AVX2 multiplies 32 unsigned bytes by 32 signed ones in one instruction, and adds neighbouring
products into 16 bits. That is four times the work of a float32 instruction. AVX-512 VNNI takes 64
bytes, and adds to 32-bit sums in the same instruction. Both give the same results here. Torch's
`_int_mm` is slow without VNNI, and a kernel could not use its sums while they are in cache.
"""

from typing import Any

import numba.extending
import numpy as np
import torch.nn.functional as F
from llvmlite import ir
from numba.core import cgutils
from torch import Tensor

from detect.devices import compiles

VNNI = compiles("avx512vnni")
VECTOR_BYTES, TILE_VECTORS = (64, 4) if VNNI else (32, 2)
TILE_ROWS, TILE_COLUMNS = 6, TILE_VECTORS * VECTOR_BYTES // 4
"""The sums of a tile take three quarters of the registers."""

intrinsic: Any = numba.extending.intrinsic
"""Its own annotations count the first argument, which callers do not pass."""

_INT = ir.IntType(32)
_BYTES, _SHORTS, _INTS = (
    ir.VectorType(ir.IntType(8 * size), VECTOR_BYTES // size) for size in (1, 2, 4)
)


def pack(weights: Tensor) -> np.ndarray:
    """(K, D) whole numbers as int8 panels of `TILE_COLUMNS` rows, as `multiply` reads them."""
    padded = F.pad(weights, (0, -weights.shape[1] % 4, 0, -len(weights) % TILE_COLUMNS)).char()
    panels = padded.unflatten(1, (-1, 4)).unflatten(0, (-1, TILE_COLUMNS)).transpose(1, 2)
    return panels.flatten(2).contiguous().numpy()


@intrinsic(prefer_literal=True)
def _tile(
    _: Any, rows: Any, pitch: Any, panel: Any, steps: Any, out: Any, width: Any, wrap: Any
) -> tuple:
    """One tile of `multiply`, given addresses and the bytes from one row to the next."""
    wraps = wrap.literal_value and not VNNI

    def generate(context: Any, code: ir.IRBuilder, signature: Any, arguments: list) -> None:
        rows, pitch, panel, steps, out, width, _ = arguments

        def pointer(kind: ir.Type, base: ir.Value, *terms: tuple[ir.Value, int]) -> ir.Value:
            for value, times in terms:
                base = code.add(base, code.mul(value, value.type(times)))
            return code.inttoptr(base, kind.as_pointer())

        def call(name: str, result: ir.Type, *values: ir.Value) -> ir.Value:
            kind = ir.FunctionType(result, [value.type for value in values])
            function = cgutils.get_or_insert_function(code.module, kind, f"llvm.x86.{name}")
            return code.call(function, values)

        def widen(shorts: ir.Value) -> ir.Value:
            return call("avx2.pmadd.wd", _INTS, shorts, _SHORTS([1] * 16))

        def add_products(total: ir.Value, unsigned: ir.Value, signed: ir.Value) -> ir.Value:
            if VNNI:
                return call("avx512.vpdpbusd.512", _INTS, total, unsigned, signed)
            factors = code.bitcast(unsigned, _BYTES), code.bitcast(signed, _BYTES)
            pairs = call("avx2.pmadd.ub.sw", _SHORTS, *factors)
            return code.add(total, pairs if wraps else widen(pairs))

        def vectors(base: ir.Value, offset: tuple[ir.Value, int]) -> list[ir.Value]:
            steps = ((pitch.type(n), VECTOR_BYTES) for n in range(TILE_VECTORS))
            return [pointer(_INTS, base, offset, step) for step in steps]

        zero = (_SHORTS if wraps else _INTS)(None)
        sums = [
            [cgutils.alloca_once_value(code, zero) for _ in range(TILE_VECTORS)]
            for _ in range(TILE_ROWS)
        ]
        with cgutils.for_range(code, steps) as loop:  # Four values of each row a step.
            places = vectors(panel, (loop.index, 4 * TILE_COLUMNS))
            weights = [code.load(place, align=1) for place in places]
            for row, totals in enumerate(sums):
                four = code.load(pointer(_INT, rows, (pitch, row), (loop.index, 4)), align=1)
                first = code.insert_element(_INTS(None), four, _INT(0))
                repeated = code.shuffle_vector(first, first, _INTS(None))
                for total, own in zip(totals, weights):
                    code.store(add_products(code.load(total), repeated, own), total)
        for row, totals in enumerate(sums):
            for total, place in zip(totals, vectors(out, (width, row))):
                code.store(widen(code.load(total)) if wraps else code.load(total), place, align=4)

    return numba.void(*[numba.int64] * 6, wrap), generate


@numba.njit(nogil=True, cache=True)
def multiply(rows: np.ndarray, panels: np.ndarray, out: np.ndarray, wrap: bool) -> None:
    """Fill (n, K) int32 `out` with the products of (n, D) uint8 rows and weights from `pack`.

    All are contiguous. n is a multiple of `TILE_ROWS`, and D and K are padded as in `pack`. The
    two products of columns 2i and 2i + 1 must sum to a value that fits int16.

    Args:
        wrap: Let the running sums be 16 bits wide. That makes AVX2 twice as fast, but then only
            the low 16 bits of each result are sure to be right.
    """
    steps, pitch, width = panels.shape[1], rows.strides[0], out.strides[0]
    assert len(rows) == len(out) and len(rows) % TILE_ROWS == 0
    assert pitch == 4 * steps and width == 4 * TILE_COLUMNS * len(panels)
    for number in range(len(panels)):
        panel = panels.ctypes.data + number * panels.strides[0]
        for row in range(0, len(rows), TILE_ROWS):
            left = rows.ctypes.data + row * pitch
            corner = out.ctypes.data + row * width + 4 * TILE_COLUMNS * number
            if wrap:
                _tile(np.int64(left), pitch, np.int64(panel), steps, np.int64(corner), width, True)
            else:
                _tile(np.int64(left), pitch, np.int64(panel), steps, np.int64(corner), width, False)
