"""The rows of YOLO's label files: boxes, polygons, and boxes with keypoints."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from detect.data import shapes
from detect.data.catalog import MOST_OVERSHOOT, Annotation, Entry
from detect.data.text import MAX_IMAGE_LABEL_BYTES, located, read_lines, to_number
from detect.errors import InputError

Rows = dict[int, list[float]]
"""By line number: the class index, and the values after it."""
KeypointShape = tuple[int, int]
"""The number of keypoints, and of values for each."""


def read_rows(entry: Entry, file: Path) -> Rows:
    rows = {}
    with entry.reading():
        for number, line in read_lines(file, MAX_IMAGE_LABEL_BYTES).items():
            if fields := _split_fields(line.partition("#")[0]):
                with located(f"line {number}"):
                    index = to_index(fields[0])
                    rows[number] = [index, *(to_number(f, "a coordinate") for f in fields[1:])]
    return rows


def add_objects(entry: Entry, rows: Rows, names: dict[int, str], shape: KeypointShape) -> None:
    entry.normalised = True
    for number, (index, *values) in rows.items():
        with entry.reading(f"line {number}"):
            if names and index not in names:
                raise InputError(
                    f"unknown class index {index}; the class list ends at {max(names)}"
                )
            entry.objects.append(
                _to_object(entry, names.get(int(index), str(index)), values, shape)
            )


def guess_keypoint_shape(rows: Sequence[list[float]]) -> KeypointShape | None:
    """The shape with which long rows are boxes with keypoints, if that fits better than polygons.

    Such rows have one length, their boxes fit the image, and their points lie in the box. A small
    polygon passes too, but then its second vertex, which would be the box's size, lies there also.
    """
    long = [row[1:] for row in rows if len(row) > 6]
    if len(set(map(len, long))) != 1:
        return None
    table = np.array(long)
    centres, sizes = table[:, None, :2], table[:, None, 2:4]
    fits_image = (np.abs(centres - 0.5) + sizes / 2 <= 0.52).all((1, 2))
    size_is_apart = (np.abs(sizes - centres) > sizes / 2).any((1, 2))
    for dimensions in (3, 2):
        if (table.shape[1] - 4) % dimensions:
            continue
        points = table[:, 4:].reshape(len(table), -1, dimensions)
        is_inside = (np.abs(points[..., :2] - centres) <= 0.6 * sizes).all(2)
        is_absent = (points[..., :2] == 0).all(2)
        has_flags = dimensions == 3 and np.isin(points[..., 2], (0, 1, 2)).all()
        fits = (fits_image & (is_inside | is_absent).all(1)).mean() >= 0.8
        if fits and (has_flags or (dimensions == 2 and size_is_apart.mean() >= 0.25)):
            return points.shape[1], dimensions
    return None


def _split_fields(line: str) -> list[str]:
    """Commas separate values, unless other separators do and leave them as decimal commas."""
    fields = re.findall(r"[^\s;]+", line)
    if len(fields) < 5 or any(field.startswith(",") or field.endswith(",") for field in fields):
        fields = [field.strip() for field in line.split(",")] if "," in line else fields
    while fields and not fields[-1]:
        fields.pop()
    return [field.strip('"') for field in fields]


def to_index(text: object) -> int:
    index = to_number(text, "the class index")
    if index < 0 or not index.is_integer():
        raise InputError(f"the class index must be a whole number from 0; got {text!r}")
    return int(index)


def _to_object(entry: Entry, name: str, values: list[float], shape: KeypointShape) -> Annotation:
    points, dimensions = shape
    with_keypoints = 4 + points * dimensions
    # CVAT may end a row with a track id, and a detector with its confidence.
    has_extra = len(values) in (5, with_keypoints + 1) if points else len(values) % 2
    last = values[-1] if has_extra and len(values) > 4 else -1.0
    if last >= 0 and (last.is_integer() or (last < 1 and len(values) == 5)):
        cause = "The last value of a row is taken for a track id or confidence, not an angle"
        entry.notes.append((cause, entry.origin))
        values = values[:-1]
    keypoints = []
    if points and len(values) == with_keypoints:
        rows = [values[i : i + dimensions] for i in range(4, len(values), dimensions)]
        keypoints = [row if dimensions == 3 else [*row, 2.0 * (max(row) > 0)] for row in rows]
        values = values[:4]
    if points and len(values) != 4:
        raise InputError(f"kpt_shape asks for {with_keypoints} values; got {len(values)} values")
    if len(values) < 4 or len(values) % 2:
        raise InputError(
            f"expected a class with 4 values for a box, or 3 or more points for a polygon; "
            f"got {len(values)} values"
        )
    if not -MOST_OVERSHOOT <= min(values) <= max(values) <= 1 + MOST_OVERSHOOT:
        worst = max(values, key=lambda value: abs(value - 0.5))
        raise InputError(f"the values are not normalised to the range 0 to 1; got {worst:g}")
    if len(values) > 4:
        return shapes.polygon(name, values)
    x, y, width, height = values
    box = entry.sort_corners(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    return Annotation(name, box, keypoints=keypoints)
