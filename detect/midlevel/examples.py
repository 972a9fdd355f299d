"""Choosing the boxes that the SVMs and box regressors learn from."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torchvision.ops import nms

from detect.boxes import mirror
from detect.devices import send
from detect.hashing import generator, sample
from detect.linear import Linear
from detect.midlevel.pooling import Pooler
from detect.midlevel.scoring import apply
from detect.records import Table
from detect.training.examples import NEAR_IOU, TrainingSet

RANDOM_NEGATIVES, RANDOM_NEGATIVE_IMAGES = 4000, 80
MOST_REGRESSION_ROWS = 3000
HARD_PER_IMAGE, HARD_NEGATIVES = 24, (15_000, 120_000)
"""The pool of hard negatives grows with the images, between these sizes."""


@dataclass(frozen=True, eq=False)
class Examples(Table):
    """n boxes with their features and their relation to C classes."""

    pooled: Tensor
    """(n, D)"""
    boxes: Tensor
    ious: Tensor
    """(n, C) with the best object of each class. NaN where the box may show a difficult one."""
    truths: Tensor
    """(n, C, 4) that object's box."""
    images: Tensor
    """(n,) the training image of each."""


@dataclass(frozen=True)
class Labelling:
    """Which boxes are positives and negatives of a class."""

    positive_iou: float
    negative_iou: float

    def positive(self, ious: Tensor) -> Tensor:
        return ious >= self.positive_iou - 1e-4

    def negative(self, ious: Tensor) -> Tensor:
        return ious < self.negative_iou

    def useful(self, examples: Examples) -> Examples:
        """Without the boxes that only box regression needs: near an object, but not positives."""
        near = (examples.ious >= max(NEAR_IOU, self.negative_iou)).any(1)
        return examples[self.positive(examples.ious).any(1) | ~near]


def _describe(data: TrainingSet, index: int, boxes: Tensor, pooled: Tensor) -> Examples:
    truth = data.truth(index)
    ious, owners = truth.overlap(boxes)
    ious = ious.masked_fill(truth.unsure(boxes, ious), torch.nan)
    images = torch.full((len(boxes),), index, device=data.device)
    return Examples(pooled, boxes, ious, truth.boxes[owners], images)


def first_examples(index: int, data: TrainingSet, pooler: Pooler, near_iou: float) -> Examples:
    """True boxes, their mirrors, proposals near them, and in some images random proposals.

    Only a few images give random proposals, since those need the responses of the whole image.
    """
    scene, true_boxes = data.scenes[index], data.boxes(index, list(data.labels[index]))
    plain, _ = data.near_misses(index, MOST_REGRESSION_ROWS, least_iou=near_iou)
    giving = sample(len(data), RANDOM_NEGATIVE_IMAGES, generator(data.seed, "random negatives"))
    if index in giving:
        proposals, count = scene.regions().boxes, min(200, RANDOM_NEGATIVES // len(giving))
        picks = sample(len(proposals), count, generator(data.seed, "random", index))
        plain = torch.cat([plain, proposals[send(picks, data.device)]])
    flipped = pooler(scene.mirrored().pyramid())(mirror(true_boxes, scene.size[1]))
    pooled = torch.cat([pooler(scene.pyramid())(plain), flipped])
    return _describe(data, index, torch.cat([plain, true_boxes]), pooled)


def hard_negatives(
    index: int,
    data: TrainingSet,
    pooler: Pooler,
    cutoffs: Tensor | None,
    svms: Linear,
    labelling: Labelling,
) -> Examples:
    """The image's negatives that violate some class's margin most, without near duplicates."""
    pool = min(max(HARD_PER_IMAGE * len(data), HARD_NEGATIVES[0]), HARD_NEGATIVES[1])
    scene, most = data.scenes[index], min(200, math.ceil(pool / len(data)))
    boxes = scene.regions().boxes
    examples = _describe(data, index, boxes, pooler(scene.pyramid())(boxes))
    scores = apply(svms, examples.pooled, cutoffs)
    hardness = scores.where(labelling.negative(examples.ious), -torch.inf).amax(1)
    hard = (hardness > -1).nonzero()[:, 0]
    return examples[hard[nms(boxes[hard], hardness[hard], 0.7)[:most]]]
