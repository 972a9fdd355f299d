"""Matrix products of bytes on an x86 CPU, as a Numba intrinsic.

AVX2 multiplies 32 unsigned bytes by 32 signed ones in one instruction, and adds neighbouring
products into 16 bits. That is four times the work of a float32 instruction. Torch offers it only
through deprecated quantised tensors, and `torch._int_mm` is slow without VNNI.
"""

from typing import Any

import numba.extending
import numpy as np
import torch.nn.functional as F
from llvmlite import ir
from numba.core import cgutils
from torch import Tensor

TILE_ROWS, TILE_COLUMNS = 6, 16
"""The sums of a tile take 12 of the 16 registers."""

intrinsic: Any = numba.extending.intrinsic
"""Its own annotations count the first argument, which callers do not pass."""

_INT = ir.IntType(32)
_BYTES, _SHORTS, _INTS = (ir.VectorType(ir.IntType(bits), 256 // bits) for bits in (8, 16, 32))


def pack(weights: Tensor) -> np.ndarray:
    """(K, D) whole numbers as int8 panels of 16 rows, in the order in which `multiply` reads."""
    padded = F.pad(weights, (0, -weights.shape[1] % 4, 0, -len(weights) % TILE_COLUMNS)).char()
    panels = padded.unflatten(1, (-1, 4)).unflatten(0, (-1, TILE_COLUMNS)).transpose(1, 2)
    return panels.flatten(2).contiguous().numpy()


@intrinsic(prefer_literal=True)
def _tile(
    _: Any, rows: Any, pitch: Any, panel: Any, steps: Any, out: Any, width: Any, wrap: Any
) -> tuple:
    """One tile of `multiply`, given addresses and the bytes from one row to the next."""
    wraps = wrap.literal_value

    def generate(context: Any, code: ir.IRBuilder, signature: Any, arguments: list) -> None:
        rows, pitch, panel, steps, out, width, _ = arguments

        def pointer(kind: ir.Type, base: ir.Value, *terms: tuple[ir.Value, int]) -> ir.Value:
            for value, times in terms:
                base = code.add(base, code.mul(value, value.type(times)))
            return code.inttoptr(base, kind.as_pointer())

        def pair_sums(name: str, result: ir.Type, left: ir.Value, right: ir.Value) -> ir.Value:
            kind = ir.FunctionType(result, [left.type, right.type])
            function = cgutils.get_or_insert_function(code.module, kind, f"llvm.x86.avx2.{name}")
            return code.call(function, [left, right])

        def widen(shorts: ir.Value) -> ir.Value:
            return pair_sums("pmadd.wd", _INTS, shorts, _SHORTS([1] * 16))

        one, zero = pitch.type(1), (_SHORTS if wraps else _INTS)(None)
        sums = {
            (row, half): cgutils.alloca_once_value(code, zero)
            for row in range(TILE_ROWS)
            for half in range(2)
        }
        with cgutils.for_range(code, steps) as loop:  # Four values of each row a step.
            places = (pointer(_BYTES, panel, (loop.index, 64), (one, 32 * half)) for half in (0, 1))
            halves = [code.load(place, align=1) for place in places]
            for row in range(TILE_ROWS):
                four = code.load(pointer(_INT, rows, (pitch, row), (loop.index, 4)), align=1)
                first = code.insert_element(_INTS(None), four, _INT(0))
                repeated = code.bitcast(code.shuffle_vector(first, first, _INTS(None)), _BYTES)
                for half, weights in enumerate(halves):
                    pairs, total = (
                        pair_sums("pmadd.ub.sw", _SHORTS, repeated, weights),
                        sums[row, half],
                    )
                    code.store(code.add(code.load(total), pairs if wraps else widen(pairs)), total)
        for (row, half), total in sums.items():
            value, place = code.load(total), pointer(_INTS, out, (width, row), (one, 32 * half))
            code.store(widen(value) if wraps else value, place, align=4)

    return numba.void(*[numba.int64] * 6, wrap), generate


@numba.njit(nogil=True, cache=True)
def multiply(rows: np.ndarray, panels: np.ndarray, out: np.ndarray, wrap: bool) -> None:
    """Fill (n, K) int32 `out` with the products of (n, D) uint8 rows and weights from `pack`.

    All are contiguous. n is a multiple of `TILE_ROWS`, and D and K are padded as in `pack`. The
    two products of columns 2i and 2i + 1 must sum to a value that fits int16.

    Args:
        wrap: Also keep the running sums in 16 bits. That is twice as fast, but then only the low
            16 bits of each result are right.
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
