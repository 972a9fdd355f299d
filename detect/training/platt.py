"""Fitting a `Calibration` to detections in images that their model did not learn from."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from detect.evaluation.curves import Curve
from detect.model.calibration import Calibration

SHARED_SPREAD = 5.0
"""The prior's standard deviation for the slope and offset of all classes together, on standardised
scores. It only keeps them finite where scores separate perfectly."""
CLASS_SPREAD = 0.25, 0.7
"""The same for a class: of its slope as a share of the shared one, and of its offset, in logits."""
LEAST_SLOPE = 0.2
"""In either unit. A higher score must mean a higher confidence."""
LEAST_CUT = 0.1
"""A confidence. A class that is hardly ever found would otherwise fill every photo with boxes."""
HALF_TEMPERED_OBJECTS, MOST_FLATTENING, LOWERING = 20, 0.8, (0.2, 0.9)
"""The last is in logits, for very many objects and for very few."""


def _logistic(x: np.ndarray, y: np.ndarray, spread: tuple[float, float]) -> tuple[float, float]:
    """The most probable a, b in P(y) = sigmoid(a x + b), under a normal prior around (1, 0)."""
    rows, mean = np.column_stack([x, np.ones_like(x)]), np.array([1.0, 0.0])
    precision, weights = np.diag(1 / np.square(spread)), mean
    # Each step minimises a quadratic bound on the loss (Jaakkola and Jordan), so none overshoots.
    for _ in range(300):
        logits = np.abs(rows @ weights).clip(1e-6)
        curvature = (rows.T * np.tanh(logits / 2) / (2 * logits)) @ rows + precision
        weights = np.linalg.solve(curvature, rows.T @ (y - 0.5) + precision @ mean)
    return max(float(weights[0]), LEAST_SLOPE), float(weights[1])


def _top(curve: Curve) -> tuple[np.ndarray, np.ndarray]:
    """The detections to fit. The many far weaker ones would bend the curve where it matters."""
    count = 3 * curve.objects + 10
    return curve.scores[:count].astype(float), curve.correct[:count].astype(float)


def _lowest_cut(curve: Curve, cut: float, slope: float, offset: float) -> float:
    """The best cut has a confidence of half its F1. One at under half of that is chance."""
    kept = curve.correct[curve.scores >= cut]
    least = max(kept.sum() / (len(kept) + curve.objects) / 2, LEAST_CUT)
    return (math.log(least / (1 - least)) - offset) / slope


def fit_calibration(curves: Mapping[str, Curve], unfitted: Calibration) -> Calibration:
    """Thresholds with the best F1, and a sigmoid for each class.

    One sigmoid is fitted to all classes. Each class departs from it as far as its own detections
    justify, so a rare class borrows from the others.
    """
    cuts = {name: cut for name, c in curves.items() if (cut := c.best_threshold()) is not None}
    if not cuts:
        return unfitted
    tops = {name: _top(curve) for name, curve in curves.items()}
    scores, correct = map(np.concatenate, zip(*tops.values()))
    centre, unit = float(scores.mean()), float(scores.std()) or 1.0
    slope, offset = _logistic((scores - centre) / unit, correct, (SHARED_SPREAD, SHARED_SPREAD))
    slope, offset = slope / unit, offset - slope * centre / unit
    sigmoids = {name: [slope, offset] for name in unfitted.thresholds}
    for name, (scores, correct) in tops.items():
        factor, shift = _logistic(slope * scores + offset, correct, CLASS_SPREAD)
        sigmoids[name] = [factor * slope, factor * offset + shift]
    for name, cut in cuts.items():
        cuts[name] = max(cut, _lowest_cut(curves[name], cut, *sigmoids[name]))
    return Calibration(unfitted.thresholds | cuts, sigmoids)


def tempered(calibration: Calibration, objects: int) -> Calibration:
    """The calibration of a model that learnt from all objects, from that of its folds.

    It scores everything higher than their models did, false alarms too, so their fit is too sure.
    """
    share = HALF_TEMPERED_OBJECTS / (HALF_TEMPERED_OBJECTS + objects)
    factor, lowering = 1 - MOST_FLATTENING * share, float(np.interp(share, (0, 1), LOWERING))
    sigmoids = {
        name: [factor * slope, factor * offset - lowering]
        for name, (slope, offset) in calibration.sigmoids.items()
    }
    return replace(calibration, sigmoids=sigmoids)
