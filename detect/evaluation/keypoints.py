"""Recall of transferred keypoints, and the class's mean keypoints as a baseline.

An object takes the keypoints of the best-scoring detection of its class with IoU >= 0.5. Errors
are distances over the longer side of the true box. Keypoints are paired by their position in the
class's list.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from detect.evaluation.matching import Matches, percent
from detect.evaluation.tables import ObjectTable, find_names, split_by, to_xywh
from detect.structures import Dataset, Detections

TOLERANCE = 0.25
_CURVE_ERRORS = [hundredths / 100 for hundredths in range(51)]


def mean_keypoints(dataset: Dataset) -> dict[str, Tensor]:
    """Each class's (K, 3) mean keypoints, with x and y as fractions of the box.

    Visibility is 1, or 0 for a keypoint that is never labelled. A class without any is absent.
    """
    objects = ObjectTable.of(dataset)
    chosen, keypoints = _labelled(dataset, objects)
    boxes = to_xywh(objects.boxes[chosen])[:, None]
    fractions = (keypoints[..., :2] - boxes[..., :2]) / boxes[..., 2:]
    labelled = keypoints[..., 2:] > 0
    means = {}
    by_class = split_by(np.arange(len(chosen)), objects.labels[chosen], len(dataset.classes))
    for name, rows in zip(dataset.classes, by_class):
        if not len(rows):
            continue
        counts = labelled[rows].sum(0)
        mean = fractions[rows].sum(0, where=labelled[rows]) / counts.clip(1)
        means[name] = torch.from_numpy(np.hstack([mean, counts > 0])).float()
    return means


def keypoint_metrics(
    dataset: Dataset,
    detections: Sequence[Detections],
    matches: Matches,
    means: Mapping[str, Tensor],
) -> dict[str, Any]:
    """The forms of keypoint recall, and the same for `means`. Empty if either side has none."""
    chosen, truth = _labelled(dataset, matches.objects)
    if not len(chosen) or all(found.keypoints is None for found in detections):
        return {}
    covering = matches.covered_by[chosen]
    detected = covering >= 0
    transferred, fitted = np.zeros_like(truth), np.zeros_like(truth)
    table, labels = matches.detections, matches.objects.labels[chosen]
    for slot in np.flatnonzero(detected):
        if (keypoints := detections[table.images[covering[slot]]].keypoints) is not None:
            _put(transferred[slot], keypoints[table.rows[covering[slot]]])
    by_class = np.zeros((len(matches.classes), *truth.shape[1:]), truth.dtype)
    names = list(means)
    for mean, position in zip(by_class, find_names(matches.classes, names)):
        if position >= 0:
            _put(mean, means[names[position]])
    boxes = to_xywh(table.boxes[covering[detected]])[:, None]
    fitted[detected] = by_class[labels[detected]]
    fitted[detected, :, :2] = boxes[..., :2] + fitted[detected, :, :2] * boxes[..., 2:]
    sides = to_xywh(matches.objects.boxes[chosen])[:, 2:].max(1)
    metrics = _recalls(transferred, truth, sides, detected) | {"keypoint_objects": len(chosen)}
    if means:
        metrics["keypoint_baseline"] = _recalls(fitted, truth, sides, detected)
    return metrics


def _labelled(dataset: Dataset, objects: ObjectTable) -> tuple[np.ndarray, np.ndarray]:
    """The N counted objects that have a labelled keypoint, and their (N, K, 3) keypoints."""
    if not len(objects):
        return np.zeros(0, int), np.zeros((0, 0, 3))
    keypoints = torch.cat([sample.keypoints for sample in dataset if len(sample.labels)]).numpy()
    chosen = np.flatnonzero(objects.counted & (keypoints[..., 2] > 0).any(1))
    return chosen, keypoints[chosen]


def _put(slot: np.ndarray, keypoints: Tensor) -> None:
    """Copy as many rows as both have: a model and a dataset may pad to different lengths."""
    slot[: len(keypoints)] = keypoints[: len(slot)].cpu().numpy()


def _recalls(
    predicted: np.ndarray, truth: np.ndarray, sides: np.ndarray, detected: np.ndarray
) -> dict[str, Any]:
    """Compare (N, K, 3) keypoints, given each object's longer side and whether it was detected."""
    given, labelled = predicted[..., 2] > 0, truth[..., 2] > 0
    own, nearest = np.full((2, *given.shape), np.inf)
    for k in range(truth.shape[1]):  # One true keypoint at a time, to bound memory.
        errors = np.linalg.norm(predicted[..., :2] - truth[:, k, None, :2], axis=2) / sides[:, None]
        errors[~(given & labelled[:, k, None])] = np.inf
        own[:, k], nearest = errors[:, k], np.minimum(nearest, errors)
    return {
        "keypoint_recall": percent(own[labelled] <= TOLERANCE),
        "keypoint_recall_detected": percent(own[labelled & detected[:, None]] <= TOLERANCE),
        "keypoint_recall_nearest": percent(nearest[given] <= TOLERANCE),
        "keypoint_curve": {
            "error": list(_CURVE_ERRORS),
            "recall": [percent(own[labelled] <= error) for error in _CURVE_ERRORS],
        },
    }
