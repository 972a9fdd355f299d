"""COCO's box AP, equal to that of pycocotools' `COCOeval`.

That class visits every pair of an image and a class in Python, which takes hours on a large set.
Here only the detections and objects that overlap are visited.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from pycocotools.cocoeval import Params

from detect.evaluation.curves import Curve
from detect.evaluation.matching import Matches, percent
from detect.evaluation.tables import overlaps

_COCO = Params(iouType="bbox")
MOST_DETECTIONS = _COCO.maxDets[-1]
"""Per image and class."""


@dataclass(frozen=True, eq=False)
class CocoMatches:
    """The outcome for each of D detections at each of COCO's T IoU thresholds."""

    matches: Matches
    correct: np.ndarray
    """(T, D) bool"""
    ignored: np.ndarray
    """(T, D) bool: matched to a crowd or a difficult object."""

    @classmethod
    def of(cls, matches: Matches) -> Self:
        """By falling score, each detection takes the free object that it overlaps most.

        It takes a crowd or a difficult object only if there is no other. A crowd stays free.
        """
        found, objects, ious = _pairs(matches)
        counted, crowd = matches.objects.counted, matches.objects.crowd.tolist()
        scores = matches.detections.scores
        order = np.lexsort((-objects, -ious, ~counted[objects], found, -scores[found]))
        correct, ignored = np.zeros((2, len(_COCO.iouThrs), len(scores)), bool)
        for level, threshold in enumerate(_COCO.iouThrs):
            pairs = order[ious[order] >= threshold]
            taken: dict[int, int] = {}
            free = [True] * len(crowd)
            for detection, target in zip(found[pairs].tolist(), objects[pairs].tolist()):
                if free[target] and detection not in taken:
                    taken[detection], free[target] = target, crowd[target]
            rows, is_counted = np.fromiter(taken, int), counted[np.fromiter(taken.values(), int)]
            correct[level, rows], ignored[level, rows] = is_counted, ~is_counted
        return cls(matches, correct, ignored)

    def ap(self, label: int, capped: bool = True) -> tuple[float, float]:
        """A class's AP over IoU 0.5 to 0.95, and at 0.5 alone, in percent."""
        found, rows = self.matches.detections, self.matches.by_score(label)
        if capped:
            rows = rows[_earlier_repeats(found.images[rows]) < MOST_DETECTIONS]
        objects, precisions = len(self.matches.positives(label)), []
        for correct, ignored in zip(self.correct[:, rows], self.ignored[:, rows]):
            curve = Curve(found.scores[rows[~ignored]], correct[~ignored], objects)
            precisions.append(curve.precision_at(_COCO.recThrs))
        return percent(np.array(precisions)), percent(precisions[0])


def crowded_images(matches: Matches) -> np.ndarray:
    """The images with more objects of one class than COCO's AP takes detections."""
    objects, classes = matches.objects, len(matches.classes)
    keys = (objects.images * classes + objects.labels)[objects.counted]
    keys, counts = np.unique(keys, return_counts=True)
    return np.unique(keys[counts > MOST_DETECTIONS] // classes)


def _pairs(matches: Matches) -> tuple[np.ndarray, ...]:
    """Each detection and object of one class that overlap enough to match, and their IoU."""
    found, objects = matches.detections, matches.objects
    pairs = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
    for rows, columns, overlap in overlaps(found, objects):
        same_class = found.labels[rows, None] == objects.labels[columns]
        row, column = (same_class & (overlap >= _COCO.iouThrs[0])).nonzero()
        pairs.append((rows.start + row, columns.start + column, overlap[row, column]))
    return tuple(map(np.concatenate, zip(*pairs)))


def _earlier_repeats(values: np.ndarray) -> np.ndarray:
    """How often each value has occurred before."""
    order = np.argsort(values, kind="stable")
    repeats = np.empty_like(order)
    repeats[order] = np.arange(len(values)) - values[order].searchsorted(values[order])
    return repeats
