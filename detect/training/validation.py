"""Detections in training images, by models that did not learn from those images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch

from detect.evaluation.curves import Curve, class_curves
from detect.evaluation.matching import match, without_unlabelled
from detect.evaluation.review import unlabelled_class_warnings
from detect.model.calibration import Calibration
from detect.model.detector import Detector
from detect.structures import Dataset, Detections
from detect.training.passes import find_all
from detect.training.stages import Runner


@dataclass(frozen=True)
class Validation:
    dataset: Dataset
    """The images that were predicted. Each is unlabelled for a class that its model lacked."""
    detections: list[Detections]
    candidates: list[Detections]
    """As in `Findings`."""
    folds: int = 1
    """The number of models that made them."""

    @classmethod
    def of(
        cls,
        run: Runner,
        detector: Detector,
        dataset: Dataset,
        images: Sequence[int],
        learnt: Sequence[str] | None = None,
    ) -> Self:
        """Predict some of the dataset's images. The detector may have `learnt` fewer classes."""
        samples = [dataset[index] for index in images]
        findings = find_all(run, "thresholds", detector, samples, "fit")
        lacking = [name for name in dataset.classes if name not in (learnt or dataset.classes)]
        labels = torch.tensor([dataset.classes.index(name) for name in detector.category_ids])

        def shared(found: Detections) -> Detections:
            own = labels[found.labels]
            return replace(found, labels=own, classes=dataset.classes, exemplars=None)

        held = replace(dataset, samples=[s.without(lacking, dataset.classes) for s in samples])
        detections = without_unlabelled(held, list(map(shared, findings.detections)))
        return cls(held, list(detections), list(map(shared, findings.candidates)))

    @classmethod
    def join(cls, dataset: Dataset, folds: Sequence[Self]) -> Self:
        return cls(
            replace(dataset, samples=[image for fold in folds for image in fold.dataset]),
            [found for fold in folds for found in fold.detections],
            [found for fold in folds for found in fold.candidates],
            len(folds),
        )

    @property
    def title(self) -> str:
        if self.folds > 1:
            return f"cross-validated in {self.folds} folds"
        return f"validated on {len(self.dataset)} of the training images"

    def curves(self) -> dict[str, Curve]:
        return class_curves(match(self.dataset, self.detections)) if self.detections else {}

    def warnings(self) -> list[str]:
        return unlabelled_class_warnings(self.dataset, self.detections) if self.detections else []

    def calibrated(self, calibration: Calibration) -> Self:
        return replace(self, detections=list(map(calibration, self.detections)))
