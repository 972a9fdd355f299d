"""Selective search from end to end: segment, group, rank, and keep the trees for masks."""

import math
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from detect.errors import InputError, check_count
from detect.proposals.appearance import SPACES, measure
from detect.proposals.grouping import Hierarchy, Weights, describe, group_each
from detect.proposals.proposer import Proposer
from detect.proposals.ranking import rank
from detect.proposals.segmentation import segment
from detect.scenes import USUAL_PIXELS, Scene
from detect.structures import Regions

SEGMENTATIONS = {"lab": (60.0, 10), "hsv": (40.0, 16), "rgb": (20.0, 10), "chroma": (25.0, 12)}
"""The `k` and the minimum area, in working pixels, with which each colour space is segmented."""

SIMILARITIES = (
    Weights(colour=1.0, texture=1.0, size=2.0, fill=1.0, border=1.0),
    Weights(colour=1.0, texture=0.0, size=10.0, fill=10.0, border=1.0),
    Weights(colour=1.0, texture=2.0, size=2.0, fill=6.0, border=0.3),
    Weights(colour=0.3, texture=0.5, size=4.0, fill=2.0, border=2.0),
    Weights(colour=2.0, texture=0.5, size=1.0, fill=3.0, border=0.3),
    Weights(colour=0.2, texture=0.0, size=3.0, fill=6.0, border=1.0),
)
"""Each one grows a hierarchy from each segmentation."""


class SelectiveSearch(Proposer, kind="selective_search"):
    limit: int | str = "auto"
    seed: int = 0

    def __post_init__(self) -> None:
        check_count("proposals.limit", self.limit, auto=True)

    def adapt(self, pixels: int) -> Self:
        """2,000 proposals for an image of the usual size, and more for a larger one."""
        usual = round(2000 * max(1.0, math.sqrt(pixels / USUAL_PIXELS)))
        return replace(self, limit=usual) if self.limit == "auto" else self

    def forward(self, scene: Scene) -> Regions:
        return selective_search(scene.pixels(), int(self.limit), self.seed)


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

    colours, colour_bins, texture_bins, contrast = measure(image.cpu())
    segmentations, hierarchies, weights = [], [], np.array(SIMILARITIES)
    for name, (k, min_area) in SEGMENTATIONS.items():
        space = SPACES.index(name)
        segments = segment(colours[space], k, min_area)
        leaves = describe(segments, colour_bins[space], texture_bins, contrast)
        segmentations.append(segments)
        hierarchies += group_each(leaves, weights)
    chosen = rank(hierarchies, limit, seed)
    return _collect((image.shape[1], image.shape[2]), np.stack(segmentations), hierarchies, chosen)


def _collect(
    size: tuple[int, int], segments: np.ndarray, hierarchies: list[Hierarchy], chosen: np.ndarray
) -> Regions:
    """The chosen regions, scaled from the working size of `segments` to the image's `size`."""
    boxes = np.concatenate([tree.boxes for tree in hierarchies])[chosen]
    areas = np.concatenate([tree.areas for tree in hierarchies])[chosen]
    spans = np.concatenate([tree.spans for tree in hierarchies])[chosen]
    owners = np.arange(len(hierarchies)).repeat([len(tree.spans) for tree in hierarchies])[chosen]
    leaf_order = np.zeros((len(hierarchies), segments.max() + 1), np.int32)
    for row, tree in zip(leaf_order, hierarchies):
        leaves = (len(tree.spans) + 1) // 2
        row[:leaves] = tree.spans[:leaves, 0]

    scale_y, scale_x = np.divide(size, segments.shape[1:])

    def indices(values: np.ndarray) -> Tensor:
        return torch.from_numpy(values.astype("i2" if leaf_order.shape[1] < 2**15 else "i4"))

    return Regions(
        size=size,
        boxes=torch.from_numpy((boxes * [scale_x, scale_y, scale_x, scale_y]).astype(np.float32)),
        areas=torch.from_numpy((areas * scale_x * scale_y).astype(np.float32)),
        segments=indices(segments),
        segmentation=indices(np.arange(len(segments)).repeat(len(SIMILARITIES))),
        leaf_order=indices(leaf_order),
        spans=indices(np.column_stack((owners, spans))),
    )
