"""The boxes that matching gives each exemplar to learn from."""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from detect.arpool.exemplars import Exemplars, best_matches
from detect.arpool.pooling import Pooler
from detect.devices import send
from detect.hashing import generator
from detect.records import Record, Table
from detect.training.examples import TrainingSet, Truth

MOST_TRUE_BOXES = 4
"""Of one image and class."""
NEGATIVE_IOU = 0.1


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
    """(E, N) int32: each exemplar's best proposals off all objects of its class, or -1."""


def best_outside(
    similarity: Tensor, proposals: Tensor, truth: Truth, labels: Tensor, count: int
) -> Tensor:
    """`Matches.outside`, from the (E, R) similarity of exemplars with these (E,) labels."""
    ious, _ = truth.overlap(proposals)
    free = ((ious < NEGATIVE_IOU) & ~truth.unsure(proposals, ious)).T[labels]
    best = best_matches(similarity.where(free, -1), count)
    return F.pad(best.where(free.gather(1, best), -1), (0, count - best.shape[1]), value=-1).int()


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


def match(
    index: int,
    data: TrainingSet,
    exemplars: Exemplars,
    matcher: Pooler,
    count: int,
    near_misses: int,
    true_boxes: bool,
) -> Matches:
    """Each exemplar's `count` best matches in one image, and any extra boxes on its objects."""
    scene, truth, random = (
        data.scenes[index],
        data.truth(index),
        generator(data.seed, "near", index),
    )
    similarity = exemplars.similarities(matcher([scene], -1), scene.regions())
    proposals, labels, samples = scene.regions().boxes, data.labels[index], {}
    ious, owners = truth.overlap(proposals)
    for label in sorted(set(labels.values())):
        best = best_matches(similarity[exemplars.of_class(label)], count)
        near = around_objects(ious[:, label], owners[:, label], len(best), near_misses, random)
        numbers = [number for number, own in labels.items() if own == label]
        true = data.boxes(index, numbers[: MOST_TRUE_BOXES * true_boxes])
        boxes = proposals[near], true.expand(len(best), -1, 4), proposals[best]
        samples[label] = Samples.of(torch.cat(boxes, 1), truth, label)
    return Matches(samples, best_outside(similarity, proposals, truth, exemplars.labels, count))
