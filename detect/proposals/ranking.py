"""Choose a short, varied list from the regions of all hierarchies.

With a hierarchy's regions numbered from the root (1) in reverse order of merging, a region costs

    log(number) - CONTRAST_WEIGHT * (mean contrast of its outline) + NOISE * N(0, 1)

Regions are taken by rising cost, and skipped if their box is nearly one already taken.
"""

import numpy as np
from numba import njit

from detect.proposals.grouping import Hierarchy

MIN_SIDE = 6
"""The shortest side of a chosen box, in working pixels."""
MAX_OVERLAP = 0.88
"""The highest IoU between two chosen boxes."""
CONTRAST_WEIGHT = 5.0
NOISE = 0.2


def rank(hierarchies: list[Hierarchy], limit: int, seed: int) -> np.ndarray:
    """Indices of at most `limit` regions, best first, into the hierarchies laid end to end."""
    boxes = np.concatenate([tree.boxes for tree in hierarchies])
    costs = np.concatenate([_costs(tree) for tree in hierarchies])
    costs += NOISE * np.random.default_rng(seed).standard_normal(len(costs))
    x1, y1, x2, y2 = boxes.T
    large = np.flatnonzero(np.minimum(x2 - x1, y2 - y1) >= MIN_SIDE)
    order = large[np.argsort(costs[large])]
    return order[_distinct(boxes[order], MAX_OVERLAP, limit)]


def _costs(tree: Hierarchy) -> np.ndarray:
    return np.log(np.arange(len(tree.areas), 0, -1)) - CONTRAST_WEIGHT * tree.contrasts


@njit(nogil=True, cache=True, fastmath=True)
def _distinct(boxes: np.ndarray, max_overlap: float, limit: int) -> np.ndarray:
    """Greedy suppression of ranked (R, 4) float32 boxes, which stops once `limit` are kept."""
    limit = min(limit, len(boxes))
    kept = np.empty(limit, np.int64)
    lefts, tops = np.empty(limit, np.float32), np.empty(limit, np.float32)
    rights, bottoms = np.empty(limit, np.float32), np.empty(limit, np.float32)
    # IoU > t exactly where intersection > t / (1 + t) * (sum of the areas).
    share, zero = np.float32(max_overlap / (1 + max_overlap)), np.float32(0)
    count = 0
    for index in range(len(boxes)):
        if count == limit:
            break
        x1, y1, x2, y2 = boxes[index]
        clashes = np.int32(0)
        for i in range(count):
            width = max(min(x2, rights[i]) - max(x1, lefts[i]), zero)
            height = min(y2, bottoms[i]) - max(y1, tops[i])
            areas = (x2 - x1) * (y2 - y1) + (rights[i] - lefts[i]) * (bottoms[i] - tops[i])
            clashes |= width * height > share * areas
        if not clashes:
            lefts[count], tops[count], rights[count], bottoms[count] = x1, y1, x2, y2
            kept[count] = index
            count += 1
    return kept[:count]
