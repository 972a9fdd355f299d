"""The weight of each mask on each cell of a map, on a GPU: one program for each box and tile."""

import torch
import triton
import triton.language as tl
from torch import Tensor

TILE = 64


@triton.jit
def _shares(start, end, cells, bands, BANDS: tl.constexpr):  # type: ignore[no-untyped-def]
    """The length that each cell shares with each of the equal bands from start to end."""
    low = start + (end - start) * (bands / BANDS)
    high = start + (end - start) * ((bands + 1) / BANDS)
    return tl.maximum(tl.minimum(high, cells + 1) - tl.maximum(low, cells), 0).to(tl.float16)


@triton.jit(do_not_specialize=["exemplars", "count", "parts", "rows", "eighths"])
def _weigh(  # type: ignore[no-untyped-def]  # Triton reads annotations as its own types.
    frames, layouts, out, exemplars, count, parts, rows, eighths,
    BANDS: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    box, columns = tl.program_id(0).to(tl.int64), 8 * eighths  # So stores are known to be aligned.
    y = (tl.program_id(1) * TILE + tl.arange(0, TILE))[:, None]
    x = (tl.program_id(2) * TILE + tl.arange(0, TILE))[None, :]
    i, j, frame = tl.arange(0, 32)[:, None], tl.arange(0, 32)[None, :], frames + 4 * box
    down = _shares(tl.load(frame + 1), tl.load(frame + 3), y, j, BANDS)
    across = _shares(tl.load(frame), tl.load(frame + 2), x, i, BANDS)
    part = parts * 0
    while part < parts:
        layout = layouts + (box // count % exemplars * parts + part) * BANDS * BANDS
        mask = tl.load(layout + i * BANDS + j, (i < BANDS) & (j < BANDS), 0).to(tl.float16)
        weights = tl.dot(tl.dot(down, mask).to(tl.float16), across).to(tl.float16)
        first = out + (box * parts + part) * rows * columns
        tl.store(first + y * columns + x, weights, (y < rows) & (x < columns))
        part += 1


def cell_weights(frames: Tensor, layouts: Tensor, rows: int, columns: int) -> Tensor:
    """(B, E, n, P, rows, columns) float16, for (B, E, n, 4) frames and (E, P, S, S) layouts.

    `columns` is a multiple of 8.
    """
    out = frames.new_empty(*frames.shape[:3], layouts.shape[1], rows, columns, dtype=torch.float16)
    if out.numel():
        with torch.cuda.device_of(out):
            _weigh[frames.numel() // 4, triton.cdiv(rows, TILE), triton.cdiv(columns, TILE)](
                frames, layouts.view(torch.uint8), out, *out.shape[1:5], columns // 8,
                BANDS=layouts.shape[2], TILE=TILE,
            )  # fmt: skip
    return out
