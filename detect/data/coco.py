"""COCO: JSON files that each describe many images, with masks, crowds and keypoints."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detect.data import masks, shapes
from detect.data.catalog import Annotation, Box, Catalog, Entry, Polygons, declare, locate
from detect.data.folder import Folder
from detect.data.progress import shown
from detect.data.text import (
    Json,
    fold,
    located,
    read_json,
    to_name,
    to_number,
    to_numbers,
    to_records,
)
from detect.errors import InputError
from detect.structures import Rle

_KEYPOINTS = "person_keypoints_"
_OTHER_TASKS = ("captions_", "panoptic_", "stuff_")


def is_label_file(path: Path) -> bool:
    return path.suffix.lower() == ".json" and path.is_file()


def read(folder: Folder, named: Sequence[Path], search: bool) -> Catalog:
    """Read the `named` label files, and with `search` all others under the root."""
    catalog = Catalog(folder)
    files = dict.fromkeys([*named, *(_find_files(folder) if search else [])])
    splits = {file: folder.split_of_labels(file) for file in files}
    # Where files number a class differently, results should carry the scored file's id.
    for file in sorted(files, key=lambda file: (splits[file] != "test", splits[file] != "val")):
        document = _load(folder, file)
        if file not in named and _is_other_task(document):
            catalog.warnings.append(f"{folder.name(file)} has annotations, but no boxes: not read")
        elif file in named or _is_coco(document):
            with located(folder.name(file)):
                catalog.label_files[file] = _read_document(catalog, file, document, splits[file])
    for file in filter(catalog.label_files.__contains__, files):
        alias = file.stem.removeprefix("instances_") if "instances_" in file.stem else None
        for entry in catalog.label_files[file]:
            catalog.add(entry, splits[file] or folder.split_of(entry.image), alias)
    catalog.declared = dict(sorted(catalog.declared.items(), key=lambda item: item[1]))
    return catalog


def _find_files(folder: Folder) -> list[Path]:
    files = folder.with_suffix(".json")
    companions = set(map(_keypoint_file, files))
    return [f for f in files if f not in companions and not f.name.startswith(_OTHER_TASKS)]


def _keypoint_file(file: Path) -> Path | None:
    name = re.sub("^instances_", _KEYPOINTS, file.name)
    return file.with_name(name) if name != file.name and file.with_name(name).is_file() else None


def _load(folder: Folder, file: Path) -> Any:
    with located(folder.name(file)):
        return read_json(file)


def _is_coco(document: Any) -> bool:
    keys = ("images", "annotations")
    return isinstance(document, dict) and any(isinstance(document.get(key), list) for key in keys)


def _is_other_task(document: Any) -> bool:
    """Whether a file's annotations describe whole images, as tags and captions do."""
    records = document.get("annotations") if isinstance(document, dict) else None
    return (
        isinstance(records, list)
        and bool(records)
        and all(
            isinstance(record, dict) and "bbox" not in record and "segmentation" not in record
            for record in records
        )
    )


