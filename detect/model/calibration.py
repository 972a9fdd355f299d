"""What a raw score means: the chance that the detection is correct, and whether to show it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, replace
from typing import cast

import torch
from torch import Tensor

from detect.errors import InputError, check_number
from detect.parts import Part
from detect.structures import Detections

Confidence = float | Mapping[str, float] | Sequence[float] | None
"""The lowest confidence to keep: one number, one for each named class, or one for every class."""

AT_THRESHOLD = 0.4
"""The confidence at the cut with the best F1 is half that F1. This assumes an F1 of 0.8."""


class Calibration(Part, kind="calibration"):
    """Platt scaling for each class: confidence = sigmoid(slope * score + offset)."""

    thresholds: dict[str, float]
    """For each class, the score from which a detection is worth showing."""
    sigmoids: dict[str, list[float]] = field(default_factory=dict)
    """The slope and offset of each class that has been fitted."""
    slope: float = 5.0
    """For any other class, whose confidence is `AT_THRESHOLD` at its threshold."""

    def forward(self, found: Detections) -> Detections:
        """The same detections, with their confidences."""
        slopes, offsets = self.coefficients(found.classes).to(found.scores.device)[found.labels].T
        return replace(found, confidences=(slopes * found.scores + offsets).sigmoid())

    def coefficients(self, classes: Sequence[str]) -> Tensor:
        """(C, 2) each class's slope, which is positive, and offset."""
        logit = math.log(AT_THRESHOLD / (1 - AT_THRESHOLD))
        assumed = {k: [self.slope, logit - self.slope * bar] for k, bar in self.thresholds.items()}
        return torch.tensor([self.sigmoids.get(name, assumed[name]) for name in classes])

    def cuts(self) -> dict[str, float]:
        """Each class's threshold, as a confidence."""
        slopes, offsets = self.coefficients(list(self.thresholds)).T
        logits = slopes * torch.tensor(list(self.thresholds.values())) + offsets
        return dict(zip(self.thresholds, logits.sigmoid().tolist()))

    def confident(self, found: Detections) -> Tensor:
        """Whether each detection reaches its class's threshold."""
        return found.scores >= _per_row(found, self.thresholds)

    def selector(
        self, threshold: float | None = None, confidence: Confidence = None
    ) -> Callable[[Detections], Detections]:
        """Check a user's limits, and return a function that keeps the detections within them.

        Both limits apply if both are given. A class with neither keeps its own threshold.
        """
        least = self._by_class(confidence)
        bars = self.thresholds | dict.fromkeys(least, -math.inf)
        if threshold is not None:
            check_number("threshold", threshold, -math.inf, math.inf)
            bars = dict.fromkeys(bars, threshold)
        least = dict.fromkeys(bars, 0.0) | least

        def select(found: Detections) -> Detections:
            assert found.confidences is not None
            sure = found.confidences >= _per_row(found, least)
            return found[sure & (found.scores >= _per_row(found, bars))]

        return select

    def _by_class(self, confidence: Confidence) -> dict[str, float]:
        classes = ", ".join(self.thresholds)
        if confidence is None:
            return {}
        if isinstance(confidence, Mapping):
            least = {str(name): value for name, value in confidence.items()}
        elif isinstance(confidence, list | tuple):
            if len(confidence) != len(self.thresholds):
                raise InputError(f"confidence needs one number for each of {classes}")
            least = dict(zip(self.thresholds, confidence))
        else:
            least = dict.fromkeys(self.thresholds, cast(float, confidence))
        for name, value in least.items():
            if name not in self.thresholds:
                raise InputError(f"confidence names {name!r}, but the model finds {classes}")
            check_number("confidence", value, 0, 1)
        return least


def _per_row(found: Detections, by_class: Mapping[str, float]) -> Tensor:
    return found.scores.new_tensor([by_class[name] for name in found.classes])[found.labels]
