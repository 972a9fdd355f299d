"""Every measure of a set of detections, in one call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from torch import Tensor

from detect.data.text import some
from detect.errors import InputError
from detect.evaluation.coco import MOST_DETECTIONS, CocoMatches, crowded_images
from detect.evaluation.curves import Curve, class_curves
from detect.evaluation.diagnosis import SIZES, ap_by_size, diagnose, outcome_shares, top_detections
from detect.evaluation.keypoints import keypoint_metrics
from detect.evaluation.masks import mask_metrics
from detect.evaluation.matching import Matches, match, without_unlabelled
from detect.structures import Dataset, Detections


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The figures, and the detail behind them."""

    metrics: dict[str, Any]
    """Ready for JSON, in percent. Classes with no object to find are left out."""
    curves: dict[str, Curve]
    detections: Sequence[Detections]
    matches: Matches
    outcomes: np.ndarray
    """(D,) the `Outcome` of each row of `matches.detections`."""
    warnings: tuple[str, ...] = ()
    """What makes a figure lower than the detector may deserve."""


def evaluate(
    dataset: Dataset,
    detections: Sequence[Detections],
    mean_keypoints: Mapping[str, Tensor] | None = None,
) -> Evaluation:
    """Score one `Detections` per sample.

    Classes are paired by name, in any letter case. One that the detector lacks scores 0.
    `mean_keypoints`, from the training set, adds a baseline to the keypoint figures.
    """
    detections = without_unlabelled(dataset, detections)
    matches = match(dataset, detections)
    tested = matches.tested_classes()
    if not tested:
        raise InputError(
            f"Nothing to evaluate: the {len(dataset)} test images have no labelled object "
            "that is not difficult or a crowd"
        )
    curves, outcomes = class_curves(matches), diagnose(matches)
    top = {label: outcomes[top_detections(matches, label)] for label in tested}
    coco, crowded = CocoMatches.of(matches), crowded_images(matches)
    per_class = {
        name: _class_metrics(coco, label, curves[name], top[label])
        for label, name in tested.items()
    }
    rows = per_class.values()
    by_size = {
        size: [row["ap_by_size"][size] for row in rows if size in row["ap_by_size"]]
        for size in SIZES
    }
    metrics = {
        "voc07_map": fmean(row["voc07_ap"] for row in rows),
        "voc_map": fmean(row["voc_ap"] for row in rows),
        "coco_ap": fmean(row["coco_ap"] for row in rows),
        "coco_ap50": fmean(row["coco_ap50"] for row in rows),
        "per_class": per_class,
        "diagnosis": outcome_shares(np.concatenate(list(top.values()))),
        "ap_by_size": {size: fmean(aps) for size, aps in by_size.items() if aps},
        **keypoint_metrics(dataset, detections, matches, mean_keypoints or {}),
        **mask_metrics(dataset, detections, matches),
    }
    warnings = _class_warnings(matches)
    if len(crowded):
        metrics["coco_ap_uncapped"] = fmean(coco.ap(label, capped=False)[0] for label in tested)
        warnings.append(
            f"COCO AP takes only {MOST_DETECTIONS} detections per image and class, and "
            f"{len(crowded)} of the images have more objects than that. With all detections it is "
            f"{metrics['coco_ap_uncapped']:.1f}. VOC's APs have no such limit"
        )
    return Evaluation(metrics, curves, detections, matches, outcomes, tuple(warnings))


def _class_warnings(matches: Matches) -> list[str]:
    """Name detected classes that the dataset lacks, and those that they may be other names for."""
    dropped = [f"{name} ({count})" for name, count in matches.detections.dropped.most_common()]
    if not dropped:
        return []
    warning = f"Detections of classes that the data lacks are not scored: {some(dropped)}"
    tested = matches.tested_classes()
    if unfound := [name for label, name in tested.items() if not len(matches.by_score(label))]:
        warning += f". These have no detection and score 0: {some(unfound)}. Was a class renamed?"
    return [warning]


def _class_metrics(
    coco: CocoMatches, label: int, curve: Curve, top_outcomes: np.ndarray
) -> dict[str, Any]:
    ap, ap50 = coco.ap(label)
    return {
        "voc07_ap": curve.eleven_point_ap(),
        "voc_ap": curve.all_point_ap(),
        "coco_ap": ap,
        "coco_ap50": ap50,
        "objects": curve.objects,
        "diagnosis": outcome_shares(top_outcomes),
        "ap_by_size": ap_by_size(coco.matches, label),
    }
