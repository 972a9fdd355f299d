"""Choosing the boxes that the SVMs and box regressors learn from."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torchvision.ops import nms

from detect.boxes import mirror
from detect.devices import send
from detect.linear import Linear
from detect.midlevel.classifier import Examples, Labelling, apply
from detect.midlevel.detector import Pooler
from detect.records import concatenate
from detect.training.examples import NEAR_IOU, TrainingSet
from detect.training.keys import generator, sample

RANDOM_NEGATIVES, RANDOM_NEGATIVE_IMAGES = 4000, 80
MOST_REGRESSION_ROWS = 3000
HARD_PER_IMAGE, HARD_NEGATIVES = 24, (15_000, 120_000)
"""The pool of hard negatives grows with the images, between these sizes."""
HARD_VALUES_ON_CPU = 2**29


@dataclass(frozen=True)
class Budget:
    """How many rows the SVMs get."""

    hard_per_image: int
    stride: int
    """They take every so-manyth of the first examples."""

    @classmethod
    def choose(cls, data: TrainingSet, features: int, memory: int) -> Self:
        """On a GPU with so many bytes, the rows take half: each value as stored and as scaled."""
        hard = min(max(HARD_PER_IMAGE * len(data), HARD_NEGATIVES[0]), HARD_NEGATIVES[1])
        if memory:
            room = memory // 6 // features
            first = RANDOM_NEGATIVES + sum(3 * len(own) + 600 for own in data.objects)
            hard = min(hard, max(room - first, room // 2))
            stride = math.ceil(first / (room - hard))
        else:
            hard, stride = min(hard, HARD_VALUES_ON_CPU // features), 1
        return cls(min(200, math.ceil(hard / len(data))), stride)


def _describe(data: TrainingSet, index: int, boxes: Tensor, pooled: Tensor) -> Examples:
    truth = data.truth(index)
    ious, owners = truth.overlap(boxes)
    ious = ious.masked_fill(truth.unsure(boxes, ious), torch.nan)
    held_out = torch.full((len(boxes),), index in data.held_out, device=data.device)
    return Examples(pooled, boxes, ious, truth.boxes[owners], held_out)


def first_examples(data: TrainingSet, index: int, pooler: Pooler) -> Examples:
    """True boxes, their mirrors, proposals near them, and in some images random proposals.

    Only a few images give random proposals, since those need the responses of the whole image.
    """
    scene, true_boxes = data.scene(index), data.boxes(index, list(data.labels[index]))
    plain, _ = data.near_misses(index, MOST_REGRESSION_ROWS)
    giving = sample(len(data), RANDOM_NEGATIVE_IMAGES, generator(data.seed, "random negatives"))
    if index in giving:
        proposals, count = scene.regions().boxes, min(200, RANDOM_NEGATIVES // len(giving))
        picks = sample(len(proposals), count, generator(data.seed, "random", index))
        plain = torch.cat([plain, proposals[send(picks, data.device)]])
    flipped = pooler.over(scene.mirrored().pyramid())(mirror(true_boxes, scene.size[1]))
    pooled = torch.cat([pooler.over(scene.pyramid())(plain), flipped])
    return _describe(data, index, torch.cat([plain, true_boxes]), pooled)


def hard_negatives(
    data: TrainingSet,
    index: int,
    pooler: Pooler,
    floors: Tensor,
    svms: Linear,
    labelling: Labelling,
    most: int,
) -> Examples:
    """The image's negatives that violate some class's margin most, without near duplicates."""
    scene = data.scene(index)
    boxes = scene.regions().boxes
    examples = _describe(data, index, boxes, pooler.over(scene.pyramid())(boxes))
    scores = apply(svms, examples.pooled, floors)
    hardness = scores.where(labelling.negative(examples.ious), -torch.inf).amax(1)
    hard = (hardness > -1).nonzero()[:, 0]
    return examples[hard[nms(boxes[hard], hardness[hard], 0.7)[:most]]]


def gather(per_image: Iterable[Examples], labelling: Labelling, stride: int = 1) -> Examples:
    """Every so-manyth example, without those that are near an object and not positives."""
    pieces, seen = [], 0
    for examples in per_image:
        near = (examples.ious >= max(NEAR_IOU, labelling.negative_iou)).any(1)
        useful = (labelling.positive(examples.ious).any(1) | ~near).nonzero()[:, 0]
        pieces.append(examples[useful[-seen % stride :: stride]])
        seen += len(useful)
    return concatenate(pieces)


def near_objects(per_image: Iterable[Examples], label: int, seed: int) -> Examples:
    """One class's rows for box regression."""
    near = concatenate([some[some.ious[:, label] >= NEAR_IOU] for some in per_image])
    return near[sample(len(near.boxes), 2 * MOST_REGRESSION_ROWS, generator(seed, label))]
