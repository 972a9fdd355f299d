"""COCO's box AP, computed by pycocotools."""

import io
from contextlib import redirect_stdout
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detect.evaluation.matching import MATCH_IOU, Matches, percent
from detect.evaluation.tables import to_xywh

MOST_DETECTIONS = 100
"""Per image and class."""

_EMPTY_IMAGE = -1


def coco_ap(matches: Matches, label: int) -> tuple[float, float]:
    """A class's AP over IoU 0.5 to 0.95, and at 0.5 alone, in percent."""
    truth, found = _objects(matches, label), _detections(matches, label)
    with redirect_stdout(io.StringIO()):
        images = {_EMPTY_IMAGE, *(row["image_id"] for row in truth)}
        evaluator = COCOeval(_index(truth, images), _index(found, images), "bbox")
        evaluator.params.useCats = False
        evaluator.params.areaRng = [[0, np.inf]]
        evaluator.params.maxDets = [len(found)]
        evaluator.evaluate()
        evaluator.accumulate()
    precision = evaluator.eval["precision"]  # (IoU thresholds, recalls, 1, 1, 1)
    return percent(precision), percent(precision[0])


def _objects(matches: Matches, label: int) -> list[dict[str, Any]]:
    """pycocotools has no `difficult`, but it ignores an object whose area is out of range."""
    objects = matches.objects
    rows = np.flatnonzero(objects.labels == label)
    return _annotations(
        image_id=objects.images[rows],
        bbox=to_xywh(objects.boxes[rows]),
        area=np.where(objects.counted[rows], 1, -1),
        iscrowd=objects.crowd[rows],
    )


def _detections(matches: Matches, label: int) -> list[dict[str, Any]]:
    """Each image's best detections, with their ranks for scores.

    pycocotools is slow per image. So detections that can match nothing all move to one empty image,
    where they are as false as before, and those ranked below every possible match are dropped.
    """
    found = matches.detections
    rows = matches.order[found.labels[matches.order] == label]
    rows = rows[_earlier_repeats(found.images[rows]) < MOST_DETECTIONS]
    may_match = (matches.ious[rows] >= MATCH_IOU) | matches.in_crowd[rows]
    may_match = np.trim_zeros(may_match, "b")
    rows = rows[: len(may_match)]
    return _annotations(
        image_id=np.where(may_match, found.images[rows], _EMPTY_IMAGE),
        bbox=to_xywh(found.boxes[rows]),
        area=np.ones(len(rows)),
        score=-np.arange(len(rows)),
    )


def _earlier_repeats(values: np.ndarray) -> np.ndarray:
    """How often each value has occurred before."""
    order = np.argsort(values, kind="stable")
    repeats = np.empty_like(order)
    repeats[order] = np.arange(len(values)) - values[order].searchsorted(values[order])
    return repeats


def _annotations(**columns: np.ndarray) -> list[dict[str, Any]]:
    """Rows with ids from 1, because pycocotools takes a match to id 0 for a miss."""
    rows = zip(*(column.tolist() for column in columns.values()))
    return [dict(zip(columns, row), id=i, category_id=1) for i, row in enumerate(rows, 1)]


def _index(annotations: list[dict[str, Any]], images: set[int]) -> COCO:
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image} for image in images],
        "categories": [{"id": 1}],
        "annotations": annotations,
    }
    coco.createIndex()
    return coco
