"""The training images as a method sees them."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import torch
from torch import Tensor
from torchvision.ops import box_iou

from detect.boxes import mirror, share_inside
from detect.errors import InputError
from detect.features import Extractor
from detect.structures import Dataset, Sample
from detect.training.keys import fingerprint, generator, sample
from detect.training.scenes import Framing, Scene

FEWEST_OBJECTS = 3
NEAR_IOU = 0.45
HELD_OUT_SHARE, MOST_HELD_OUT = 0.15, 200


def _true_labels(image: Sample) -> list[int]:
    return image.labels[~image.difficult].tolist()


def trainable(dataset: Dataset) -> tuple[Dataset, list[str]]:
    """The dataset with only the classes that have enough objects, and a warning for each other."""
    counts = Counter(label for image in dataset for label in _true_labels(image))
    kept = [label for label in range(len(dataset.classes)) if counts[label] >= FEWEST_OBJECTS]
    if not kept:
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
        own = labels >= 0
        return replace(
            image,
            labels=labels[own],
            masks=tuple(compress(image.masks, own)),
            **{
                key: getattr(image, key)[own]
                for key in ("boxes", "difficult", "crowd", "keypoints")
            },
        )

    return replace(
        dataset,
        samples=[reduced(image) for image in dataset],
        classes=tuple(dataset.classes[label] for label in kept),
        category_ids=tuple(dataset.category_ids[label] for label in kept),
    ), warnings


def hold_out(dataset: Dataset, seed: int) -> list[int]:
    """Images to choose thresholds on. Each class keeps most of its objects outside them."""
    counts = Counter(label for image in dataset for label in _true_labels(image))
    spare = Counter({k: min(n // 3, n - FEWEST_OBJECTS) for k, n in counts.items()})
    wanted = min(MOST_HELD_OUT, math.ceil(HELD_OUT_SHARE * len(dataset)))
    chosen: list[int] = []
    for index in sample(len(dataset), len(dataset), generator(seed, "held out")).tolist():
        objects = Counter(_true_labels(dataset[index]))
        if len(chosen) < wanted and objects <= spare:
            chosen.append(index)
            spare -= objects
    return sorted(chosen)


@dataclass(frozen=True)
class Truth:
    """One class's objects in one framed image."""

    boxes: Tensor
    """(n, 4) the objects to learn from."""
    difficult: Tensor
    """(m, 4) objects that are neither positives nor background, crowds among them."""
    crowds: Tensor

    def overlap(self, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Each box's highest IoU with an object, and that object's index. 0 if there is none."""
        ious = torch.cat([box_iou(boxes, self.boxes), boxes.new_zeros(len(boxes), 1)], 1)
        best, index = ious.max(1)
        return best, index

    def unsure(self, boxes: Tensor) -> Tensor:
        """Whether each box may show a difficult object, rather than a plain one or none."""
        bar = self.overlap(boxes)[0].clamp(min=0.2)[:, None]
        in_crowd = (share_inside(boxes, self.crowds) > 0.5) & (bar < 0.5)
        return (box_iou(boxes, self.difficult) > bar).any(1) | in_crowd.any(1)

    def mirrored(self, width: int) -> Self:
        return type(self)(*(mirror(b, width) for b in (self.boxes, self.difficult, self.crowds)))


class TrainingSet:
    """Scenes and their labels, in framed pixels and on one device."""

    def __init__(
        self,
        dataset: Dataset,
        framing: Framing,
        extractors: list[Extractor],
        scene: Callable[[int], Scene],
        scenes_key: str,
        seed: int,
        device: torch.device,
    ) -> None:
        self.dataset, self.framing, self.extractors = dataset, framing, extractors
        self.scene, self.seed, self.device = scene, seed, device
        self.classes = dataset.classes
        self.held_out = hold_out(dataset, seed)
        self.key = fingerprint(dataset, scenes_key, seed)
        self.objects = [
            [
                (index, number)
                for index, image in enumerate(dataset)
                for number in ((image.labels == label) & ~image.difficult).nonzero()[:, 0].tolist()
            ]
            for label in range(len(self.classes))
        ]
        """For each class, the image and the number within it of each object to learn from."""

    def __len__(self) -> int:
        return len(self.dataset)

    def images_with(self, label: int) -> list[int]:
        return sorted({index for index, _ in self.objects[label]})

    def boxes(self, index: int) -> Tensor:
        image = self.dataset[index]
        return (image.boxes * self.framing.scale(image.size)).to(self.device)

    def truth(self, index: int, label: int) -> Truth:
        image, boxes = self.dataset[index], self.boxes(index)
        own = image.labels == label
        kinds = ~image.difficult, image.difficult, image.crowd
        return Truth(*(boxes[own & kind] for kind in kinds))

    def near_misses(self, index: int, label: int, most: int) -> tuple[Tensor, Tensor]:
        """For box regression: up to `most` proposals on each object, and their true boxes."""
        truth, boxes = self.truth(index, label), self.scene(index).regions().boxes
        ious, owners = truth.overlap(boxes)
        near = (ious >= NEAR_IOU).nonzero()[:, 0]
        near = near[sample(len(near), len(near), generator(self.seed, index, label))]
        own = owners[near, None] == torch.arange(len(truth.boxes), device=self.device)
        near = near[own.cumsum(0)[own] <= most]
        return torch.cat([truth.boxes, boxes[near]]), torch.cat(
            [truth.boxes, truth.boxes[owners[near]]]
        )

    def background_images(self, label: int) -> list[int]:
        """Shuffled images without the class, or all images if those are the fewer."""
        showing = set(self.images_with(label))
        order = sample(len(self), len(self), generator(self.seed, "background")).tolist()
        return [i for i in order if i not in showing] if 2 * len(showing) <= len(self) else order
