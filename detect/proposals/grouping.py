"""Greedy grouping: the most similar adjacent regions merge until one remains.

The similarity of regions a and b is a weighted sum of five terms:

    colour, texture   sum_i min(h_a[i], h_b[i]), for L1-normalised histograms h
    size              -(|a| + |b|) / |image|
    fill              -(|box around a and b| - |a| - |b|) / |image|
    border            -(mean contrast along the border that a and b share)

The first four are the paper's (section 3.2), without their constants.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

COLOUR_BINS = 16
TEXTURE_BINS = 8
COLOUR_LENGTH = 3 * COLOUR_BINS
TEXTURE_LENGTH = 6 * TEXTURE_BINS

NONE = -1
GONE = -1e30
"""The similarity of a border that no longer exists."""


class Weights(NamedTuple):
    """The weight of each term of the similarity."""

    colour: float
    texture: float
    size: float
    fill: float
    border: float


class Graph(NamedTuple):
    """N regions and the E borders between them."""

    boxes: np.ndarray
    """(N, 4) float32"""
    areas: np.ndarray
    """(N,) float32"""
    histograms: np.ndarray
    """(N, COLOUR_LENGTH + TEXTURE_LENGTH) float32. Each of the two parts sums to 1."""
    sides: np.ndarray
    """(2E,) int32. Border e lies between regions `sides[2e]` and `sides[2e + 1]`."""
    borders: np.ndarray
    """(E, 2) float32 length of each border, and the sum of the contrast along it."""


class Hierarchy(NamedTuple):
    """The 2N - 1 regions of a merge tree: the N leaves, then one for each merge in turn."""

    boxes: np.ndarray
    """(2N - 1, 4) float32"""
    areas: np.ndarray
    """(2N - 1,) float32"""
    contrasts: np.ndarray
    """(2N - 1,) float32 mean contrast along each outline, without the image's frame."""
    spans: np.ndarray
    """(2N - 1, 2) int32 first leaf, and last leaf plus one, in depth-first order of the leaves."""


@njit(nogil=True, cache=True)
def describe(
    segments: np.ndarray, colour_bins: np.ndarray, texture_bins: np.ndarray, contrast: np.ndarray
) -> Graph:
    """Measure segments and their borders.

    Args:
        segments: (H, W) int32, numbered from 0.
        colour_bins: (3, H, W) uint8 histogram entries, below COLOUR_LENGTH.
        texture_bins: (6, H, W) uint8 histogram entries, below TEXTURE_LENGTH.
        contrast: (H, W) float32 strength of the image's edges.
    """
    height, width = segments.shape
    count = segments.max() + 1
    boxes = np.empty((count, 4), np.float32)
    boxes[:, :2], boxes[:, 2:] = np.inf, 0
    areas = np.zeros(count, np.float32)
    histograms = np.zeros((count, COLOUR_LENGTH + TEXTURE_LENGTH), np.float32)
    for y in range(height):
        for x in range(width):
            region = segments[y, x]
            _extend(boxes, region, x, y, x + 1, y + 1)
            areas[region] += 1
            for channel in range(3):
                histograms[region, colour_bins[channel, y, x]] += 1
            for channel in range(6):
                histograms[region, COLOUR_LENGTH + texture_bins[channel, y, x]] += 1
    for region in range(count):
        histograms[region, :COLOUR_LENGTH] /= 3 * areas[region]
        histograms[region, COLOUR_LENGTH:] /= 6 * areas[region]
    sides, borders = _find_borders(segments, contrast, count)
    return Graph(boxes, areas, histograms, sides, borders)


