"""Detections as result files: COCO's JSON, and the text that the VOC server takes."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from detect.errors import InputError, check_choice
from detect.evaluation.masks import encode_mask
from detect.evaluation.tables import DetectionTable, find_names, split_by, to_xywh
from detect.files import atomic, write_text
from detect.structures import Dataset, Detections


def write_detections(
    path: Path,
    image_ids: Sequence[str | int],
    sizes: Sequence[tuple[int, int]],
    detections: Sequence[Detections],
    category_ids: Mapping[str, int],
    *,
    file_names: Sequence[str] | None = None,
    transfer: bool = False,
) -> None:
    """Write COCO results, unrounded, one row to a line.

    Rows also have `category_name`, `file_name` if `file_names` gives one for each image, and
    `confidence` and `exemplar` where there are any. `transfer` adds any masks and keypoints. A
    class that is not in `category_ids` gets the id -1.
    """
    images: list[dict[str, Any]] = [{"image_id": image_id} for image_id in image_ids]
    if file_names is not None:
        images = [row | {"file_name": name} for row, name in zip(images, file_names, strict=True)]
    rows = (
        image | row
        for image, size, found in zip(images, sizes, detections, strict=True)
        for row in detection_rows(found, size, category_ids, transfer=transfer)
    )
    write_rows(Path(path), rows)


def detection_rows(
    found: Detections, size: tuple[int, int], category_ids: Mapping[str, int], *, transfer: bool
) -> list[dict[str, Any]]:
    """One image's COCO results, without the keys that name the image."""
    id_of = {name: _category_id(name, category_ids) for name in set(found.names)}
    columns = _columns(found, id_of) | (_transferred(found, size) if transfer else {})
    return [dict(zip(columns, values)) for values in zip(*columns.values())]


def write_rows(path: Path, rows: Iterable[dict[str, Any]]) -> int:
    """Stream a JSON list, one row to a line, and return its length."""
    count = 0
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        file.write("[")
        for count, row in enumerate(rows, 1):
            file.write((",\n" if count > 1 else "\n") + json.dumps(row))
        file.write("\n]\n")
    return count


def write_voc_results(
    folder: Path,
    dataset: Dataset,
    detections: Sequence[Detections],
    competition: Literal["comp3", "comp4"],
    year: int | str,
    split: str,
) -> None:
    """Write `results/VOC<year>/Main/<competition>_det_<split>_<class>.txt` under `folder`.

    `comp3` is for detectors that saw only VOC's data, and `comp4` for any others. Boxes are
    one-based and inclusive.
    """
    check_choice("competition", competition, ("comp3", "comp4"))
    found = DetectionTable.of(dataset, detections)
    values = np.column_stack([found.scores, found.boxes + (1, 1, 0, 0)])
    files = [f"{competition}_det_{split}_{name}.txt" for name in dataset.classes]
    for file in files:
        if Path(file).name != file:
            raise InputError(f"Cannot write VOC results: {file!r} is not a plain file name")
    for file, rows in zip(files, split_by(np.arange(len(found)), found.labels, len(files))):
        lines = (
            f"{dataset[image].id} {' '.join(f'{value:.9g}' for value in row)}\n"
            for image, row in zip(found.images[rows], values[rows].tolist())
        )
        write_text(Path(folder, "results", f"VOC{year}", "Main", file), "".join(lines))


def _category_id(name: str, category_ids: Mapping[str, int]) -> int:
    if name in category_ids:
        return category_ids[name]
    return [*category_ids.values(), -1][find_names([name], list(category_ids))[0]]


def _columns(found: Detections, id_of: Mapping[str, int]) -> dict[str, list[Any]]:
    columns: dict[str, list[Any]] = {
        "category_id": [id_of[name] for name in found.names],
        "category_name": found.names,
        "bbox": to_xywh(found.boxes.cpu().double().numpy()).tolist(),
        "score": found.scores.tolist(),
    }
    if found.confidences is not None:
        columns["confidence"] = found.confidences.tolist()
    if found.exemplars is not None:
        columns["exemplar"] = found.exemplars.tolist()
    return columns


def _transferred(found: Detections, size: tuple[int, int]) -> dict[str, list[Any]]:
    columns: dict[str, list[Any]] = {}
    if found.masks is not None:
        pairs = zip(found.masks, found.boxes.tolist())
        columns["segmentation"] = [encode_mask(mask, box, size) for mask, box in pairs]
    if found.keypoints is not None and found.keypoints.shape[1]:
        keypoints = found.keypoints.where(found.keypoints[..., 2:] > 0, 0)
        columns["keypoints"] = keypoints.flatten(1).tolist()
    return columns
