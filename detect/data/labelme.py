"""labelme: one JSON file per image, which X-AnyLabeling writes too."""

import base64
import io
import math
from pathlib import Path

import numpy as np
from PIL import Image

from detect.data import shapes
from detect.data.catalog import Annotation, Catalog, Entry
from detect.data.folder import Folder
from detect.data.pairing import read_pairs
from detect.data.text import (
    Json,
    fold,
    located,
    read_json,
    to_name,
    to_points,
    to_records,
)
from detect.errors import InputError

_IGNORE, _BACKGROUND = "__ignore__", "_background_"
_WITHOUT_AREA = ("point", "points", "line", "linestrip")


def read(folder: Folder) -> Catalog:
    catalog = read_pairs(folder, ".json", read_json, _read_filename, _read_labels)
    _spread_ignored(catalog.entries)
    return catalog


def _read_filename(document: object) -> str:
    if not (isinstance(document, dict) and "shapes" in document):
        raise InputError("expected labelme's labels, with a list under 'shapes'")
    return str(document.get("imagePath") or "")


def _read_labels(document: Json, entry: Entry, file: Path) -> None:
    entry.state_size(document.get("imageHeight"), document.get("imageWidth"))
    drawn = []
    for number, record in enumerate(to_records(document, "shapes"), 1):
        if record.get("label") != _BACKGROUND:
            group = record.get("group_id")
            with located(f"shape {number}"):
                drawn.append((_read_shape(record, entry), None if group is None else str(group)))
    shapes.add_shapes(entry, drawn)


def _read_shape(record: Json, entry: Entry) -> Annotation | str:
    kind = str(record.get("shape_type") or "polygon").strip().lower()
    if kind in _WITHOUT_AREA:
        return kind
    name, points = to_name(record.get("label")), to_points(record.get("points"))
    match kind, len(points) // 2:
        # A rectangle's points are in the order in which it was dragged.
        case ("rectangle", 2 | 4) | ("oriented_rectangle" | "rotation", 4):
            item = Annotation(name, shapes.bounds(points))
        case "polygon", _:
            item = shapes.polygon(name, points)
        case "circle", 2:
            radius = math.dist(points[:2], points[2:])
            item = shapes.ellipse(name, points[0], points[1], radius, radius)
        case "mask", 2:
            left, top = map(round, shapes.bounds(points)[:2])
            item = shapes.painted(name, _decode(record.get("mask")), left, top, entry)
        case _, count:
            raise InputError(f"a {kind!r} with {count} points is not a known shape")
    flags = record.get("flags")
    item.set_flags(record | (flags if isinstance(flags, dict) else {}))
    return item


def _decode(mask: object) -> np.ndarray:
    """A mask is a PNG of its own box, in base64."""
    try:
        with Image.open(io.BytesIO(base64.b64decode(str(mask))), formats=["PNG"]) as image:
            return np.asarray(image.convert("L")) > 0
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        raise InputError("the mask is not a PNG in base64") from None


def _spread_ignored(entries: list[Entry]) -> None:
    """A region labelled `__ignore__` is neither a positive nor background, for every class."""
    names = {fold(item.name): item.name for entry in entries for item in entry.objects}
    names.pop(_IGNORE, None)
    for entry in entries:
        regions = [item.box for item in entry.objects if item.name == _IGNORE]
        entry.objects = [item for item in entry.objects if item.name != _IGNORE]
        entry.objects += [Annotation(n, box, crowd=True) for box in regions for n in names.values()]
