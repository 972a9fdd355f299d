"""The training images as a method sees them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from detect.boxes import iou, share_inside
from detect.data.folds import QUICK_FOLDS, Folds, assign_folds
from detect.data.splits import threshold_images
from detect.devices import constant, send
from detect.errors import InputError
from detect.hashing import fingerprint, generator, sample
from detect.proposals import Proposer
from detect.records import Record
from detect.structures import Dataset, Sample
from detect.training.passes import Scenes
from detect.training.tiles import tiles_of

FEWEST_OBJECTS = 3
NEAR_IOU = 0.45


def _true_labels(image: Sample) -> list[int]:
    return image.labels[~image.difficult].tolist()


def can_train(dataset: Dataset) -> bool:
    counts = Counter(label for image in dataset for label in _true_labels(image))
    return max(counts.values(), default=0) >= FEWEST_OBJECTS


def trainable(dataset: Dataset) -> tuple[Dataset, list[str]]:
    """The dataset with only the classes that have enough objects, and a warning for each other."""
    counts = Counter(label for image in dataset for label in _true_labels(image))
    kept = [label for label in range(len(dataset.classes)) if counts[label] >= FEWEST_OBJECTS]
    if not can_train(dataset):
        raise InputError(f"no class has the {FEWEST_OBJECTS} training objects that it needs")
    warnings = [
        f"class {name!r} is not trained: it has {counts[label]} training objects "
        f"and needs {FEWEST_OBJECTS}"
        for label, name in enumerate(dataset.classes)
        if label not in kept
    ]
    relabel = torch.full((len(dataset.classes),), -1)
    relabel[kept] = torch.arange(len(kept))

    def reduced(image: Sample) -> Sample:
        labels = relabel[image.labels]
        return replace(image, labels=labels).with_objects(labels >= 0)

    return replace(
        dataset,
        samples=[reduced(image) for image in dataset],
        classes=tuple(dataset.classes[label] for label in kept),
        category_ids=tuple(dataset.category_ids[label] for label in kept),
    ), warnings


def trainable_without(dataset: Dataset, images: Sequence[int]) -> Dataset | None:
    """`trainable` of all but some images, if those leave enough."""
    kept = sorted(set(range(len(dataset))) - set(images))
    rest = replace(dataset, samples=[dataset[index] for index in kept])
    return trainable(rest)[0] if can_train(rest) else None


@dataclass(frozen=True, eq=False)
class Truth(Record):
    """The n objects of one framed image, and which of them each of C classes has.

    The last is an empty box of no class, so that there is always one.
    """

    boxes: Tensor
    """(n, 4)"""
    positives: Tensor
    """(n, C) bool: the objects to learn from."""
    difficult: Tensor
    """(n, C) bool: objects that are neither positives nor background, crowds among them."""
    crowds: Tensor

    def of_class(self, label: int) -> "Truth":
        """The same objects, with one class for C."""
        kinds = self.positives, self.difficult, self.crowds
        return Truth(self.boxes, *(kind[:, label, None] for kind in kinds))

    def overlap(self, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """(R, C) each box's highest IoU with an object of each class, or 0, and that object."""
        best, index = iou(boxes, self.boxes)[..., None].where(self.positives, 0).max(1)
        return best, index

    def unsure(self, boxes: Tensor, ious: Tensor) -> Tensor:
        """(R, C) whether a box with these overlaps may show a difficult object instead."""
        bar = ious.clamp(min=0.2)
        difficult = iou(boxes, self.boxes)[..., None].where(self.difficult, 0).amax(1)
        in_crowd = share_inside(boxes, self.boxes)[..., None].where(self.crowds, 0).amax(1)
        return (difficult > bar) | (in_crowd > 0.5) & (bar < 0.5)


