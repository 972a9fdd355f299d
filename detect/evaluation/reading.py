"""Detections from a file of COCO results, checked row by row."""

import json
import reprlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from detect.errors import InputError
from detect.evaluation.tables import shared_labels
from detect.structures import Dataset, Detections

_LARGEST = torch.finfo(torch.float32).max / 2
"""So that `x + width` is finite too."""


class _Row(NamedTuple):
    name: str
    box: tuple[float, float, float, float]
    score: float
    keypoints: list[float]


def read_detections(path: Path, dataset: Dataset) -> list[Detections]:
    """Read the boxes, scores and keypoints of a COCO results file: one `Detections` per sample.

    A row's class is its `category_name`, or else its `category_id`. Names that the dataset lacks
    follow its own in `Detections.classes`.
    """
    images = _Ids("image_id", [sample.id for sample in dataset])
    categories = _Ids("category_id", dataset.category_ids)
    by_image: list[list[_Row]] = [[] for _ in dataset]
    for number, row in enumerate(_load(Path(path)), 1):
        try:
            if not isinstance(row, dict):
                raise InputError(f"expected an object; got {reprlib.repr(row)}")
            name = _name(row) or dataset.classes[categories.find(row)]
            by_image[images.find(row)].append(_Row(name, _box(row), _score(row), _keypoints(row)))
        except InputError as error:
            raise InputError(f"{path}, row {number}: {error}") from None
    names = sorted({row.name for rows in by_image for row in rows})
    if names:
        shared_labels(names, dataset.classes)
    labels = {name: i for i, name in enumerate(dict.fromkeys([*dataset.classes, *names]))}
    longest = max((len(row.keypoints) for rows in by_image for row in rows), default=0)
    return [_gather(rows, labels, longest) for rows in by_image]


class _Ids:
    """Finds ids as written, or else by their number: 7, "7" and "007" are the same."""

    def __init__(self, key: str, ids: Sequence[str | int]) -> None:
        self.key, self.ids = key, ids
        self.exact = {str(value): position for position, value in enumerate(ids)}
        self.unpadded = {text.lstrip("0"): i for text, i in self.exact.items() if text.isdecimal()}

    def find(self, row: dict[str, Any]) -> int:
        value = _field(row, self.key)
        text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
        if text in self.exact:
            return self.exact[text]
        if text.isdecimal() and text.lstrip("0") in self.unpadded:
            return self.unpadded[text.lstrip("0")]
        raise InputError(
            f"{self.key} {reprlib.repr(value)} is not in the test data, "
            f"which has {reprlib.repr(list(self.ids))}"
        )


def _load(path: Path) -> list[Any]:
    try:
        rows = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read detections from {path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(rows, list):
        raise InputError(f"{path} must hold COCO results, a JSON list with one row per detection")
    return rows


def _field(row: dict[str, Any], key: str) -> Any:
    if key not in row:
        raise InputError(f"{key} is missing")
    return row[key]


def _are_numbers(values: Any) -> bool:
    return isinstance(values, list) and all(
        type(value) in (int, float) and abs(value) <= _LARGEST for value in values
    )


def _malformed(key: str, expected: str, value: Any) -> InputError:
    return InputError(f"{key} must be {expected}; got {reprlib.repr(value)}")


def _name(row: dict[str, Any]) -> str | None:
    name = row.get("category_name")
    if name is not None and not isinstance(name, str):
        raise _malformed("category_name", "a string", name)
    return name


def _box(row: dict[str, Any]) -> tuple[float, float, float, float]:
    box = _field(row, "bbox")
    if not _are_numbers(box) or len(box) != 4 or min(box[2:]) < 0:
        raise _malformed("bbox", "finite [x, y, width, height], with no negative side", box)
    x, y, width, height = box
    return x, y, x + width, y + height


def _score(row: dict[str, Any]) -> float:
    score = _field(row, "score")
    if not _are_numbers([score]):
        raise _malformed("score", "a finite number", score)
    return score


def _keypoints(row: dict[str, Any]) -> list[float]:
    keypoints = row.get("keypoints") or []
    if not _are_numbers(keypoints) or len(keypoints) % 3:
        raise _malformed("keypoints", "a flat list of finite x, y and visibility", keypoints)
    return keypoints


def _gather(rows: list[_Row], labels: dict[str, int], keypoint_values: int) -> Detections:
    keypoints = None
    if keypoint_values:
        padded = [row.keypoints + [0] * (keypoint_values - len(row.keypoints)) for row in rows]
        keypoints = torch.tensor(padded, dtype=torch.float32).view(-1, keypoint_values // 3, 3)
    return Detections(
        boxes=torch.tensor([row.box for row in rows], dtype=torch.float32).view(-1, 4),
        scores=torch.tensor([row.score for row in rows], dtype=torch.float32),
        labels=torch.tensor([labels[row.name] for row in rows], dtype=torch.int64),
        classes=tuple(labels),
        keypoints=keypoints,
    )
