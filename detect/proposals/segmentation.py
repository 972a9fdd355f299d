"""Graph-based segmentation (Felzenszwalb and Huttenlocher, IJCV 2004).

Pixels are joined to their four neighbours. Edges are visited by rising colour distance, and one
joins two components if its weight is at most `Int(C) + k / |C|` for both, where `Int(C)` is the
heaviest edge that C has taken. A second pass joins components under the minimum size.
"""

import numpy as np
from numba import njit

STEPS = 8
"""Weights are rounded down to 1 / STEPS, so that a counting sort can order them."""


@njit(nogil=True, cache=True)
def segment(image: np.ndarray, k: float, min_area: int) -> np.ndarray:
    """Split an image into connected segments. A larger `k` gives larger ones.

    Args:
        image: (C, H, W) float32, on a scale of about 0 to 255.
        k: In units of colour distance times pixels.
        min_area: The fewest pixels in a segment, unless the image has fewer.

    Returns:
        (H, W) int32 segments, numbered from 0 in raster order of their first pixels.
    """
    edges = _sorted_edges(image)
    pixels = image[0].size
    parents = np.arange(pixels, dtype=np.uint32)
    areas = np.ones(pixels, np.uint32)
    thresholds = np.full(pixels, k * STEPS, np.float32)

    # Components only grow, so the second pass needs only the edges that touch a small one now.
    refused = np.empty((len(edges), 2), np.uint32)
    count = 0
    for edge in range(len(edges)):
        a, b = _find(parents, edges[edge, 0]), _find(parents, edges[edge, 1])
        if a == b:
            continue
        weight = edges[edge, 2]
        if weight <= min(thresholds[a], thresholds[b]):
            root = _join(parents, areas, a, b)
            thresholds[root] = weight + k * STEPS / areas[root]
        elif min(areas[a], areas[b]) < min_area:
            refused[count] = a, b
            count += 1

    for edge in range(count):
        a, b = _find(parents, refused[edge, 0]), _find(parents, refused[edge, 1])
        if a != b and min(areas[a], areas[b]) < min_area:
            _join(parents, areas, a, b)
    return _number_components(parents).reshape(image.shape[1:])


@njit(nogil=True, cache=True)
def _sorted_edges(image: np.ndarray) -> np.ndarray:
    """The pixel graph, by rising weight. Ties keep raster order, rightward before downward.

    Returns:
        (E, 3) uint32: two flat pixel indices, and their Euclidean distance in steps.
    """
    channels, height, width = image.shape
    squares = np.zeros((2, height, width), np.float32)  # rightward, downward
    for channel in range(channels):
        for y in range(height):
            row, below = image[channel, y], image[channel, min(y + 1, height - 1)]
            for x in range(width - 1):
                squares[0, y, x] += (row[x + 1] - row[x]) ** 2
            for x in range(width):
                squares[1, y, x] += (below[x] - row[x]) ** 2
    weights = (np.sqrt(squares) * np.float32(STEPS)).astype(np.uint32)

    starts = np.zeros(weights.max() + 2, np.uint32)
    for y in range(height):
        for x in range(width):
            starts[weights[0, y, x] + 1] += x + 1 < width
            starts[weights[1, y, x] + 1] += y + 1 < height
    starts = starts.cumsum()

    edges = np.empty((starts[-1], 3), np.uint32)
    for y in range(height):
        for x in range(width):
            for down in range(2):
                if y + 1 < height if down else x + 1 < width:
                    pixel, weight = y * width + x, weights[down, y, x]
                    edges[starts[weight]] = pixel, pixel + (width if down else 1), np.int64(weight)
                    starts[weight] += 1
    return edges


@njit(nogil=True, cache=True)
def _find(parents: np.ndarray, node: np.uint32) -> np.uint32:
    """The root of a node's component. Halves the path on the way."""
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@njit(nogil=True, cache=True)
def _join(parents: np.ndarray, areas: np.ndarray, a: np.uint32, b: np.uint32) -> np.uint32:
    """Hang the smaller of two roots under the larger, and return the larger."""
    if areas[a] < areas[b]:
        a, b = b, a
    parents[b] = a
    areas[a] += areas[b]
    return a


@njit(nogil=True, cache=True)
def _number_components(parents: np.ndarray) -> np.ndarray:
    labels = np.full(len(parents), -1, np.int32)
    count = 0
    for pixel in range(len(parents)):
        root = _find(parents, np.uint32(pixel))
        if labels[root] < 0:
            labels[root] = count
            count += 1
        labels[pixel] = labels[root]
    return labels
