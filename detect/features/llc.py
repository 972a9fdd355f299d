"""A k-means codebook, and locality-constrained linear coding (Wang et al., 2010)."""

import numba
import numpy as np
import torch
from torch import Tensor

from detect.devices import chunk_size


@numba.njit(nogil=True, cache=True, fastmath=True)
def _top_columns(scores: np.ndarray, top: np.ndarray) -> None:
    """Fill `top` with the columns of each row's highest scores, best first."""
    count = top.shape[1]
    best = np.empty(count, np.float32)
    for row in range(len(scores)):
        line = scores[row]
        best[:] = -1e30
        for start in range(0, len(line), 64):
            # Few blocks hold a new best, and counting them vectorises where a branch does not.
            block, bar, above = line[start : start + 64], best[-1], np.int32(0)
            for offset in range(len(block)):
                above |= np.int32(block[offset] > bar)
            for offset in range(len(block) if above else 0):
                if block[offset] > best[-1]:
                    place = count - 1
                    while place > 0 and block[offset] > best[place - 1]:
                        best[place], top[row, place] = best[place - 1], top[row, place - 1]
                        place -= 1
                    best[place], top[row, place] = block[offset], start + offset


def nearest_words(points: Tensor, words: Tensor, count: int) -> Tensor:
    """(n, count) indices of the (V, D) words nearest to each of (n, D) points, nearest first."""
    # The nearest word has the highest x·w - |w|²/2.
    offsets, columns = words.square().sum(1) / -2, words.T.contiguous()
    nearest = points.new_empty(len(points), count, dtype=torch.int64)
    step = chunk_size(points.device, len(words), 2**21)
    for chunk, out in zip(points.split(step), nearest.split(step)):
        scores = torch.addmm(offsets, chunk, columns)
        if points.is_cpu:
            _top_columns(scores.numpy(), out.numpy())
        else:
            out.copy_(scores.topk(count).indices)
    return nearest


def kmeans(points: Tensor, centres: Tensor, rounds: int, mirror: Tensor | None = None) -> Tensor:
    """Lloyd's algorithm from the given (V, D) centres. A centre with no points stays put.

    With `mirror`, a permutation of the D dimensions, each odd centre is kept the mirror image
    of the even one before it.
    """
    for _ in range(rounds):
        nearest = nearest_words(points, centres, 1)[:, 0]
        # In float64, so that the order in which a GPU adds does not show.
        sums = torch.zeros_like(centres).double().index_add_(0, nearest, points.double()).float()
        counts = nearest.bincount(minlength=len(centres))[:, None]
        if mirror is not None:
            twins = torch.arange(len(centres), device=points.device) ^ 1
            sums, counts = sums + sums[twins][:, mirror], counts + counts[twins]
        centres = torch.where(counts > 0, sums / counts, centres)
    return centres


def encode(points: Tensor, words: Tensor, neighbours: int) -> tuple[Tensor, Tensor]:
    """Code each of (n, D) points by its nearest words.

    With Z the nearest words minus the point and G = Z Zᵀ, the weights c solve
    (G + 1e-4 trace(G) I) c = 1 and are scaled to sum to 1. They can be negative.

    Returns:
        The (n, neighbours) words and their weights.
    """
    nearest = nearest_words(points, words, neighbours)
    offsets = words[nearest].sub_(points[:, None])
    gram = offsets @ offsets.mT
    diagonal = gram.diagonal(dim1=1, dim2=2)
    diagonal += 1e-4 * diagonal.sum(1, keepdim=True) + 1e-9
    weights = torch.linalg.solve_ex(gram, torch.ones_like(diagonal)).result
    return nearest, weights / weights.sum(1, keepdim=True)
