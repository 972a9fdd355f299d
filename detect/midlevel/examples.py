"""Choosing the boxes that the SVMs and box regressors learn from."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torchvision.ops import nms

from detect.boxes import mirror
from detect.linear import Linear
from detect.midlevel.classifier import Examples, Labelling, apply
from detect.midlevel.detector import Pooler
from detect.records import concatenate
from detect.training.examples import NEAR_IOU, TrainingSet
from detect.training.keys import generator, sample

RANDOM_NEGATIVES, RANDOM_NEGATIVE_IMAGES = 4000, 80
MOST_HARD_NEGATIVES, MOST_HARD_VALUES = 15_000, 2**29
"""The pool of hard negatives is capped, in rows and in rows times features."""
MOST_REGRESSION_ROWS = 3000


def _describe(data: TrainingSet, index: int, boxes: Tensor, pooled: Tensor) -> Examples:
    ious, truths = [], []
    for label in range(len(data.classes)):
        truth = data.truth(index, label)
        iou, owner = truth.overlap(boxes)
        ious.append(iou.masked_fill(truth.unsure(boxes), torch.nan))
        truths.append(torch.cat([truth.boxes, boxes.new_zeros(1, 4)])[owner])
    held_out = torch.full((len(boxes),), index in data.held_out, device=data.device)
    return Examples(pooled, boxes, torch.stack(ious, 1), torch.stack(truths, 1), held_out)


def first_examples(data: TrainingSet, index: int, pooler: Pooler) -> Examples:
    """True boxes, their mirrors, proposals near them, and in some images random proposals.

    Only a few images give random proposals, since those need the responses of the whole image.
    """
    scene, image = data.scene(index), data.dataset[index]
    true_boxes = data.boxes(index)[~image.difficult]
    boxes = [true_boxes[:0]] + [
        data.near_misses(index, label, max(1, MOST_REGRESSION_ROWS // len(data.objects[label])))[0]
        for label in image.labels[~image.difficult].unique().tolist()
    ]
    giving = sample(len(data), RANDOM_NEGATIVE_IMAGES, generator(data.seed, "random negatives"))
    if index in giving:
        proposals = scene.regions().boxes
        count = min(200, RANDOM_NEGATIVES // len(giving))
        boxes.append(proposals[sample(len(proposals), count, generator(data.seed, index))])
    plain = torch.cat(boxes)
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
) -> Examples:
    """The image's negatives that violate some class's margin most, without near duplicates."""
    scene = data.scene(index)
    boxes = scene.regions().boxes
    examples = _describe(data, index, boxes, pooler.over(scene.pyramid())(boxes))
    scores = apply(svms, examples.pooled, floors)
    hardness = scores.where(labelling.negative(examples.ious), -torch.inf).amax(1)
    hard = (hardness > -1).nonzero()[:, 0]
    room = min(MOST_HARD_NEGATIVES, MOST_HARD_VALUES // len(floors))
    return examples[hard[nms(boxes[hard], hardness[hard], 0.7)[: min(200, -(-room // len(data)))]]]


def gather(per_image: Iterable[Examples], labelling: Labelling) -> Examples:
    """The SVMs' rows: all but the proposals that are near an object without being positives."""

    def useful(examples: Examples) -> Examples:
        near = (examples.ious >= max(NEAR_IOU, labelling.negative_iou)).any(1)
        return examples[labelling.positive(examples.ious).any(1) | ~near]

    return concatenate([useful(examples) for examples in per_image])


def near_objects(per_image: Iterable[Examples], label: int, seed: int) -> Examples:
    """One class's rows for box regression."""
    near = concatenate([some[some.ious[:, label] >= NEAR_IOU] for some in per_image])
    return near[sample(len(near.boxes), 2 * MOST_REGRESSION_ROWS, generator(seed, label))]
