"""A k-means codebook, and locality-constrained linear coding (Wang et al., 2010)."""

import torch
from torch import Tensor

from detect.devices import chunk_size
from detect.features.mirrored_words import nearest_mirrored


def nearest_words(
    points: Tensor, words: Tensor, count: int, mirror: Tensor | None = None
) -> Tensor:
    """(n, count) indices of the (V, D) words nearest to each of (n, D) points, nearest first.

    With `mirror`, the words are in pairs as `kmeans` keeps them, and no vector is longer than 1.
    """
    if mirror is not None and points.is_cpu:
        return nearest_mirrored(points, words, count, mirror)
    # The nearest word has the highest x·w - |w|²/2.
    offsets, columns = words.square().sum(1) / -2, words.T.contiguous()
    nearest = points.new_empty(len(points), count, dtype=torch.int64)
    step = chunk_size(points.device, len(words), 2**21)
    for chunk, out in zip(points.split(step), nearest.split(step)):
        scores = torch.addmm(offsets, chunk, columns)
        out.copy_(scores.topk(count).indices)
    return nearest


def kmeans(points: Tensor, centres: Tensor, rounds: int, mirror: Tensor | None = None) -> Tensor:
    """Lloyd's algorithm from the given (V, D) centres. A centre with no points stays put.

    With `mirror`, a permutation of the D dimensions, each odd centre is kept the mirror image
    of the even one before it.
    """
    for _ in range(rounds):
        nearest = nearest_words(points, centres, 1, mirror)[:, 0]
        # In float64, so that the order in which a GPU adds does not show.
        sums = torch.zeros_like(centres).double().index_add_(0, nearest, points.double()).float()
        counts = nearest.bincount(minlength=len(centres))[:, None]
        if mirror is not None:
            twins = torch.arange(len(centres), device=points.device) ^ 1
            sums, counts = sums + sums[twins][:, mirror], counts + counts[twins]
        centres = torch.where(counts > 0, sums / counts, centres)
    return centres


def encode(
    points: Tensor, words: Tensor, neighbours: int, mirror: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Code each of (n, D) points by its nearest words.

    With Z the nearest words minus the point and G = Z Zᵀ, the weights c solve
    (G + 1e-4 trace(G) I) c = 1 and are scaled to sum to 1. They can be negative.

    Returns:
        The (n, neighbours) words and their weights.
    """
    nearest = nearest_words(points, words, neighbours, mirror)
    offsets = words[nearest].sub_(points[:, None])
    gram = offsets @ offsets.mT
    diagonal = gram.diagonal(dim1=1, dim2=2)
    diagonal += 1e-4 * diagonal.sum(1, keepdim=True) + 1e-9
    weights = torch.linalg.solve_ex(gram, torch.ones_like(diagonal)).result
    return nearest, weights / weights.sum(1, keepdim=True)
