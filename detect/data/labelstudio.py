"""Label Studio's JSON and JSON-MIN: a list of tasks, with shapes in percent of the image."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from detect.data import shapes
from detect.data.catalog import Annotation, Catalog, Entry, locate
from detect.data.folder import Folder, from_url, to_path
from detect.data.text import Json, located, read_json, to_name, to_number, to_points, to_records
from detect.data.walk import is_image
from detect.errors import InputError

_GEOMETRY = frozenset({"x", "y", "points", "rle", "vertices", "imageDataURL"})


def is_label_file(path: Path) -> bool:
    return path.suffix.lower() == ".json" and path.is_file()


def read(folder: Folder, named: Sequence[Path], search: bool) -> Catalog:
    """Read the `named` label files, and with `search` all others under the root."""
    files = {}
    for file in dict.fromkeys([*named, *(folder.with_suffix(".json") if search else [])]):
        with located(folder.name(file)):
            if tasks := _find_tasks(read_json(file)):
                files[file] = tasks
            elif file in named:
                raise InputError("expected a list of Label Studio's tasks")
    catalog = _read_files(folder, files, "annotations")
    if not any(entry.labelled for entry in catalog.entries):
        catalog = _read_files(folder, files, "predictions")
        catalog.warnings.append("No task has an annotation, so their predictions are the labels")
    return catalog


def _find_tasks(document: Any) -> list[Json]:
    """A file's tasks in the full form, or none if it is JSON of another kind."""
    records = document if isinstance(document, list) else [document]
    if not all(isinstance(record, dict) for record in records):
        return []
    if any(isinstance(record.get("data"), dict) for record in records):
        return records
    return list(map(_expand, records)) if any("annotation_id" in r for r in records) else []


def _expand(row: Json) -> Json:
    """A task from a row of JSON-MIN, which has the data and each tool's regions side by side."""
    results = [
        # A box and its labels may come from two tools, and then share only their geometry.
        {**value, "value": value, "id": str([value.get(key) for key in ("x", "y", "points")])}
        for values in row.values()
        if isinstance(values, list)
        for value in values
        if isinstance(value, dict)
    ]
    is_labelled = results or row.get("annotation_id") is not None
    annotations = [{"result": results}] if is_labelled else []
    return {"id": row.get("id"), "data": row, "annotations": annotations}


def _read_files(folder: Folder, files: dict[Path, list[Json]], key: str) -> Catalog:
    catalog = Catalog(folder)
    for file, tasks in files.items():
        split = folder.split_of_labels(file)
        entries = catalog.label_files[file] = []
        for number, task in enumerate(tasks, 1):
            place = f"task {task.get('id') or f'number {number}'}"
            with located(f"{folder.name(file)}: {place}"):
                entry = locate(folder, _find_reference(task.get("data")), file, split)
            with entry.reading(place):
                if (chosen := _choose(task, key, entry)) is None:
                    entry.labelled = False
                else:
                    _read_results(to_records(chosen, "result"), entry)
            entries.append(entry)
            catalog.add(entry, split or folder.split_of(entry.image))
    return catalog


def _find_reference(data: object) -> str:
    """The image's address. Its key is whatever the project's template calls it."""
    fields = data.items() if isinstance(data, dict) else ()
    texts = {key: value for key, value in fields if isinstance(value, str)}
    images = {text for text in texts.values() if is_image(to_path(from_url(text)))}
    if "image" not in texts and len(images) != 1:
        raise InputError(f"expected one image in its data; got {len(images)}")
    return texts["image"] if "image" in texts else images.pop()


def _choose(task: Json, key: str, entry: Entry) -> Json | None:
    """The annotation marked as ground truth, or else the newest that was not skipped."""
    if key == "annotations" and key not in task:
        key = "completions"  # Its name before version 1.
    listed = task.get(key)
    # An export may give predictions by their ids alone.
    if not listed or (isinstance(listed, list) and all(type(item) is int for item in listed)):
        return None
    done = [a for a in to_records(task, key) if not (a.get("was_cancelled") or a.get("skipped"))]
    if len(done) > 1:
        cause = "Of several annotations, the ground truth or else the newest is used"
        entry.notes.append((cause, entry.image.name))

    def rank(annotation: Json) -> tuple[bool, str]:
        time = annotation.get("updated_at") or annotation.get("created_at") or ""
        return bool(annotation.get("ground_truth")), str(time)

    return max(reversed(done), key=rank, default=None)


