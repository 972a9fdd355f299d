"""Coarse region matching (equation 1 of the paper)."""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from detect.arpool.pooling import Pooler, pool
from detect.devices import product, send
from detect.features.layouts import WHOLE
from detect.records import Record, Table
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
    alike = product(pool(pooler, regions.boxes, WHOLE), appearance.T).T.clamp(min=0)
    return alike * size_ratio(areas[:, None], regions.areas)


def best_matches(similarity: Tensor, count: int) -> Tensor:
    """(E, count) each exemplar's most similar regions, or all of them if there are fewer."""
    return similarity.topk(min(count, similarity.shape[1])).indices


@dataclass(frozen=True, eq=False)
class Samples(Table):
    """The n training boxes that an image with a class gives each of that class's E exemplars."""

    boxes: Tensor
    """(n, E, 4) any extras, then the best matches."""
    ious: Tensor
    """(n, E) with the best object."""
    owners: Tensor
    """(n, E) that object."""
    sure: Tensor
    """(n, E) false where a box may show a difficult object."""

    @classmethod
    def of(cls, boxes: Tensor, truth: Truth, label: int) -> Self:
        """Judge (E, n, 4) boxes."""
        flat, own = boxes.flatten(0, 1), truth.of_class(label)
        ious, owners = own.overlap(flat)
        judged = (v.view(boxes.shape[:2]).T for v in (ious, owners, ~own.unsure(flat, ious)))
        return cls(boxes.transpose(0, 1), *judged)


@dataclass(frozen=True, eq=False)
class Matches(Record):
    """What one image gives the exemplars to learn from."""

    samples: dict[int, Samples]
    """For each class that it shows."""
    outside: Tensor
    """(E, N) int16: each exemplar's best proposals off all objects of its class, or -1."""


def best_outside(similarity: Tensor, free: Tensor, count: int) -> Tensor:
    """`Matches.outside`, from the (E, R) similarity and whether proposals are off the objects."""
    best = best_matches(similarity.where(free, -1), count)
    return F.pad(best.where(free.gather(1, best), -1), (0, count - best.shape[1]), value=-1).short()


def around_objects(
    ious: Tensor, owners: Tensor, exemplars: int, count: int, random: torch.Generator
) -> Tensor:
    """(exemplars, up to count) random proposals on objects, whatever their size or look.

    Each object has equal odds, and within one the odds are the square of the (R,) IoU.
    """
    if not count or not len(near := (ious > 0.25).nonzero()[:, 0]):
        return owners.new_zeros(exemplars, 0)
    odds, owners = ious[near].square().cpu(), owners[near].cpu()
    odds /= owners.bincount(odds)[owners]
    picks = odds.expand(exemplars, -1).multinomial(min(count, len(odds)), generator=random)
    return near[send(picks, near.device)]
