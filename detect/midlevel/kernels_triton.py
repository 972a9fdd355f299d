"""`respond` and `rectangle_maxima` on a GPU.

Rows of bytes lie in padded storage, so that the kernels move 16 at a time.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit(do_not_specialize=["count", "elements"])
def _respond(  # type: ignore[no-untyped-def]  # Triton reads annotations as its own types.
    windows, filters, out, count, elements, pitch, LENGTH: tl.constexpr, TILE: tl.constexpr
):  # fmt: skip
    k = (tl.program_id(0) * TILE + tl.arange(0, TILE))[None, :]
    n = (tl.program_id(1).to(tl.int64) * TILE + tl.arange(0, TILE))[:, None]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, LENGTH, 64):
        d = start + tl.arange(0, 64)
        left = tl.load(windows + n * LENGTH + d[None, :], (n < count) & (d < LENGTH)[None, :], 0)
        right = tl.load(
            filters + k * LENGTH + d[:, None], (k < elements) & (d < LENGTH)[:, None], 0
        )
        total = tl.dot(left, right, total)
    responses = tl.minimum(tl.maximum(total, 0), 255).to(tl.int32).to(tl.uint8)
    tl.store(out + n * pitch + k, responses, (n < count) & (k < pitch))


def respond(windows: Tensor, elements: Tensor) -> Tensor:
    out = windows.new_empty(len(windows), 16 * triton.cdiv(len(elements), 16), dtype=torch.uint8)
    if out.numel():
        with torch.cuda.device_of(out):
            _respond[triton.cdiv(len(elements), 128), triton.cdiv(len(windows), 128)](
                windows.contiguous(), elements.contiguous(), out, len(windows), len(elements),
                out.shape[1], LENGTH=windows.shape[1], TILE=128, num_warps=4, num_stages=2,
            )  # fmt: skip
    return out[:, : len(elements)]


@triton.jit(do_not_specialize=["levels"])
def _pool(  # type: ignore[no-untyped-def]
    responses, grids, spans, out, pitch, levels, BANDS: tl.constexpr, ELEMENTS: tl.constexpr
):  # fmt: skip
    program = tl.program_id(0).to(tl.int64)
    box, row, column = program // (BANDS * BANDS), program // BANDS % BANDS, program % BANDS
    k = tl.program_id(1) * ELEMENTS + tl.arange(0, ELEMENTS)
    best, level = tl.zeros((ELEMENTS,), tl.uint8), levels * 0
    while level < levels:
        bands = spans + (box * levels + level) * 4 * BANDS
        x1, x2 = tl.load(bands + 2 * column), tl.load(bands + 2 * column + 1)
        y, y2 = tl.load(bands + 2 * (BANDS + row)), tl.load(bands + 2 * (BANDS + row) + 1)
        while y < y2:
            first, x = tl.load(grids + 3 * level) + y * tl.load(grids + 3 * level + 2), x1
            while x < x2:  # Two loads are in flight at a time.
                one = tl.load(responses + (first + x) * pitch + k, k < pitch, 0)
                two = tl.load(
                    responses + (first + tl.minimum(x + 1, x2 - 1)) * pitch + k, k < pitch, 0
                )
                best = tl.maximum(best, tl.maximum(one, two))
                x += 2
            y += 1
        level += 1
    tl.store(out + program * pitch + k, best, k < pitch)


def rectangle_maxima(responses: Tensor, grids: Tensor, spans: Tensor) -> Tensor:
    """`grids` is (L, 3): each level's first window, rows and columns."""
    bands, pitch = spans.shape[3], responses.stride(0)
    out = responses.new_empty(len(spans), bands, bands, pitch)
    if not (out.numel() and responses.numel()):
        return out.zero_()[..., : responses.shape[1]]
    with torch.cuda.device_of(out):
        _pool[len(spans) * bands**2, triton.cdiv(pitch, 1024)](
            responses, grids, spans.contiguous(), out, pitch, len(grids),
            BANDS=bands, ELEMENTS=1024, num_warps=2,
        )  # fmt: skip
    return out[..., : responses.shape[1]]
