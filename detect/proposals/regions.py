"""Selective search from end to end: segment, group, rank, and keep the trees for masks."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from detect.errors import InputError, check_count
from detect.proposals.appearance import measure
from detect.proposals.grouping import Hierarchy, Weights, describe, group
from detect.proposals.ranking import rank
from detect.proposals.segmentation import segment, sorted_edges
from detect.structures import Regions


class Strategy(NamedTuple):
    """One initial segmentation, and a similarity for each hierarchy that grows from it."""

    colour_space: str
    k: float
    min_area: int
    similarities: tuple[Weights, ...]


SIMILARITIES = (Weights(1, 1, 1, 1, 0), Weights(0, 1, 1, 1, 0.5), Weights(0.5, 0, 2, 1, 1))
STRATEGIES = (
    Strategy("lab", 30, 20, SIMILARITIES),
    Strategy("lab", 80, 40, SIMILARITIES),
    Strategy("hsv", 40, 20, SIMILARITIES),
    Strategy("hsv", 100, 40, SIMILARITIES),
)


def selective_search(image: Tensor, limit: int = 2000, seed: int = 0) -> Regions:
    """Propose regions that may be objects. The kernels release the GIL, so threads scale.

    Args:
        image: (3, H, W) uint8 RGB.
        limit: The most regions to return. A smaller limit gives a prefix of a larger one.
        seed: For the random part of the ranking.

    Returns:
        Distinct regions on the CPU, best first, in the pixels of `image`. There may be none.
    """
    if image.ndim != 3 or len(image) != 3 or image.dtype != torch.uint8 or not image.numel():
        raise InputError(f"image must be (3, H, W) uint8; got {tuple(image.shape)} {image.dtype}")
    check_count("limit", limit)
    check_count("seed", seed, least=0)

    colours, bins, contrast = measure(image.cpu())
    edges = {space: sorted_edges(values) for space, values in colours.items()}
    segmentations, hierarchies = [], []
    for space, k, min_area, similarities in STRATEGIES:
        segments = segment(edges[space], contrast.shape, float(k), min_area)
        leaves = describe(segments, bins[space], contrast)
        segmentations.append(segments)
        hierarchies += [group(leaves, Weights(*map(float, weights))) for weights in similarities]
    chosen = rank(hierarchies, limit, seed)
    return _collect((image.shape[1], image.shape[2]), np.stack(segmentations), hierarchies, chosen)


def _collect(
    size: tuple[int, int], segments: np.ndarray, hierarchies: list[Hierarchy], chosen: np.ndarray
) -> Regions:
    """The chosen regions, scaled from the working size of `segments` to the image's `size`."""
    boxes = np.concatenate([tree.boxes for tree in hierarchies])[chosen]
    areas = np.concatenate([tree.areas for tree in hierarchies])[chosen]
    spans = np.concatenate([np.insert(tree.spans, 0, t, 1) for t, tree in enumerate(hierarchies)])
    leaf_order = np.zeros((len(hierarchies), segments.max() + 1), np.int32)
    for row, tree in zip(leaf_order, hierarchies):
        row[: len(tree.leaf_order)] = tree.leaf_order

    sources = [s for s, strategy in enumerate(STRATEGIES) for _ in strategy.similarities]
    scale_y, scale_x = np.divide(size, segments.shape[1:])
    index_type = torch.int16 if leaf_order.shape[1] < 2**15 else torch.int32
    return Regions(
        size=size,
        boxes=torch.tensor(boxes * [scale_x, scale_y, scale_x, scale_y], dtype=torch.float32),
        areas=torch.tensor(areas * scale_x * scale_y, dtype=torch.float32),
        segments=torch.tensor(segments, dtype=index_type),
        segmentation=torch.tensor(sources, dtype=index_type),
        leaf_order=torch.tensor(leaf_order, dtype=index_type),
        spans=torch.tensor(spans[chosen], dtype=index_type),
    )