@njit(nogil=True, cache=True)
def _find_borders(
    segments: np.ndarray, contrast: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """`Graph.sides` and `Graph.borders`. Connected segments form a planar graph, so E < 3N."""
    height, width = segments.shape
    sides = np.empty(6 * count, np.int32)
    borders = np.zeros((3 * count, 2), np.float32)
    # Each region lists its borders with lower-numbered ones, which keeps the lists short.
    heads, links = np.full(count, NONE, np.int32), np.empty(3 * count, np.int32)
    found = 0
    for y in range(height):
        for x in range(width):
            for v, u in ((y, min(x + 1, width - 1)), (min(y + 1, height - 1), x)):
                a, b = min(segments[y, x], segments[v, u]), max(segments[y, x], segments[v, u])
                if a == b:
                    continue
                border = heads[b]
                while border != NONE and sides[2 * border] != a:
                    border = links[border]
                if border == NONE:
                    border = found
                    sides[2 * border], sides[2 * border + 1] = a, b
                    links[border], heads[b] = heads[b], border
                    found += 1
                borders[border, 0] += 1
                borders[border, 1] += max(contrast[y, x], contrast[v, u])
    return sides[: 2 * found], borders[:found]


@njit(nogil=True, cache=True)
def group_each(leaves: Graph, weights: np.ndarray) -> list[Hierarchy]:
    """A hierarchy for each row of (T, 5) `Weights`, without a return to Python between them."""
    return [group(leaves, Weights(w[0], w[1], w[2], w[3], w[4])) for w in weights]


@njit(nogil=True, cache=True, error_model="numpy")
def group(leaves: Graph, weights: Weights) -> Hierarchy:
    """Merge a connected graph into one region. `leaves` is left unchanged."""
    count, image_area = len(leaves.areas), leaves.areas.sum()
    total = 2 * count - 1
    boxes = _with_rows(leaves.boxes, total)
    areas = _with_rows(leaves.areas, total)
    histograms = _with_rows(leaves.histograms, total)
    sides, borders = leaves.sides.copy(), leaves.borders.copy()
    outlines = np.zeros((total, 2), np.float32)  # the sum of each region's rows of `borders`
    children = np.empty((count - 1, 2), np.int32)

    # Each region has a linked list of its sides. Across the border from side s is side s ^ 1.
    heads, links = np.full(total, NONE, np.int32), np.empty(len(sides), np.int32)
    for side, region in enumerate(sides):
        links[side], heads[region] = heads[region], side
        outlines[region, 0] += borders[side // 2, 0]
        outlines[region, 1] += borders[side // 2, 1]

    def similarity(border: int) -> float:
        a, b = sides[2 * border], sides[2 * border + 1]
        joint_area = areas[a] + areas[b]
        width = max(boxes[a, 2], boxes[b, 2]) - min(boxes[a, 0], boxes[b, 0])
        height = max(boxes[a, 3], boxes[b, 3]) - min(boxes[a, 1], boxes[b, 1])
        return (
            weights.colour * _intersection(histograms, a, b, 0, COLOUR_LENGTH)
            + weights.texture * _intersection(histograms, a, b, COLOUR_LENGTH, TEXTURE_LENGTH)
            - weights.size * joint_area / image_area
            - weights.fill * (width * height - joint_area) / image_area
            - weights.border * borders[border, 1] / borders[border, 0]
        )

    queue = np.full(2 * len(borders), GONE, np.float32)
    for border in range(len(borders)):
        _set_priority(queue, border, similarity(border))

    # The last region to meet each neighbour, and the border at which it did.
    met_by, met_at = np.full(total, NONE, np.int32), np.empty(total, np.int32)
    for merged in range(count, total):
        best = _highest(queue)
        _set_priority(queue, best, GONE)
        borders[best, 0] = 0  # A length of zero marks a border as gone.
        a, b = sides[2 * best], sides[2 * best + 1]
        children[merged - count] = a, b
        areas[merged] = areas[a] + areas[b]
        for i in range(4):
            boxes[merged, i] = boxes[a, i]
        _extend(boxes, merged, boxes[b, 0], boxes[b, 1], boxes[b, 2], boxes[b, 3])
        share = areas[b] / areas[merged]  # Histograms merge by their area-weighted mean.
        for i in range(histograms.shape[1]):
            histograms[merged, i] = histograms[a, i] + share * (histograms[b, i] - histograms[a, i])

        # Take over both lists of sides. Two borders with the same neighbour become one.
        for child in (a, b):
            following = heads[child]
            while following != NONE:
                side, following = following, links[following]
                border, neighbour = side // 2, sides[side ^ 1]
                if borders[border, 0] == 0:
                    continue
                outlines[merged, 0] += borders[border, 0]
                outlines[merged, 1] += borders[border, 1]
                if met_by[neighbour] == merged:
                    borders[met_at[neighbour], 0] += borders[border, 0]
                    borders[met_at[neighbour], 1] += borders[border, 1]
                    borders[border, 0] = 0
                    _set_priority(queue, border, GONE)
                else:
                    met_by[neighbour], met_at[neighbour] = merged, border
                    sides[side] = merged
                    links[side], heads[merged] = heads[merged], side

        side = heads[merged]
        while side != NONE:
            _set_priority(queue, side // 2, similarity(side // 2))
            side = links[side]

    spans = _leaf_spans(children)
    contrasts = outlines[:, 1] / np.maximum(outlines[:, 0], np.float32(1))
    return Hierarchy(boxes, areas, contrasts, spans)


@njit(nogil=True, cache=True)
def _leaf_spans(children: np.ndarray) -> np.ndarray:
    """`Hierarchy.spans`, from the (N - 1, 2) regions that each merge joined."""
    count = len(children) + 1
    lengths = np.ones(2 * count - 1, np.int32)
    for merge, (a, b) in enumerate(children):
        lengths[count + merge] = lengths[a] + lengths[b]
    firsts = np.zeros_like(lengths)
    for merge in range(count - 2, -1, -1):
        a, b = children[merge]
        firsts[a] = firsts[count + merge]
        firsts[b] = firsts[a] + lengths[a]
    return np.stack((firsts, firsts + lengths), axis=1)


@njit(nogil=True, cache=True)
def _with_rows(array: np.ndarray, rows: int) -> np.ndarray:
    """A copy, lengthened with rows that are not initialised."""
    longer = np.empty((rows, *array.shape[1:]), array.dtype)
    source, target = array.ravel(), longer.ravel()
    for i in range(len(source)):
        target[i] = source[i]
    return longer


@njit(nogil=True, cache=True)
def _extend(boxes: np.ndarray, row: int, x1: float, y1: float, x2: float, y2: float) -> None:
    """Grow one of the boxes to hold another."""
    boxes[row, 0], boxes[row, 1] = min(boxes[row, 0], x1), min(boxes[row, 1], y1)
    boxes[row, 2], boxes[row, 3] = max(boxes[row, 2], x2), max(boxes[row, 3], y2)


@njit(nogil=True, cache=True, fastmath=True)
def _intersection(histograms: np.ndarray, a: int, b: int, start: int, length: int) -> np.float32:
    total = np.float32(0)
    for i in range(np.uint64(start), np.uint64(start + length)):
        total += min(histograms[a, i], histograms[b, i])
    return total


@njit(nogil=True, cache=True)
def _set_priority(queue: np.ndarray, item: int, priority: float) -> None:
    """Update a tournament tree: items fill its second half, and node n holds max(2n, 2n + 1)."""
    node = len(queue) // 2 + item
    queue[node] = priority
    while node > 1:
        winner = max(queue[node], queue[node ^ 1])
        node //= 2
        if queue[node] == winner:
            break
        queue[node] = winner


@njit(nogil=True, cache=True)
def _highest(queue: np.ndarray) -> int:
    """The item of a tournament tree that has the highest priority."""
    node, items = 1, len(queue) // 2
    while node < items:
        node = 2 * node + (queue[2 * node + 1] > queue[2 * node])
    return node - items
