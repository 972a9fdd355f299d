"""Coarse region matching (equation 1 of the paper)."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from detect.arpool.pooling import Pooler, pool
from detect.features.layouts import WHOLE
from detect.records import Table
from detect.structures import Regions
from detect.training.examples import Truth

MOST_TRUE_BOXES = 4
"""So many of an image's true boxes join each exemplar's matches in training."""


def size_ratio(areas: Tensor, others: Tensor) -> Tensor:
    return torch.minimum(areas, others) / torch.maximum(areas, others)


def similarities(pooler: Pooler, regions: Regions, appearance: Tensor, areas: Tensor) -> Tensor:
    """(E, R) S = ⟨z_e, z_r⟩ · min(|M_e|, |R|) / max(|M_e|, |R|).

    Args:
        appearance: (E, C) each exemplar's feature z_e. Both z are pooled over the whole box.
        areas: (E,) pixels in each exemplar's mask M_e.
    """
    alike = (pool(pooler, regions.boxes, WHOLE) @ appearance.T).T.clamp(min=0)
    return alike * size_ratio(areas[:, None], regions.areas)


def best_matches(similarity: Tensor, count: int) -> Tensor:
    """(E, count) each exemplar's most similar regions, or all of them if there are fewer."""
    return similarity.topk(min(count, similarity.shape[1])).indices


@dataclass(frozen=True, eq=False)
class Matches(Table):
    """The training boxes that one image gives the E exemplars of one class."""

    boxes: Tensor
    """(E, n, 4) true boxes, then the best matches. n is 0 if the image lacks the class."""
    ious: Tensor
    """(E, n) with the best object."""
    owners: Tensor
    """(E, n) that object."""
    sure: Tensor
    """(E, n) false where a box may show a difficult object."""
    outside: Tensor
    """(E, N, 4) the best matches that lie off all objects of the class."""

    @classmethod
    def find(
        cls, similarity: Tensor, proposals: Tensor, truth: Truth, count: int, add_truth: bool
    ) -> Self:
        true_boxes = truth.boxes[: MOST_TRUE_BOXES * add_truth]
        boxes = torch.cat([proposals, true_boxes])
        (ious, owners), sure = truth.overlap(boxes), ~truth.unsure(boxes)
        given = torch.arange(len(proposals), len(boxes), device=boxes.device)
        best = best_matches(similarity, count if len(truth.boxes) else 0)
        best = torch.cat([given.expand(len(best), -1), best], 1)
        free = (sure & (ious < 0.1))[: len(proposals)]
        outside = proposals[free][best_matches(similarity[:, free], count)]
        return cls(boxes[best], ious[best], owners[best], sure[best], outside)
