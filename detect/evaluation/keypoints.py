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
from detect.evaluation.tables import ObjectTable, find_name, to_xywh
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
    for label in np.unique(objects.labels[chosen]):
        rows = objects.labels[chosen] == label
        counts = labelled[rows].sum(0)
        mean = fractions[rows].sum(0, where=labelled[rows]) / counts.clip(1)
        means[dataset.classes[label]] = torch.from_numpy(np.hstack([mean, counts > 0])).float()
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
    table, names = matches.detections, list(means)
    for slot in np.flatnonzero(detected):
        found = detections[table.images[covering[slot]]][int(table.rows[covering[slot]])]
        if found.keypoints is not None:
            _put(transferred[slot], found.keypoints[0])
        if (position := find_name(found.names[0], names)) >= 0:
            _put(fitted[slot], _fit(means[names[position]], found.boxes[0]))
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


def _fit(mean: Tensor, box: Tensor) -> Tensor:
    mean = mean.to(box)
    return torch.cat([box[:2] + mean[:, :2] * (box[2:] - box[:2]), mean[:, 2:]], dim=1)


def _put(slot: np.ndarray, keypoints: Tensor) -> None:
    """Copy as many rows as both have: a model and a dataset may pad to different lengths."""
    slot[: len(keypoints)] = keypoints[: len(slot)].cpu().numpy()


def _recalls(
    predicted: np.ndarray, truth: np.ndarray, sides: np.ndarray, detected: np.ndarray
) -> dict[str, Any]:
    """Compare (N, K, 3) keypoints, given each object's longer side and whether it was detected."""
    given, labelled = predicted[..., 2] > 0, truth[..., 2] > 0
    offsets = predicted[:, :, None, :2] - truth[:, None, :, :2]  # (N, K predicted, K true, 2)
    errors = np.linalg.norm(offsets, axis=3) / sides[:, None, None]
    errors[~(given[:, :, None] & labelled[:, None, :])] = np.inf
    own = errors.diagonal(axis1=1, axis2=2)
    return {
        "keypoint_recall": percent(own[labelled] <= TOLERANCE),
        "keypoint_recall_detected": percent(own[labelled & detected[:, None]] <= TOLERANCE),
        "keypoint_recall_nearest": percent(errors.min(2)[given] <= TOLERANCE),
        "keypoint_curve": {
            "error": list(_CURVE_ERRORS),
            "recall": [percent(own[labelled] <= error) for error in _CURVE_ERRORS],
        },
    }
