"""Linear models on pooled responses: one SVM and one box regressor per class (section 3.3)."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

import torch

from detect.devices import has_triton, profile
from detect.hashing import generator, sample
from detect.linear import Linear, fit_svm
from detect.linear.boxes import fit_deltas
from detect.midlevel.examples import MOST_REGRESSION_ROWS, Examples, Labelling
from detect.midlevel.pooling import Pooler
from detect.midlevel.scaling import Scaling
from detect.records import concatenate
from detect.training.examples import TrainingSet
from detect.training.stages import Stage

SCALING_IMAGES, SCALING_ROWS = 1000, 4000


def fit_scaling(
    data: TrainingSet,
    first: Stage[Examples],
    pooler: Pooler,
    labelling: Labelling,
    threshold: float | None,
) -> Scaling:
    random = generator(data.seed)
    images = sample(len(data), SCALING_IMAGES, random).tolist()
    pooled = torch.cat([labelling.useful(first[index]).pooled for index in images])
    return pooler.scaling(pooled[sample(len(pooled), SCALING_ROWS, random)], threshold)


def _gather(stages: list[Stage[Examples]], labelling: Labelling) -> Examples:
    """The useful first examples and all later ones, without a second copy of their features.

    They stay on the host if a GPU lacks room for them.
    """

    def pieces() -> Iterable[Examples]:
        return chain(map(labelling.useful, stages[0]), *stages[1:])

    def without_features(some: Examples) -> Examples:
        """A copy, since any view of a cache entry would keep all of it in memory."""
        rows = torch.arange(len(some.boxes), device=some.boxes.device)
        return replace(some, pooled=some.pooled[:, :0])[rows]

    like, labels = stages[0][0].pooled, concatenate(map(without_features, pieces()))
    shape = len(labels.boxes), like.shape[1]
    # The GPU's solver takes each value as it is stored, and as float16.
    fits = 3 * shape[0] * shape[1] <= 0.7 * profile(like.device).memory and has_triton(like.device)
    pooled, start = like.new_empty(shape, device=like.device if fits else "cpu"), 0
    for some in pieces():
        pooled[start : (start := start + len(some.pooled))] = some.pooled
    return replace(labels.to(pooled.device), pooled=pooled)


def fit_svms(
    labels: list[int],
    stages: list[Stage[Examples]],
    scaling: Scaling,
    labelling: Labelling,
    C: float,
    positive_weight: float,
    left_out: list[list[int]],
) -> list[Linear]:
    """Each label's SVMs, in one solve: a row for each list of images to leave out."""
    examples, rows_each = _gather(stages, labelling), len(left_out)
    scaling = scaling.to(examples.pooled.device)
    ious = examples.ious[:, labels].repeat_interleave(rows_each, 1)
    positive = labelling.positive(ious)
    costs = C * (positive_weight * positive + labelling.negative(ious))
    for row, images in enumerate(left_out):
        costs[torch.isin(examples.images, examples.images.new_tensor(images)), row::rows_each] = 0
    svms = scaling.fold(fit_svm(scaling(examples.pooled), positive * 2.0 - 1, costs))
    return list(map(Linear, svms.weight.split(rows_each), svms.bias.split(rows_each)))


def fit_regressor(
    label: int,
    data: TrainingSet,
    first: Stage[Examples],
    scaling: Scaling,
    least_iou: float,
    penalty: float,
    left_out: list[list[int]],
) -> list[Linear]:
    """A class's box regressor without each list of images."""
    per_image = (first[index] for index in data.images_with(label))
    near = concatenate(some[some.ious[:, label] >= least_iou] for some in per_image)
    near = near[sample(len(near.boxes), 2 * MOST_REGRESSION_ROWS, generator(data.seed, label))]
    rows = scaling(near.pooled).to_dense()
    boxes, truths = near.boxes, near.truths[:, label]
    seen = (~torch.isin(near.images, near.images.new_tensor(images)) for images in left_out)
    return [scaling.fold(fit_deltas(rows[own], boxes[own], truths[own], penalty)) for own in seen]
