"""A dataset's objects and detections as flat NumPy tables, in image order."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from pycocotools import mask as rle
from torch import Tensor

from detect.data.text import some
from detect.errors import InputError
from detect.structures import Dataset, Detections


@dataclass(frozen=True, eq=False)
class Table:
    """N boxes from all images."""

    images: np.ndarray
    """(N,) positions in the dataset, ascending."""
    rows: np.ndarray
    """(N,) positions in each image's own `Sample` or `Detections`."""
    boxes: np.ndarray
    """(N, 4) float64"""
    labels: np.ndarray
    """(N,) positions in the dataset's classes."""

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def areas(self) -> np.ndarray:
        return to_xywh(self.boxes)[:, 2:].prod(1)


@dataclass(frozen=True, eq=False)
class ObjectTable(Table):
    crowd: np.ndarray
    counted: np.ndarray
    """(N,) bool: neither difficult nor a crowd."""

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        crowd = _join((sample.crowd for sample in dataset), torch.bool)
        return cls(
            *_positions([len(sample.labels) for sample in dataset]),
            boxes=_join((sample.boxes for sample in dataset), torch.float64, 4),
            labels=_join((sample.labels for sample in dataset), torch.int64),
            crowd=crowd,
            counted=~(crowd | _join((sample.difficult for sample in dataset), torch.bool)),
        )


@dataclass(frozen=True, eq=False)
class DetectionTable(Table):
    scores: np.ndarray
    dropped: Counter[str]
    """How many detections each class that the dataset lacks had."""

    @classmethod
    def of(cls, dataset: Dataset, detections: Sequence[Detections]) -> Self:
        """Relabel by class name, and drop detections of classes that the dataset lacks."""
        if len(detections) != len(dataset):
            raise InputError(f"Got detections for {len(detections)} images, not {len(dataset)}")
        images, rows = _positions([len(found) for found in detections])
        own_labels = _join((found.labels for found in detections), torch.int64)
        names, starts = class_names(detections)
        relabel = np.array(shared_labels(names, dataset.classes) if detections else [], int)
        labels = relabel[starts[images] + own_labels]
        boxes = _join((found.boxes for found in detections), torch.float64, 4)
        scores = _join((found.scores for found in detections), torch.float64)
        broken = ~(np.isfinite(scores) & np.isfinite(boxes).all(1))
        if broken.any():
            image = dataset[images[broken][0]].id
            raise InputError(f"A detection in image {image} has a box or score that is not finite")
        known = labels >= 0
        dropped = Counter(names[i] for i in (starts[images] + own_labels)[~known].tolist())
        return cls(images[known], rows[known], boxes[known], labels[known], scores[known], dropped)


def class_names(detections: Sequence[Detections]) -> tuple[list[str], np.ndarray]:
    """All distinct class lists end to end, and where each image's own list starts."""
    names: list[str] = []
    starts: dict[tuple[str, ...], int] = {}
    by_identity: dict[int, int] = {}  # Images share a list, which is slow to hash for each.
    for found in detections:
        if id(found.classes) not in by_identity:
            if found.classes not in starts:
                starts[found.classes] = len(names)
                names += found.classes
            by_identity[id(found.classes)] = starts[found.classes]
    return names, np.array([by_identity[id(found.classes)] for found in detections], int)


def split_by(values: np.ndarray, keys: np.ndarray, count: int) -> list[np.ndarray]:
    """The values of each key below `count`, in their order."""
    order = np.argsort(keys, kind="stable")
    return np.split(values[order], keys[order].searchsorted(np.arange(1, count)))


def find_names(names: Iterable[str], known: Sequence[str]) -> list[int]:
    """Each name's position, in its own letter case or else in any; -1 if it is absent."""
    exact = {name: position for position, name in enumerate(known)}
    folded = {name.casefold(): position for name, position in reversed(exact.items())}
    return [exact.get(name, folded.get(name.casefold(), -1)) for name in names]


def shared_labels(names: Sequence[str], classes: Sequence[str]) -> list[int]:
    """Each detected name's label among a dataset's classes, or -1. One at least must be there."""
    labels = find_names(names, classes)
    if max(labels, default=-1) < 0:
        raise InputError(
            f"The detected classes ({some(names, 20)}) and the dataset's "
            f"({some(classes, 20)}) have no name in common"
        )
    return labels


def overlaps(
    detections: DetectionTable, objects: ObjectTable
) -> Iterator[tuple[slice, slice, np.ndarray]]:
    """For each image that has both: its rows of the two tables, and their (D, G) IoU.

    As in COCO, the overlap with a crowd is the share of the detection that lies inside it.
    """
    shared = np.intersect1d(detections.images, objects.images)
    found, truth = to_xywh(detections.boxes), to_xywh(objects.boxes)
    crowd = objects.crowd.astype(np.uint8)
    for rows, columns in zip(_spans(detections, shared), _spans(objects, shared)):
        yield rows, columns, rle.iou(found[rows], truth[columns], crowd[columns])


def to_xywh(boxes: np.ndarray) -> np.ndarray:
    """(N, 4) corners as COCO's x, y, width and height."""
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])


def _spans(table: Table, images: np.ndarray) -> Iterator[slice]:
    return map(slice, table.images.searchsorted(images), table.images.searchsorted(images + 1))


def _positions(lengths: list[int]) -> tuple[np.ndarray, np.ndarray]:
    images = np.repeat(np.arange(len(lengths)), lengths)
    return images, np.arange(len(images)) - images.searchsorted(images)


def _join(tensors: Iterable[Tensor], dtype: torch.dtype, *row_shape: int) -> np.ndarray:
    none = torch.empty(0, *row_shape, dtype=dtype)
    return torch.cat([none, *(tensor.detach().cpu() for tensor in tensors)]).to(dtype).numpy()
