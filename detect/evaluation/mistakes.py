"""What a user of the model would see go wrong: its misses and false alarms, at its thresholds."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from detect.boxes import iou
from detect.evaluation.diagnosis import Outcome
from detect.evaluation.matching import MATCH_IOU
from detect.evaluation.summary import Evaluation
from detect.structures import Dataset, Detections

COLUMNS = "file", "class", "kind", "confidence", "x1", "y1", "x2", "y2", "score", "note"


@dataclass(frozen=True)
class Tally:
    found: int
    missed: int
    false_alarms: int

    @property
    def f1(self) -> float:
        return 2 * self.found / max(1, 2 * self.found + self.missed + self.false_alarms)


@dataclass(frozen=True, eq=False)
class Mistakes:
    """Indices are into the evaluation's tables of D detections and G objects.

    A threshold removes only a class's lowest scores, so what it keeps is matched as before.
    """

    dataset: Dataset
    evaluation: Evaluation
    kept: np.ndarray
    """(D,) whether prediction outputs each detection."""
    confidences: np.ndarray | None
    """(D,) if the detections have them."""

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        evaluation: Evaluation,
        keeps: Callable[[Detections], Tensor] | None = None,
    ) -> Self:
        """`keeps` says which of an image's detections reach their threshold. By default all do."""
        table, detections = evaluation.matches.detections, evaluation.detections
        rows = np.cumsum([0, *map(len, detections)])[table.images] + table.rows
        kept = np.ones(len(table), bool)
        if keeps is not None:
            kept = torch.cat([keeps(found) for found in detections]).cpu().numpy()[rows]
        given = [found.confidences for found in detections if found.confidences is not None]
        complete = len(given) == len(detections)
        confidences = torch.cat(given).cpu().double().numpy()[rows] if complete else None
        return cls(dataset, evaluation, kept, confidences)

    def found(self, label: int) -> np.ndarray:
        """A class's correct detections, best first."""
        rows = self.evaluation.matches.by_score(label)
        return rows[self.kept[rows] & self.evaluation.matches.correct[rows]]

    def false_alarms(self, label: int) -> np.ndarray:
        """A class's false detections, best first."""
        rows = self.evaluation.matches.by_score(label)
        return rows[self.kept[rows] & self.evaluation.matches.false[rows]]

    def missed(self, label: int) -> np.ndarray:
        """A class's objects that were not found, largest first."""
        matches = self.evaluation.matches
        missed = np.setdiff1d(matches.positives(label), matches.targets[self.found(label)])
        return missed[np.argsort(-matches.objects.areas[missed], kind="stable")]

    @cached_property
    def tallies(self) -> dict[str, Tally]:
        """The classes with objects from the lowest F1 up, then those with only false alarms."""
        kinds = self.found, self.missed, self.false_alarms
        tallies = {
            name: Tally(*(len(rows(label)) for rows in kinds))
            for label, name in enumerate(self.dataset.classes)
        }
        tested = self.evaluation.curves
        worst_first = sorted(tallies, key=lambda name: (name not in tested, tallies[name].f1))
        return {name: tallies[name] for name in worst_first if tallies[name] != Tally(0, 0, 0)}

    def labelled_object(self, row: int) -> int | None:
        """The object that a detection lies on, and that its outcome is named for."""
        matches, outcome = self.evaluation.matches, self.evaluation.outcomes[row]
        if outcome == Outcome.BACKGROUND:
            return None
        found, objects = matches.detections, matches.objects
        same_class = outcome in (Outcome.CORRECT, Outcome.LOCALISATION)
        if same_class and matches.targets[row] >= 0:
            return int(matches.targets[row])
        near = np.arange(*objects.images.searchsorted(found.images[row] + np.arange(2)))
        near = near[(objects.labels[near] == found.labels[row]) == same_class]
        overlaps = iou(torch.from_numpy(found.boxes[[row]]), torch.from_numpy(objects.boxes[near]))
        return int(near[int(overlaps.argmax())])

    def cause(self, row: int) -> str:
        """A detection's outcome in words."""
        matches, outcome = self.evaluation.matches, self.evaluation.outcomes[row]
        if outcome == Outcome.CORRECT:
            return f"correct, IoU {matches.ious[row]:.2f}"
        if outcome == Outcome.LOCALISATION:
            overlap = matches.ious[row]
            return "duplicate" if overlap >= MATCH_IOU else f"poor box, IoU {overlap:.2f}"
        if (index := self.labelled_object(row)) is None:
            return "nothing is labelled here"
        return f"labelled as {matches.classes[matches.objects.labels[index]]}"

    def weak_detection(self, index: int) -> int | None:
        """The detection that would have found a missed object, but for its threshold."""
        row = int(self.evaluation.matches.covered_by[index])
        return row if row >= 0 and not self.kept[row] else None

    def miss_cause(self, index: int) -> str:
        if self.evaluation.matches.covered_by[index] < 0:
            return "never found"
        if self.weak_detection(index) is None:
            return "shares a box with another object"
        return "under the threshold"

    def file(self, image: int) -> str:
        return self.dataset[image].name or f"image {self.dataset[image].id}"

    def rows(self) -> Iterator[list[Any]]:
        """Every mistake under `COLUMNS`, worst class first. A miss has the label's box."""
        found, objects = self.evaluation.matches.detections, self.evaluation.matches.objects

        def values(row: int | None, box: np.ndarray) -> list[float | None]:
            if row is None:
                return [None, *box.round(2).tolist(), None]
            confidence = None if self.confidences is None else round(self.confidences[row], 4)
            return [confidence, *box.round(2).tolist(), round(found.scores[row], 4)]

        for name in self.tallies:
            label = self.dataset.classes.index(name)
            for row in self.false_alarms(label).tolist():
                kind = Outcome(self.evaluation.outcomes[row]).name.lower()
                numbers = values(row, found.boxes[row])
                yield [self.file(found.images[row]), name, kind, *numbers, self.cause(row)]
            for index in self.missed(label).tolist():
                file = self.file(objects.images[index])
                numbers = values(self.weak_detection(index), objects.boxes[index])
                yield [file, name, "missed", *numbers, self.miss_cause(index)]

    def operating_point(self, label: int, percent: int) -> tuple[float, float] | None:
        """The cut with the most recall at a precision, and that recall in percent.

        The cut is a confidence, or a score if there are none. It has three decimals, and is judged
        as rounded. None if no cut is that precise.
        """
        matches = self.evaluation.matches
        ranking = matches.ranking(label)
        values = matches.detections.scores if self.confidences is None else self.confidences
        cuts, correct = np.floor(1000 * values[ranking]) / 1000, matches.correct[ranking].cumsum()
        precise = 100 * correct >= percent * np.arange(1, len(ranking) + 1)
        usable = np.flatnonzero(precise & (np.diff(cuts, append=-np.inf) < 0))
        if not len(usable):
            return None
        best = usable[correct[usable].argmax()]
        return float(cuts[best]), 100 * int(correct[best]) / len(matches.positives(label))