def _whole(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _key(identifier: object) -> str:
    """One spelling for 7, 7.0 and "7"."""
    return str(identifier) if type(identifier) is int else str(_whole(identifier)).strip()


def _read_document(catalog: Catalog, file: Path, document: Any, split: str | None) -> list[Entry]:
    assert catalog.folder
    entries = _read_images(catalog.folder, file, document, split)
    # A file that only lists images does not say that they are empty.
    is_list = split == "test" or "image_info" in file.name or not document.get("categories")
    if "annotations" not in document or (is_list and not document["annotations"]):
        for entry in entries.values():
            entry.labelled = False
        return list(entries.values())
    annotations = to_records(document, "annotations")
    categories = to_records(document, "categories")
    if companion := _keypoint_file(file):
        poses = _load(catalog.folder, companion)
        with located(companion.name):
            _copy_keypoints(to_records(poses, "categories"), categories, ("id",))
            identity = ("id", "image_id", "category_id")
            if lost := _copy_keypoints(to_records(poses, "annotations"), annotations, identity):
                cause = f"{lost} annotations are not in {file.name}, and are not used"
                catalog.warnings.append(f"{catalog.name(companion)}: {cause}")
    names = _read_categories(catalog, categories, annotations)
    for number, record in enumerate(shown(annotations, len(annotations), "boxes", 100_000), 1):
        image = _key(record.get("image_id"))
        try:
            if image not in entries:
                entries[image] = Entry(Path(f"{file} image id {image}"), catalog.name(file))
                raise InputError(f"unknown image id {image}")
            entry = entries[image]
            entry.objects.append(_read_object(catalog, record, names, entry))
        except InputError:
            with entries[image].reading(f"annotation {record.get('id', f'number {number}')}"):
                raise
    return list(entries.values())


def _read_images(folder: Folder, file: Path, document: Any, split: str | None) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    records = to_records(document, "images")
    for number, record in enumerate(shown(records, len(records), "image names", 20_000), 1):
        identifier = _whole(record.get("id"))
        name = record.get("file_name") or record.get("coco_url")
        if not isinstance(identifier, str | int) or not isinstance(name, str):
            raise InputError(f"image number {number} needs an id and a file_name")
        entry = locate(folder, name, file, split)
        entry.id = identifier
        with entry.reading(f"image {identifier}"):
            entry.state_size(record.get("height"), record.get("width"))
        first = entries.setdefault(_key(identifier), entry)
        if first is not entry and first.image != entry.image:
            raise InputError(f"{first.image.name} and {name} have the same id, {identifier}")
    return entries


def _read_categories(
    catalog: Catalog, categories: list[Json], annotations: list[Json]
) -> dict[str, str]:
    """Add a file's classes to the catalog, and return their names by the file's own ids."""
    used = {_key(record.get("category_id")) for record in annotations}
    parents = {str(record.get("supercategory")) for record in categories}
    names: dict[str, str] = {}
    numbered = []
    for position, record in enumerate(categories, 1):
        key = _key(record.get("id"))
        with located(f"category {key}"):
            name = to_name(record.get("name"))
        if name in parents and record.get("supercategory") == "none" and key not in used:
            continue  # Roboflow lists the project itself as a category.
        if names.setdefault(key, name) != name:
            raise InputError(f"the categories {names[key]!r} and {name!r} have the same id, {key}")
        numbered.append((name, int(key) if re.fullmatch(r"-?\d+", key) else position))
        if (points := record.get("keypoints")) and isinstance(points, list):
            catalog.keypoint_names[fold(name)] = tuple(map(str, points))
    catalog.add_classes(declare(numbered))
    return names


def _copy_keypoints(sources: list[Json], targets: list[Json], identity: Sequence[str]) -> int:
    """Give keypoints to the records with the same ids, and count the sources that have none."""

    def key(record: Json) -> tuple[str, ...]:
        return tuple(_key(record.get(field)) for field in identity)

    points = {key(record): record["keypoints"] for record in sources if record.get("keypoints")}
    for record in targets:
        record["keypoints"] = points.pop(key(record), record.get("keypoints"))
    return len(points)


def _read_object(catalog: Catalog, record: Json, names: dict[str, str], entry: Entry) -> Annotation:
    if (category := _key(record.get("category_id"))) not in names:
        raise InputError(f"unknown category id {category}")
    name = names[category]
    mask = _read_mask(record.get("segmentation"))
    item = Annotation(name, _read_box(record.get("bbox"), mask, entry), mask=mask)
    item.set_flags(record)
    if keypoints := record.get("keypoints"):
        item.keypoints = _read_keypoints(catalog, name, keypoints)
    if isinstance(attributes := record.get("attributes"), dict):
        # CVAT marks every brush mask as a crowd, only because it is stored as run lengths.
        if isinstance(mask, dict) and "occluded" in attributes:
            item.crowd = False
        item.set_flags(attributes)
        # It also exports a rotated box unturned. The box of an outline is already upright.
        if not mask:
            degrees = to_number(attributes.get("rotation") or 0, "rotation")
            item.box = shapes.rotated(item.box, degrees)
    return item


def _read_box(bbox: object, mask: Polygons | Rle | None, entry: Entry) -> Box:
    if not bbox and isinstance(mask, list) and any(mask):
        return shapes.bounds([value for polygon in mask for value in polygon])
    if not bbox and isinstance(mask, dict):
        rle = masks.from_run_lengths(mask, shapes.canvas_size(entry))
        return masks.box_of(rle) if rle else (0, 0, 0, 0)
    if len(values := to_numbers(bbox, "bbox")) != 4:
        raise InputError(f"bbox must be x, y, width and height; got {values}")
    x, y, width, height = values
    return entry.sort_corners(x, y, x + width, y + height)


def _read_mask(segmentation: Any) -> Polygons | Rle | None:
    if not segmentation:
        return None
    if isinstance(segmentation, dict):
        counts = segmentation.get("counts")
        if not isinstance(counts, str):
            counts = list(map(int, to_numbers(counts, "counts")))
        return {
            "size": list(map(int, to_numbers(segmentation.get("size"), "size"))),
            "counts": counts,
        }
    is_nested = isinstance(segmentation, list) and isinstance(segmentation[0], list)
    polygons = [
        to_numbers(p, "segmentation") for p in (segmentation if is_nested else [segmentation])
    ]
    if any(len(polygon) % 2 for polygon in polygons):
        raise InputError("a polygon has an odd number of coordinates")
    return polygons


def _read_keypoints(catalog: Catalog, name: str, keypoints: object) -> list[list[float]]:
    values = to_numbers(keypoints, "keypoints")
    numbered = tuple(map(str, range(len(values) // 3)))
    count = len(catalog.keypoint_names.setdefault(fold(name), numbered))
    if len(values) != 3 * count:
        raise InputError(
            f"expected x, y and visibility of {count} keypoints; got {len(values)} values"
        )
    return [values[start : start + 3] for start in range(0, len(values), 3)]
