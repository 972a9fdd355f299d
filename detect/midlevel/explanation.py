"""Which elements made a detection, and where they fired (Figure 6 of the paper)."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from detect.boxes import sides
from detect.features import FeatureMap
from detect.midlevel.detector import MidLevelDetector
from detect.midlevel.embedding import gather_windows, window_boxes
from detect.midlevel.pictures import support

STRONGEST = 20


@dataclass(frozen=True)
class Evidence:
    """`contributions.sum() + bias` is the detection's score."""

    contributions: Tensor
    """(K,) each element's pooled responses times their SVM weights, over all regions."""
    bias: float
    """What no element adds: the SVM's bias, and any adjustment that suppression made."""
    strongest: Tensor
    """(up to 20,) the elements that add the most, strongest first."""
    boxes: Tensor
    """(up to 20, 4) where each fired, in the region where it adds the most."""


def weigh(
    detector: MidLevelDetector, pyramid: list[FeatureMap], proposal: Tensor, label: int
) -> Evidence:
    """The evidence for one class in one (4,) proposal, in framed pixels."""
    pooler, size = detector.pooler, detector.pooler.embedding.size_cells
    terms, constant = pooler.terms(pyramid, proposal, detector.svms.weight[label], detector.floors)
    contributions = terms.sum(0)
    strongest = contributions.argsort(descending=True)[:STRONGEST]
    strongest = strongest[contributions[strongest] > 0]

    in_region = pooler.pooled_windows(pyramid, proposal)
    picks = in_region.any(0).nonzero()[:, 0]
    windows = pooler.embedding.of_windows(gather_windows(pyramid, size, picks))
    allowed = in_region[:, picks][terms.argmax(0)[strongest]]
    best = picks[(pooler.elements[strongest] @ windows.T).where(allowed, -2).argmax(1)]
    boxes = support(window_boxes(pyramid, size)[0][best], size)
    return Evidence(
        contributions.cpu(),
        float(detector.svms.bias[label] + constant),
        strongest.cpu(),
        boxes.cpu(),
    )


def reconstruct(
    evidence: Evidence, averages: Tensor, view: Tensor, size: tuple[int, int]
) -> Tensor:
    """(3, H, W) uint8 of the box `view`: the average images, weighted by their contributions."""
    ys, xs = ((torch.arange(n) + 0.5) / n for n in size)
    points = view[:2] + torch.stack(torch.meshgrid(xs, ys, indexing="xy"), 2) * sides(view)
    boxes = evidence.boxes[:, None, None]
    grid = 2 * (points - boxes[..., :2]) / sides(boxes) - 1
    pictures = averages.cpu()[evidence.strongest].float()
    colours = F.grid_sample(pictures, grid, padding_mode="border", align_corners=False)
    # Edges fade, and a small element counts for more per pixel than a large one.
    fade = (3 * (1 - grid.abs())).clamp(0, 1).prod(3)
    weights = evidence.contributions[evidence.strongest] / sides(evidence.boxes).prod(1)
    weights = (fade * weights[:, None, None])[:, None]
    blend = (colours * weights).sum(0) / weights.sum(0).clamp(min=1e-12)
    opacity = 1 - (1 - fade).prod(0)
    # Averages are flat, so their contrast is stretched for the eye.
    mean = (blend * opacity).sum() / (3 * opacity.sum()).clamp(min=1)
    return (128 + 2 * (blend - mean) * opacity).clamp(0, 255).byte()
