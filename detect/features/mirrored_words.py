"""The nearest words of a codebook of mirrored pairs, on a CPU.

Fold each vector into the sums and the differences of the dimensions that mirroring swaps. With S
the product of two vectors' sums and A that of their differences, x·w is (S + A) / 2 for a word and
(S − A) / 2 for its mirror, so one product serves both. It runs in 16-bit integers, which AVX2
multiplies twice as fast as floats. Words whose distances agree to about 1e-4 may swap.
"""

from typing import Any

import numba
import numpy as np
import torch
import torch.nn.functional as F
from numba.cpython.unsafe import numbers
from torch import Tensor

from detect.lanes import LANES, above, add_pair_products, load, minus, plus, splat, store

SCALE = 2**14
"""Vectors of up to unit length then fit 16 bits, and their products 32."""
LOWEST = -(2**30)
TILE = 48
"""Points that stay in the fastest cache while the words pass by. A multiple of three."""

kernel = numba.njit(nogil=True, cache=True)
trailing_zeros: Any = numbers.trailing_zeros


@kernel
def _insert(best: np.ndarray, top: np.ndarray, score: int, word: int) -> None:
    """Put a word in its place in a point's ranking, unless it is too far."""
    place = len(best) - 1
    if score > best[place]:
        while place > 0 and score > best[place - 1]:
            best[place], top[place] = best[place - 1], top[place - 1]
            place -= 1
        best[place], top[place] = score, word


@kernel
def _search(points: np.ndarray, panels: np.ndarray, offsets: np.ndarray, top: np.ndarray) -> None:
    """Fill (n, count) `top`. Each int32 of the inputs holds two folded dimensions.

    Args:
        points: (n, D), where n is a multiple of `TILE`.
        panels: (P, D, 16) the even words, 16 at a time.
        offsets: (P, 16) their −|w|².
    """
    best, spare = np.empty((TILE, top.shape[1]), np.int32), np.empty((6, LANES), np.int32)
    half, zero = np.uint64(points.shape[1] // 2), splat(np.int32(0))
    for first in range(0, len(points), TILE):
        best[:] = LOWEST
        for panel in range(len(panels)):
            words = panels[panel]
            for row in range(0, TILE, 3):  # Three points fill the registers.
                x, y, z = points[first + row], points[first + row + 1], points[first + row + 2]
                sx = sy = sz = load(offsets, panel)
                ax = ay = az = zero
                for d in range(half):
                    w = load(words, d)
                    sx = add_pair_products(sx, w, splat(x[d]))
                    sy = add_pair_products(sy, w, splat(y[d]))
                    sz = add_pair_products(sz, w, splat(z[d]))
                    w = load(words, half + d)
                    ax = add_pair_products(ax, w, splat(x[half + d]))
                    ay = add_pair_products(ay, w, splat(y[half + d]))
                    az = add_pair_products(az, w, splat(z[half + d]))
                store(spare, 0, plus(sx, ax))
                store(spare, 1, minus(sx, ax))
                store(spare, 2, plus(sy, ay))
                store(spare, 3, minus(sy, ay))
                store(spare, 4, plus(sz, az))
                store(spare, 5, minus(sz, az))
                for slot in range(6):
                    own = row + slot // 2
                    lanes = above(load(spare, slot), splat(best[own, -1]))
                    while lanes:
                        lane, lanes = trailing_zeros(lanes), lanes & (lanes - 1)
                        word = 2 * (panel * LANES + lane) + slot % 2
                        _insert(best[own], top[first + own], spare[slot, lane], word)


def _folded(vectors: Tensor, mirror: Tensor, multiple: int) -> Tensor:
    """Sums and then differences, as pairs of int16, padded to a multiple of so many rows."""
    (own,) = (torch.arange(len(mirror)) < mirror).nonzero(as_tuple=True)
    left, right = torch.eye(len(mirror))[:, own], torch.eye(len(mirror))[:, mirror[own]]
    folded = (vectors @ (SCALE * torch.cat([left + right, left - right], 1))).round_().short()
    return F.pad(folded, (0, 0, 0, -len(vectors) % multiple)).view(torch.int32)


def nearest_mirrored(points: Tensor, words: Tensor, count: int, mirror: Tensor) -> Tensor:
    """`nearest_words`, where word 2i + 1 is word 2i under the permutation `mirror`.

    No vector may be longer than 1, and `mirror` must move every dimension.
    """
    even = words[::2]
    panels = _folded(even, mirror, LANES).unflatten(0, (-1, LANES)).mT.contiguous()
    offsets = (-(SCALE**2) * even.square().sum(1)).int()
    offsets = F.pad(offsets, (0, -len(even) % LANES), value=LOWEST)
    folded = _folded(points, mirror, TILE)
    top = torch.zeros(len(folded), count, dtype=torch.int64)
    _search(folded.numpy(), panels.numpy(), offsets.numpy(), top.numpy())
    return top[: len(points)]
