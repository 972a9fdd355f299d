"""What a user of the model would see go wrong: its misses and false alarms, at its thresholds."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch

from detect.boxes import iou
from detect.evaluation.diagnosis import Outcome, diagnose
from detect.evaluation.matching import MATCH_IOU, Matches, match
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
    """Rows are those of `matches.detections`, and indices those of `matches.objects`."""

    dataset: Dataset
    evaluation: Evaluation
    """Of all detections, however weak."""
    detections: Sequence[Detections]
    """Those that prediction outputs."""
    matches: Matches
    outcomes: np.ndarray

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        evaluation: Evaluation,
        select: Callable[[Detections], Detections] | None = None,
    ) -> Self:
        """`select` keeps what prediction outputs of an image's detections. By default, all."""
        detections = list(map(select, evaluation.detections)) if select else evaluation.detections
        matches = match(dataset, detections)
        return cls(dataset, evaluation, detections, matches, diagnose(matches))

    def found(self, label: int) -> np.ndarray:
        """A class's correct detections, best first."""
        rows = self.matches.by_score(label)
        return rows[self.matches.correct[rows]]

    def false_alarms(self, label: int) -> np.ndarray:
        """A class's false detections, best first."""
        rows = self.matches.by_score(label)
        return rows[self.matches.false[rows]]

    def missed(self, label: int) -> np.ndarray:
        """A class's objects that were not found, largest first."""
        matches = self.matches
        missed = np.setdiff1d(matches.positives(label), matches.targets[self.found(label)])
        return missed[np.argsort(-matches.objects.areas[missed], kind="stable")]

    def detection(self, row: int) -> Detections:
        table = self.matches.detections
        return self.detections[table.images[row]][int(table.rows[row])]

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
        matches, outcome = self.matches, self.outcomes[row]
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
        matches, outcome = self.matches, self.outcomes[row]
        if outcome == Outcome.CORRECT:
            return f"correct, IoU {matches.ious[row]:.2f}"
        if outcome == Outcome.LOCALISATION:
            overlap = matches.ious[row]
            return "duplicate" if overlap >= MATCH_IOU else f"poor box, IoU {overlap:.2f}"
        if (index := self.labelled_object(row)) is None:
            return "nothing is labelled here"
        return f"labelled as {matches.classes[matches.objects.labels[index]]}"

    def weak_detection(self, index: int) -> Detections | None:
        """The detection that would have found a missed object, had prediction kept it."""
        table, row = self.evaluation.matches.detections, self.evaluation.matches.covered_by[index]
        if row < 0 or self.matches.covered_by[index] >= 0:
            return None
        return self.evaluation.detections[table.images[row]][int(table.rows[row])]

    def miss_cause(self, index: int) -> str:
        if self.matches.covered_by[index] >= 0:
            return "shares a box with another object"
        return "never found" if self.evaluation.matches.covered_by[index] < 0 else "scored too low"

    def file(self, image: int) -> str:
        return self.dataset[image].name or f"image {self.dataset[image].id}"

    def rows(self) -> Iterator[list[Any]]:
        """Every mistake under `COLUMNS`, worst class first. A miss has the label's box."""
        found, objects = self.matches.detections, self.matches.objects

        def values(one: Detections | None, box: np.ndarray) -> list[float | None]:
            pair = (None, None) if one is None else (one.confidences, one.scores)
            confidence, score = (None if v is None else round(float(v), 4) for v in pair)
            return [confidence, *box.round(2).tolist(), score]

        for name in self.tallies:
            label = self.dataset.classes.index(name)
            for row in self.false_alarms(label).tolist():
                kind = Outcome(self.outcomes[row]).name.lower()
                numbers = values(self.detection(row), found.boxes[row])
                yield [self.file(found.images[row]), name, kind, *numbers, self.cause(row)]
            for index in self.missed(label).tolist():
                file = self.file(objects.images[index])
                numbers = values(self.weak_detection(index), objects.boxes[index])
                yield [file, name, "missed", *numbers, self.miss_cause(index)]

    @cached_property
    def confidences(self) -> np.ndarray | None:
        """Of all the evaluation's detections, if they have them."""
        table, detections = self.evaluation.matches.detections, self.evaluation.detections
        given = [found.confidences for found in detections if found.confidences is not None]
        if len(given) < len(detections):
            return None
        rows = np.cumsum([0, *map(len, detections)])[table.images] + table.rows
        return torch.cat(given).cpu().double().numpy()[rows]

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