def _read_results(results: list[Json], entry: Entry) -> None:
    # A region's shape, labels and choices may be separate results with the same id.
    regions: dict[str, Json] = defaultdict(dict)
    for number, result in enumerate(results, 1):
        value = result.get("value")
        if isinstance(value, dict):
            name = f"region {result.get('id') or f'number {number}'}"
            if any(regions[name][key] != value[key] for key in value.keys() & regions[name]):
                name = f"region number {number}"
            if str(result.get("type")).endswith("labels"):
                regions[name].setdefault(result["type"], [])
            regions[name].update(value)
            entry.state_size(result.get("original_height"), result.get("original_width"))
    if entry.stated_size == (1, 1):  # Written when the image had not loaded yet.
        entry.stated_size = None
    entry.normalised = entry.stated_size is None
    drawn = []
    for name, value in regions.items():
        if not _GEOMETRY.isdisjoint(value):
            with located(name[:60]):
                drawn.append((_read_region(value, entry), None))
    shapes.add_shapes(entry, drawn)


def _read_region(value: Json, entry: Entry) -> Annotation | str:
    height, width = entry.stated_size or (1, 1)

    def pixels(x_key: str, y_key: str) -> tuple[float, float]:
        x, y = (to_number(value.get(key), key) for key in (x_key, y_key))
        return x * width / 100, y * height / 100

    if "x" in value and "height" not in value and "radiusX" not in value:
        if "rectanglelabels" in value:
            raise InputError("height is missing")
        return "keypoint"
    name = _read_name(value)
    degrees = to_number(value.get("rotation") or 0, "rotation")
    if degrees and entry.normalised:
        raise InputError("a rotated shape needs original_width and original_height")
    if "rle" in value:
        return shapes.painted(name, _decode(value["rle"], *shapes.canvas_size(entry)), 0, 0, entry)
    if "points" in value:
        points = np.reshape(to_points(value["points"]), (-1, 2)) * (width, height) / 100
        return shapes.polygon(name, points.ravel().tolist())
    if value.keys().isdisjoint("xy"):
        raise InputError("only rectangles, polygons, ellipses and brush masks are read")
    x, y = pixels("x", "y")
    if "radiusX" in value:
        return shapes.ellipse(name, x, y, *pixels("radiusX", "radiusY"), degrees)
    dx, dy = pixels("width", "height")
    box = entry.sort_corners(x, y, x + dx, y + dy)
    return Annotation(name, shapes.rotated(box, degrees, pivot=(x, y)))


def _read_name(value: Json) -> str:
    keys = [key for key in value if key.endswith("labels")] or value.keys() & {"choices"}
    if not keys:
        return "object"  # The project's tool has no labels.
    lists = [value[key] if isinstance(value[key], list) else [value[key]] for key in keys]
    names = sorted({to_name(name) for names in lists for name in names})
    if len(names) != 1:
        raise InputError(f"expected one label; got {', '.join(names) or 'none'}")
    return names[0]


def _decode(rle: Any, height: int, width: int) -> np.ndarray:
    """A brush mask, which is the alpha of an RGBA picture packed into a stream of bits.

    The header gives the number of values, the bits per value, and four widths for run lengths.
    Each run then says if it repeats one value, which width it uses, its length, and its values.
    """
    position = 0

    def take(count: int) -> int:
        nonlocal position
        position += count
        if position > len(bits):
            raise ValueError
        return int(bits[position - count : position], 2)

    try:
        bits = "".join(f"{byte:08b}" for byte in bytes(list(rle)))
        total, depth = take(32), take(5) + 1
        widths = [take(4) + 1 for _ in range(4)]
        if total != 4 * height * width:
            raise ValueError
        values, start = np.zeros(total, bool), 0
        while start < total:
            repeats = take(1)
            length = take(widths[take(2)]) + 1
            run = [take(depth) > 0 for _ in range(1 if repeats else length)]
            values[start : start + length] = run
            start += length
    except (TypeError, ValueError):
        raise InputError("the brush mask is damaged, or not of the image's size") from None
    return values[3::4].reshape(height, width)
