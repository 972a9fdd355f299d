"""`rectangle_maxima` on a GPU: one program for each cell of each box and block of elements."""

import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def _pool(  # type: ignore[no-untyped-def]  # Triton reads annotations as its own types.
    responses, grids, spans, out, elements,
    LEVELS: tl.constexpr, BANDS: tl.constexpr, ELEMENTS: tl.constexpr, WINDOWS: tl.constexpr,
):  # fmt: skip
    program = tl.program_id(0).to(tl.int64)
    box, row, column = program // (BANDS * BANDS), program // BANDS % BANDS, program % BANDS
    k = tl.program_id(1) * ELEMENTS + tl.arange(0, ELEMENTS)
    best = tl.zeros((WINDOWS, ELEMENTS), tl.uint8)
    for level in range(LEVELS):
        bands = spans + (box * LEVELS + level) * 4 * BANDS
        x1, y1 = tl.load(bands + 2 * column), tl.load(bands + 2 * (BANDS + row))
        width = tl.load(bands + 2 * column + 1) - x1
        count = width * (tl.load(bands + 2 * (BANDS + row) + 1) - y1)
        first, columns = tl.load(grids + 3 * level), tl.load(grids + 3 * level + 2)
        while count > 0:
            n = count - 1 - tl.arange(0, WINDOWS)
            window = first + (y1 + n // width) * columns + x1 + n % width
            wanted = (n >= 0)[:, None] & (k < elements)[None, :]
            found = tl.load(responses + window[:, None] * elements + k[None, :], wanted, 0)
            best = tl.maximum(best, found)
            count -= WINDOWS
    tl.store(out + program * elements + k, tl.max(best, 0).to(tl.uint8), k < elements)


def launch(responses: Tensor, grids: Tensor, spans: Tensor, out: Tensor) -> None:
    boxes, cells, elements = out.shape
    if out.numel() and responses.numel():
        _pool[boxes * cells, triton.cdiv(elements, 256)](
            responses, grids.long(), spans.long().contiguous(), out, elements,
            LEVELS=len(grids), BANDS=spans.shape[3], ELEMENTS=256, WINDOWS=8,
        )  # fmt: skip
