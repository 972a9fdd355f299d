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
    """(E, n, 4) any extras, then the best matches. n is 0 if the image lacks the class."""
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
        cls, similarity: Tensor, proposals: Tensor, truth: Truth, count: int, extras: Tensor
    ) -> Self:
        """The best `count` matches by (E, R) similarity, after each exemplar's (E, m, 4) extras."""
        best = proposals[best_matches(similarity, count if len(truth.boxes) else 0)]
        boxes = torch.cat([extras, best], 1)
        flat = boxes.flatten(0, 1)
        ious, owners = (values.view(boxes.shape[:2]) for values in truth.overlap(flat))
        sure = ~truth.unsure(flat).view_as(ious)
        free = (truth.overlap(proposals)[0] < 0.1) & ~truth.unsure(proposals)
        return cls(
            boxes, ious, owners, sure, proposals[free][best_matches(similarity[:, free], count)]
        )


def around_objects(
    proposals: Tensor, truth: Truth, exemplars: int, count: int, random: torch.Generator
) -> Tensor:
    """(exemplars, up to count, 4) random proposals on objects, whatever their size or look.

    Each object has equal odds, and within one the odds are the square of the IoU.
    """
    ious, owners = truth.overlap(proposals)
    near = ious > 0.25
    odds, owners = ious[near].square().cpu(), owners[near].cpu()
    if not (count and len(odds)):
        return proposals.new_zeros(exemplars, 0, 4)
    odds /= owners.bincount(odds)[owners]
    picks = odds.expand(exemplars, -1).multinomial(min(count, len(odds)), generator=random)
    return proposals[near][picks]
