"""Max pooling on a CPU: plan once which rows to combine, then do so for 128 elements at a time.

A table's first n rows are the windows' responses. Each next n hold the maximum over the square of
side 2, 4 or 8 that starts at each window, so that a few rows cover any rectangle. Only the windows
and squares that some box needs are computed.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils
from torch import Tensor

from detect.midlevel.byte_products import intrinsic
from detect.threads import on_threads

WIDTH, SIDES = 128, 4

_kernel = numba.njit(nogil=True, cache=True)


@intrinsic
def _maximum(_: Any, table: Any, target: Any, sources: Any, count: Any) -> tuple:
    """Set a row to the maximum of `count` rows, in registers. Numba's loops would use memory."""

    def generate(context: Any, code: ir.IRBuilder, signature: Any, arguments: list) -> None:
        table, target, sources, count = arguments
        row = ir.VectorType(ir.IntType(8), WIDTH)
        table = code.inttoptr(table, row.as_pointer())
        sources = code.inttoptr(sources, ir.IntType(32).as_pointer())
        best = cgutils.alloca_once_value(code, row(None))
        with cgutils.for_range(code, count) as loop:
            source = code.load(code.gep(sources, [loop.index]))
            old, new = code.load(best), code.load(code.gep(table, [source]), align=1)
            code.store(code.select(code.icmp_unsigned(">", old, new), old, new), best)
        code.store(code.load(best), code.gep(table, [target]), align=1)

    return numba.void(*[numba.int64] * 4), generate


@_kernel
def _run(table: np.ndarray, plan: np.ndarray) -> None:
    """A plan is a run of steps, each a target row, a count, and so many source rows."""
    at = 0
    while at < len(plan):
        sources = np.int64(plan.ctypes.data) + 4 * (at + 2)
        _maximum(np.int64(table.ctypes.data), plan[at], sources, plan[at + 1])
        at += 2 + plan[at + 1]


@_kernel
def _plan_boxes(
    grids: np.ndarray, spans: np.ndarray, members: np.ndarray, needed: np.ndarray
) -> np.ndarray:
    """Cover each cell with the largest squares that fit, then join the cells into regions."""
    bands, windows, plan = spans.shape[3], len(needed) // SIDES, [0][:0]
    cells = len(needed) + len(spans) * len(members)
    for box in range(len(spans)):
        for cell in range(bands * bands):
            start = len(plan)
            plan.extend((cells + cell, 0))
            for level in range(len(grids)):
                row, column = divmod(cell, bands)
                x1, x2 = spans[box, level, 0, column, 0], spans[box, level, 0, column, 1]
                y1, y2 = spans[box, level, 1, row, 0], spans[box, level, 1, row, 1]
                t = 0
                while t + 1 < SIDES and 2 << t <= min(x2 - x1, y2 - y1):
                    t += 1
                first, side = t * windows + grids[level, 0], 1 << t
                for y in range(y1, y2, side):
                    for x in range(x1, x2, side):
                        plan.append(first + min(y, y2 - side) * grids[level, 2] + min(x, x2 - side))
                        needed[plan[-1]] = True
            plan[start + 1] = len(plan) - start - 2
        for region in range(len(members)):
            plan.extend((len(needed) + box * len(members) + region, members[region].sum()))
            for cell in range(bands * bands):
                if members[region, cell]:
                    plan.append(cells + cell)
    return np.array(plan, np.int32)


@_kernel
def _plan_squares(grids: np.ndarray, needed: np.ndarray) -> np.ndarray:
    """Make each needed square from its quarters. They are planned last step first."""
    windows, plan = len(needed) // SIDES, [0][:0]
    for level in range(len(grids)):
        first, rows, columns = grids[level]
        for t in range(SIDES - 1, 0, -1):
            half = 1 << (t - 1)
            for square in range(t * windows + first, t * windows + first + rows * columns):
                if needed[square]:
                    for offset in 0, half, half * columns, half * columns + half:
                        plan.append(square - windows + offset)
                        needed[plan[-1]] = True
                    plan.extend((4, square))
    return np.array(plan, np.int32)[::-1]


class Maxima:
    """The maximum response in each region of each box."""

    def __init__(self, grids: Tensor, spans: Tensor, members: Tensor) -> None:
        """
        Args:
            grids: (L, 3) each level's first window, rows and columns.
            spans: As in `rectangle_maxima`.
            members: (regions, g²) whether each region holds each cell.
        """
        levels, windows = grids.cpu().numpy(), int(grids[:, 1:].prod(1).sum())
        needed = np.zeros(SIDES * windows, bool)
        boxes = _plan_boxes(levels, spans.cpu().contiguous().numpy(), members.numpy(), needed)
        self.plan = np.concatenate([_plan_squares(levels, needed), boxes])
        self.places = torch.from_numpy(needed[:windows].nonzero()[0])
        """The windows whose responses are read."""
        self.shape, self.cells = (len(spans), len(members)), members.shape[1]
        self.results = slice(len(needed), len(needed) + len(spans) * len(members))

    def __call__(self, elements: int, fill: Callable[[int, Tensor], object]) -> Tensor:
        """(R, regions, elements) uint8. An empty region gives 0.

        `fill(block, table)` puts the responses of a block of `WIDTH` elements in the table.
        """
        # NumPy asks for huge pages, which are much faster to touch for the first time.
        out = torch.from_numpy(np.empty((*self.shape, elements), np.uint8))
        blocks, threads = out.split(WIDTH, 2), torch.get_num_threads()

        def pool(thread: int) -> None:
            table = torch.from_numpy(np.empty((self.results.stop + self.cells, WIDTH), np.uint8))
            results = table[self.results].unflatten(0, self.shape)
            for block in range(thread, len(blocks), threads):
                fill(block, table)
                _run(table.numpy(), self.plan)
                blocks[block].numpy()[:] = results[..., : blocks[block].shape[2]].numpy()

        list(on_threads(pool, range(min(threads, len(blocks)))))
        return out
