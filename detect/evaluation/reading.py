"""Detections from a file of COCO results, checked row by row."""

import json
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from detect.data.text import some
from detect.errors import InputError
from detect.evaluation.curves import voc_ap
from detect.evaluation.names import Candidates, find_files, find_ids
from detect.evaluation.tables import shared_labels
from detect.structures import Dataset, Detections

_LARGEST = torch.finfo(torch.float32).max / 2
"""So that `x + width` is finite too."""


@dataclass
class _Keys:
    """The values that some rows have for one key, such as `image_id`."""

    key: str
    rows: dict[str, list[int]] = field(default_factory=dict)

    def add(self, number: int, row: dict[str, Any]) -> None:
        value = _field(row, self.key)
        text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
        self.rows.setdefault(text, []).append(number)

    def assign(
        self, into: np.ndarray, found: Candidates, known: Sequence[object], hint: str = ""
    ) -> None:
        """Give each row the position that its value means."""
        for text, rows in self.rows.items():
            if len(found[text]) != 1:
                cause = f"is not in the test data, which has [{some(known)}]{hint}"
                if found[text]:
                    cause = f"could be any of {some([known[i] for i in found[text]])}"
                raise InputError(f"row {rows[0] + 1}: {self.key} {text} {cause}")
            into[rows] = found[text][0]


def read_detections(path: Path, dataset: Dataset) -> list[Detections]:
    """Read the boxes, scores and keypoints of a COCO results file: one `Detections` per sample.

    A row's image is its `file_name`, or else its `image_id`. Its class is its `category_name`, or
    else its `category_id`. Names that the dataset lacks follow its own in `Detections.classes`.
    """
    rows = _load(Path(path))
    try:
        return _read_rows(rows, dataset)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _read_rows(rows: list[Any], dataset: Dataset) -> list[Detections]:
    files, ids = _Keys("file_name"), _Keys("image_id")
    class_names, class_ids = _Keys("category_name"), _Keys("category_id")
    boxes, scores, keypoints = [], [], []
    for number, row in enumerate(rows):
        try:
            if not isinstance(row, dict):
                raise InputError(f"expected an object; got {reprlib.repr(row)}")
            (files if _text(row, "file_name") else ids).add(number, row)
            (class_names if _text(row, "category_name") else class_ids).add(number, row)
            boxes.append(_box(row))
            scores.append(_score(row))
            keypoints.append(_keypoints(row))
        except InputError as error:
            raise InputError(f"row {number + 1}: {error}") from None

    labels = np.zeros(len(rows), np.int64)
    classes = tuple(dict.fromkeys([*dataset.classes, *sorted(class_names.rows)]))
    class_names.assign(labels, {name: [label] for label, name in enumerate(classes)}, classes)
    class_ids.assign(labels, find_ids(class_ids.rows, dataset.category_ids), dataset.category_ids)
    if rows:
        shared_labels([classes[label] for label in np.unique(labels)], dataset.classes)
    longest = max(map(len, keypoints), default=0)
    padded = [values + [0] * (longest - len(values)) for values in keypoints if longest]
    table = Detections(
        boxes=torch.from_numpy(np.array(boxes, np.float32).reshape(-1, 4)),
        scores=torch.from_numpy(np.array(scores, np.float32)),
        labels=torch.from_numpy(labels),
        classes=classes,
        keypoints=torch.tensor(padded).float().view(len(rows), -1, 3) if longest else None,
    )
    return _by_image(table, files, ids, _ids_may_be_stems(rows, ids), dataset)


def _ids_may_be_stems(rows: list[dict[str, Any]], ids: _Keys) -> bool:
    """Prediction writes stems as text, beside `category_name`. Other tools' numbers are ids."""
    firsts = [rows[numbers[0]] for numbers in ids.rows.values()]
    return all(isinstance(row["image_id"], str) for row in firsts) and (
        all("category_name" in row for row in firsts) or not all(map(str.isdecimal, ids.rows))
    )


def _by_image(
    table: Detections, files: _Keys, ids: _Keys, may_be_stems: bool, dataset: Dataset
) -> list[Detections]:
    """Deal the rows out to the samples. Those of files that the dataset left out are dropped."""
    own_ids = [sample.id for sample in dataset]
    names = [*(sample.name or str(sample.id) for sample in dataset), *dataset.skipped]
    hint = "; set data.test to the images that the detections are for, such as data.test=all"
    images = np.zeros(len(table), int)
    files.assign(images, find_files(files.rows, names), names, hint)

    def deal(found: Candidates, known: Sequence[object]) -> list[Detections]:
        ids.assign(images, found, known, hint)
        order = np.argsort(images, kind="stable")
        ends = images[order].searchsorted(np.arange(len(dataset) + 1)).tolist()
        ordered = table[torch.from_numpy(order)]
        return [ordered[start:end] for start, end in zip(ends, ends[1:])]

    by_id, by_stem = find_ids(ids.rows, own_ids), find_files(ids.rows, names)
    readings: list[tuple[Candidates, Sequence[object]]] = [(by_id, own_ids), (by_stem, names)]
    if may_be_stems and not (_is_clear(by_id) and any(isinstance(i, str) for i in own_ids)):
        readings.reverse()
    detections = deal(*readings[0])
    if by_id != by_stem and _is_clear(readings[1][0]):
        # Tools such as Ultralytics write stems as numbers, so only the labels can show a mix-up.
        likely, other = (voc_ap(dataset, found) for found in (detections, deal(*readings[1])))
        if sum(other.values()) > sum(likely.values()) + len(likely):
            raise InputError(
                "image_id could be the dataset's id or the file's stem, and they mean different "
                "images; add file_name to each row"
            )
    return detections


def _is_clear(found: Candidates) -> bool:
    return all(len(positions) == 1 for positions in found.values())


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


def _text(row: dict[str, Any], key: str) -> str | None:
    text = row.get(key)
    if text is not None and not isinstance(text, str):
        raise _malformed(key, "a string", text)
    return text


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
