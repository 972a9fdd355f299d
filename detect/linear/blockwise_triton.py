"""Greedy coordinate descent within one block of rows: one program for each problem."""

import torch
import triton
import triton.language as tl
from torch import Tensor

FALL = 0.01
"""A visit ends when the best step gains this share of what the first did."""


@triton.jit(do_not_specialize=["first", "stride", "rows", "size", "problems"])
def _descend(  # type: ignore[no-untyped-def]  # Triton reads annotations as its own types.
    scores, grams, targets, lows, highs, alongs, alphas, residuals, thetas, shifts, unsolved,
    epsilon, first, stride, rows, size, problems,
    FALL: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    k, i = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    real, at = i < size, k * rows + first + i * stride
    gram, alongs = grams + k // problems * size * size, alongs + k // problems * rows + first
    low, high = tl.load(lows + at, real, 0), tl.load(highs + at, real, 0)
    start, along = tl.load(alphas + at, real, 0), tl.load(alongs + i * stride, real, 0)
    shift, relief = tl.load(shifts + k), (1 - tl.load(thetas + k)) * along
    residual = tl.load(targets + at, real, 0) - tl.load(scores + k * size + i, real, 0)
    residual -= shift * along
    tl.store(residuals + at, residual, real)
    squares = tl.load(gram + i * size + i, real, 1)
    curvature = tl.maximum(squares - relief * along, 1e-6)
    give = 1 / curvature

    alpha, bar, steps = start, shift * 0, tl.load(unsolved + k) * 2 * size
    while steps > 0:
        pull = residual + curvature * alpha
        free = (tl.maximum(pull - epsilon, 0) + tl.minimum(pull + epsilon, 0)) * give
        wanted = tl.minimum(tl.maximum(free, low), high)
        change = wanted - alpha
        gain = change * change * curvature
        # The low bits of a gain give way to its row, so that one maximum finds both.
        key = tl.max(gain.to(tl.int32, bitcast=True) & -BLOCK | BLOCK - 1 - i, 0)
        best, top = BLOCK - 1 - (key & BLOCK - 1), (key & -BLOCK).to(tl.float32, bitcast=True)
        row = tl.load(gram + best * size + i, real, 0) - tl.load(alongs + best * stride) * relief
        residual -= tl.sum(tl.where(i == best, change, 0), 0) * row
        alpha = tl.where(i == best, wanted, alpha)
        bar = tl.where(bar == 0, FALL * top, bar)
        steps = tl.where(top > bar, steps - 1, 0)
    tl.store(alphas + at, alpha, real)
    tl.store(scores + k * size + i, alpha - start, real)
    tl.store(shifts + k, shift - tl.sum((alpha - start) * relief, 0))


def descend(
    scores: Tensor, gram: Tensor, first: int, stride: int,
    targets: Tensor, low: Tensor, high: Tensor, along: Tensor, alpha: Tensor, residual: Tensor,
    theta: Tensor, shift: Tensor, unsolved: Tensor, epsilon: float,
) -> Tensor:  # fmt: skip
    """Step on rows `first::stride`, whose (G, K, b) scores v·x are overwritten.

    Updates `alpha` and `shift`, and notes the rows' residuals before any step in `residual`.

    Returns:
        (G, K, b) the change of α.
    """
    groups, problems, size = scores.shape
    with torch.cuda.device_of(scores):
        _descend[(groups * problems,)](
            scores, gram, targets, low, high, along, alpha, residual, theta, shift,
            unsolved.view(torch.uint8), epsilon, first, stride, alpha.shape[2], size, problems,
            FALL=FALL, BLOCK=triton.next_power_of_2(max(size, 1024)),
        )  # fmt: skip
    return scores
