"""Learning what masks and keypoints on a backbone need, from a sample of the training objects."""

import torch
import torch.nn.functional as F
from pycocotools import mask as rle
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from detect.boxes import enlarge, place, to_fractions
from detect.devices import send
from detect.hashing import generator
from detect.linear import Linear
from detect.model.dense import CellWhitening, DenseTransfer
from detect.model.keypoints import KeypointMatcher
from detect.model.masks import Segmenter
from detect.structures import Sample
from detect.threads import on_threads
from detect.training.examples import TrainingSet
from detect.training.labelled import by_image

OBJECTS_PER_CLASS = 100
POINTS_PER_IMAGE, POINTS_PER_OBJECT = 60, 40
MASK_WEIGHT = 4.0
"""Of a point in a box that has a labelled mask."""


def _features_at(data: TrainingSet, index: int, points: Tensor) -> Tensor:
    """(n, C) bilinear samples at (n, 2) points, in the pixels of the original image."""
    level = data.scenes[index].pyramid()[0]
    framed = points * data.framing.scale(data.dataset[index].size)[:2]
    grid = 2 * to_fractions(framed, torch.tensor(level.extent)) - 1
    values, grid = level.values.permute(2, 0, 1)[None].float(), send(grid, data.device)[None, None]
    return F.grid_sample(values, grid, padding_mode="border", align_corners=False)[0, :, 0].T


def heat_targets(image: Sample, points: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """(n, C) whether each point is on each class, by masks or else boxes, and (n,) weights."""
    low, high = image.boxes.chunk(2, 1)
    on_object = ((points[:, None] >= low) & (points[:, None] < high)).all(2)
    weights, (x, y) = torch.ones(len(points)), points.long().T
    for number, mask in enumerate(image.masks):
        if mask is not None and on_object[:, number].any():
            weights[on_object[:, number]] = MASK_WEIGHT
            on_object[:, number] &= torch.from_numpy(rle.decode(mask))[y, x].bool()
    return (on_object.float() @ F.one_hot(image.labels, classes).float()).clamp(max=1), weights


def _heat_samples(data: TrainingSet) -> list[Tensor]:
    """The features, targets and weights of points on and around objects, and of some anywhere."""

    def of_image(task: tuple[int, list[int]]) -> tuple[Tensor, Tensor, Tensor]:
        (index, numbers), image = task, data.dataset[task[0]]
        random, size = generator(data.seed, "heat", index), torch.tensor(image.size[::-1])
        fractions = torch.rand(len(numbers), POINTS_PER_OBJECT, 2, generator=random)
        near = place(fractions, enlarge(image.boxes[numbers], 1.3)[:, None]).flatten(0, 1)
        points = torch.cat([near, torch.rand(POINTS_PER_IMAGE, 2, generator=random) * size])
        points = points[((points >= 0) & (points < size)).all(1)]
        features = _features_at(data, index, points).half()
        return features, *heat_targets(image, points, len(data.classes))

    # A class that has enough labelled masks learns from those objects alone.
    masked = [[(i, n) for i, n in own if data.dataset[i].masks[n]] for own in data.objects]
    objects = [few if len(few) >= 50 else own for few, own in zip(masked, data.labelled_objects())]
    tasks = list(by_image(objects, OBJECTS_PER_CLASS, data.seed).items())
    return [torch.cat(column).to(data.device) for column in zip(*on_threads(of_image, tasks))]


def _fit_keypoints(data: TrainingSet, whitening: CellWhitening) -> KeypointMatcher | None:
    objects = [
        [(index, n) for index, n in own if data.dataset[index].keypoints[n, :, 2].any()]
        for own in data.objects
    ]
    rows: dict[int, list[Tensor]] = {label: [] for label, own in enumerate(objects) if own}
    for index, numbers in by_image(objects, OBJECTS_PER_CLASS, data.seed).items():
        image = data.dataset[index]
        points, visible = image.keypoints[numbers].split([2, 1], 2)
        features = whitening(_features_at(data, index, points.flatten(0, 1))).cpu()
        places = to_fractions(points, image.boxes[numbers, None])
        described = torch.cat([features.unflatten(0, points.shape[:2]), places, visible], 2)
        for label, row in zip(image.labels[numbers].tolist(), described):
            rows[label].append(row)
    if not rows:
        return None
    table = pad_sequence([torch.stack(own) for own in rows.values()]).permute(1, 2, 0, 3)
    features, places, visible = table[..., :-3], table[..., -3:-1], table[..., -1]
    return KeypointMatcher(list(rows), features.half(), places.clone(), visible > 0)


def fit_dense_transfer(data: TrainingSet) -> DenseTransfer:
    cells, targets, weights = _heat_samples(data)
    whitening = CellWhitening.fit(cells)
    rows = F.pad(whitening(cells), (0, 1), value=1)
    weighted = rows.T * (weights / weights.sum())
    ridge = 1e-3 * torch.eye(rows.shape[1], device=data.device)
    heat = torch.linalg.solve(weighted @ rows + ridge, weighted @ targets).T
    segmenter = Segmenter(Linear(heat[:, :-1].contiguous(), heat[:, -1].contiguous()))
    return DenseTransfer(whitening, segmenter, _fit_keypoints(data, whitening))