class TrainingSet:
    """Scenes and their labels, in framed pixels and on one device."""

    def __init__(
        self, dataset: Dataset, scenes: Scenes, folds: Folds = 1, photos: Dataset | None = None
    ) -> None:
        """`photos` are the whole images, if those of `dataset` are their tiles."""
        self.dataset, self.classes, self.scenes = dataset, dataset.classes, scenes
        self.framing, self.extractors = scenes.frontend.framing, scenes.frontend.extractors
        self.seed, self.device = scenes.run.seed, scenes.run.root_device
        self.photos, self.folds = photos or dataset, folds
        self.held_photos = threshold_images(self.photos, self.seed) if folds == 1 else []
        self.held_out = tiles_of(self.held_photos, self.photos, dataset)
        """The images that thresholds are chosen on, by models that have not seen them."""
        self.photo_folds = assign_folds(self.photos, QUICK_FOLDS, self.seed)
        self.image_folds = [tiles_of(fold, self.photos, dataset) for fold in self.photo_folds]
        self.left_out = {1: [self.held_out], "quick": self.image_folds}.get(folds, [])
        """For each model that a method fits for validation, the images that it must not see."""
        self.key = fingerprint(dataset, scenes, self.seed, self.held_out, self.image_folds)
        self.truth = cache(self._truth)
        self.objects: list[list[tuple[int, int]]] = [[] for _ in self.classes]
        """For each class, the image and the number within it of each object to learn from."""
        self.labels: list[dict[int, int]] = [{} for _ in dataset]
        """For each image, the class of each such object by its number."""
        for index, image in enumerate(dataset):
            for number in (~image.difficult).nonzero()[:, 0].tolist():
                label = self.labels[index][number] = int(image.labels[number])
                self.objects[label].append((index, number))

    def __len__(self) -> int:
        return len(self.dataset)

    def with_proposer(self, proposer: Proposer) -> "TrainingSet":
        frontend = replace(self.scenes.frontend, proposer=proposer).to(self.device)
        scenes = Scenes(self.scenes.run, frontend, self.dataset.samples)
        return TrainingSet(self.dataset, scenes, self.folds, self.photos)

    def labelled_objects(self) -> list[list[tuple[int, int]]]:
        """`objects`, without their copies in distant views."""
        return [[one for one in own if not self.dataset[one[0]].is_view] for own in self.objects]

    def images_with(self, label: int) -> list[int]:
        return sorted({index for index, _ in self.objects[label]})

    def _truth(self, index: int) -> Truth:
        image = self.dataset[index]
        own = image.labels[:, None] == torch.arange(len(self.classes))
        kinds = (own & kind[:, None] for kind in (~image.difficult, image.difficult, image.crowd))
        fields = [image.boxes, *kinds]
        if image.unlabelled:  # As a crowd that fills the image, so that no box is a negative.
            unknown = torch.tensor([name in image.unlabelled for name in self.classes])
            whole = torch.tensor([0.0, 0.0, image.size[1], image.size[0]])
            extra = whole, torch.zeros_like(unknown), unknown, unknown
            fields = [torch.cat([field, row[None]]) for field, row in zip(fields, extra)]
        fields[0] = fields[0] * self.framing.scale(image.size)
        return Truth(*(F.pad(field, (0, 0, 0, 1)) for field in fields)).to(self.device)

    def boxes(self, index: int, numbers: Sequence[int]) -> Tensor:
        """The boxes of some of an image's objects."""
        return self.truth(index).boxes[constant(tuple(numbers), self.device)]

    def near_misses(
        self, index: int, rows: int, label: int | None = None, least_iou: float = NEAR_IOU
    ) -> tuple[Tensor, Tensor]:
        """For box regression: the objects of one class or all, and proposals on them.

        A class gets about `rows` proposals over all images. Also returns each box's true box.
        """
        labels = {n: own for n, own in self.labels[index].items() if label in (None, own)}
        most = (max(1, rows // len(self.objects[own])) for own in labels.values())
        table = tuple(labels), tuple(labels.values()), tuple(most)
        numbers, classes, limits = constant(table, self.device)
        truth, boxes = self.truth(index), self.scenes[index].regions().boxes
        order = sample(len(boxes), len(boxes), generator(self.seed, index))
        boxes, true = boxes[send(order, self.device)], truth.boxes[numbers]
        ious, owners = (values.T[classes] for values in truth.overlap(boxes))
        near = (ious >= least_iou) & (owners == numbers[:, None])
        objects, proposals = (near & (near.cumsum(1) <= limits[:, None])).nonzero(as_tuple=True)
        return torch.cat([true, boxes[proposals]]), torch.cat([true, true[objects]])

    def background_images(self, label: int) -> list[int]:
        """Of the images labelled for a class, shuffled: those without it or, if few, all."""
        showing = set(self.images_with(label))
        order = sample(len(self), len(self), generator(self.seed, "background")).tolist()
        order = [i for i in order if self.classes[label] not in self.dataset[i].unlabelled]
        return [i for i in order if i not in showing] if 2 * len(showing) <= len(order) else order
