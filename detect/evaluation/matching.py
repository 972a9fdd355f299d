"""Which detections are right, by the rules of the PASCAL VOC devkit.

Each detection goes to the object of its class that it overlaps most, even one that is difficult or
taken. At IoU >= 0.5 it is ignored if the object is difficult, and correct if it is the best-scoring
to get there. Any other detection is false, unless half of it lies in a crowd of its class.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from detect.evaluation.tables import DetectionTable, ObjectTable, find_names, overlaps, split_by
from detect.structures import Dataset, Detections

MATCH_IOU = 0.5


@dataclass(frozen=True, eq=False)
class Matches:
    """The outcome for each of D detections and G objects. An index of -1 means none."""

    classes: tuple[str, ...]
    detections: DetectionTable
    objects: ObjectTable
    order: np.ndarray
    """(D,) the detections by falling score. Ties go to the earlier image, then the earlier row."""
    targets: np.ndarray
    """(D,) the object of its class that each detection overlaps most, crowds aside."""
    ious: np.ndarray
    """(D,) that overlap."""
    in_crowd: np.ndarray
    """(D,) bool"""
    correct: np.ndarray
    """(D,) bool"""
    false: np.ndarray
    """(D,) bool. A detection that is neither correct nor false is ignored."""
    covered_by: np.ndarray
    """(G,) the best-scoring detection of each object's class with IoU >= 0.5, correct or not."""

    def tested_classes(self) -> dict[int, str]:
        """The label and name of each class that has an object to find."""
        labels = np.unique(self.objects.labels[self.objects.counted])
        return {label: self.classes[label] for label in labels.tolist()}

    def positives(self, label: int) -> np.ndarray:
        """The objects of a class that count towards recall."""
        return self._positives[label]

    def by_score(self, label: int) -> np.ndarray:
        """A class's detections by falling score."""
        return self._by_score[label]

    def ranking(self, label: int) -> np.ndarray:
        """The same without the ignored ones."""
        rows = self.by_score(label)
        return rows[self.correct[rows] | self.false[rows]]

    @cached_property
    def _positives(self) -> list[np.ndarray]:
        rows = np.flatnonzero(self.objects.counted)
        return split_by(rows, self.objects.labels[rows], len(self.classes))

    @cached_property
    def _by_score(self) -> list[np.ndarray]:
        return split_by(self.order, self.detections.labels[self.order], len(self.classes))


def match(dataset: Dataset, detections: Sequence[Detections]) -> Matches:
    """Judge one `Detections` per sample. Classes are paired by name."""
    found, objects = DetectionTable.of(dataset, detections), ObjectTable.of(dataset)
    targets, ious = np.full(len(found), -1), np.zeros(len(found))
    in_crowd, covered_by = np.zeros(len(found), bool), np.full(len(objects), -1)
    for rows, columns, overlap in overlaps(found, objects):
        overlap *= found.labels[rows, None] == objects.labels[columns]
        crowd = objects.crowd[columns]
        in_crowd[rows] = (overlap[:, crowd] >= MATCH_IOU).any(1)
        overlap[:, crowd] = 0
        targets[rows], ious[rows] = columns.start + overlap.argmax(1), overlap.max(1)
        covers = overlap >= MATCH_IOU
        best = np.where(covers, found.scores[rows, None], -np.inf).argmax(0)
        covered_by[columns] = np.where(covers.any(0), rows.start + best, -1)
    targets[ious == 0] = -1

    order = np.argsort(-found.scores, kind="stable")
    hits = order[ious[order] >= MATCH_IOU]
    counted = objects.counted[targets[hits]]
    _, first = np.unique(targets[hits[counted]], return_index=True)
    correct = np.zeros(len(found), bool)
    correct[hits[counted][first]] = True
    false = ~correct & ~in_crowd
    false[hits[~counted]] = False
    return Matches(
        dataset.classes, found, objects, order, targets, ious, in_crowd, correct, false, covered_by
    )


def without_unlabelled(dataset: Dataset, detections: Sequence[Detections]) -> Sequence[Detections]:
    """The detections that can be judged: not those of a class that nobody looked for there."""
    if len(dataset) != len(detections) or not any(image.unlabelled for image in dataset):
        return detections

    def judged(found: Detections, unlabelled: Sequence[str]) -> Detections:
        known = torch.tensor([place < 0 for place in find_names(found.classes, unlabelled)])
        return found[known[found.labels.cpu()]] if len(found) else found

    return [judged(found, image.unlabelled) for image, found in zip(dataset, detections)]


def matching_recall(dataset: Dataset, candidates: Sequence[Detections]) -> dict[str, float]:
    """The percent of each class's objects that have IoU >= 0.5 with a candidate of that class."""
    matches = match(dataset, candidates)
    return {
        name: percent(matches.covered_by[matches.positives(label)] >= 0)
        for label, name in matches.tested_classes().items()
    }


def percent(values: np.ndarray) -> float:
    """100 times the mean, or 0 where there are no values."""
    return 100 * float(values.mean()) if values.size else 0.0
