"""Precision against recall, and what follows from it: VOC's two APs and the best score cut."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from detect.evaluation.matching import Matches, match, percent
from detect.structures import Dataset, Detections


@dataclass(frozen=True, eq=False)
class Curve:
    """One class's D detections by falling score, and the number of objects to find."""

    scores: np.ndarray
    correct: np.ndarray
    """(D,) bool"""
    objects: int
    weight: float = 1.0
    """How many correct detections each one counts as, in the precision."""

    @property
    def recall(self) -> np.ndarray:
        return self.correct.cumsum() / self.objects

    @property
    def envelope(self) -> np.ndarray:
        """(D,) the best precision at each rank or a later one."""
        right, wrong = self.weight * self.correct.cumsum(), (~self.correct).cumsum()
        return np.maximum.accumulate((right / (right + wrong))[::-1])[::-1]

    def precision_at(self, recalls: np.ndarray) -> np.ndarray:
        """The best precision at each recall or above it; 0 where it is never reached."""
        return np.append(self.envelope, 0)[self.recall.searchsorted(recalls)]

    def eleven_point_ap(self) -> float:
        """VOC2007's AP, in percent. Steps of 0.1 would overshoot 0.3, 0.6 and 0.7."""
        return percent(self.precision_at(np.arange(11) / 10))

    def all_point_ap(self) -> float:
        """The area under the envelope, in percent: VOC's AP from 2010 on."""
        return 100 * float(self.envelope[self.correct].sum()) / self.objects

    def best_threshold(self) -> float | None:
        """The cut with the best F1, midway to the next lower score. None if nothing is correct."""
        if not self.correct.any():
            return None
        kept = np.arange(1, len(self.scores) + 1)
        f1 = 2 * self.correct.cumsum() / (kept + self.objects)
        f1[:-1][self.scores[:-1] == self.scores[1:]] = 0  # No cut separates equal scores.
        last = f1.argmax()
        return float(self.scores[last : last + 2].mean())


def class_curves(matches: Matches) -> dict[str, Curve]:
    """The curve of each class that has an object to find."""
    curves = {}
    for label, name in matches.tested_classes().items():
        ranking, objects = matches.ranking(label), len(matches.positives(label))
        curves[name] = Curve(matches.detections.scores[ranking], matches.correct[ranking], objects)
    return curves


def voc_ap(dataset: Dataset, detections: Sequence[Detections]) -> dict[str, float]:
    """The 11-point AP, in percent, of each class that has an object to find."""
    curves = class_curves(match(dataset, detections))
    return {name: curve.eleven_point_ap() for name, curve in curves.items()}


def best_thresholds(dataset: Dataset, detections: Sequence[Detections]) -> dict[str, float]:
    """For each class with a correct detection, the t for which `score >= t` has the best F1."""
    curves = class_curves(match(dataset, detections))
    cuts = {name: curve.best_threshold() for name, curve in curves.items()}
    return {name: cut for name, cut in cuts.items() if cut is not None}
