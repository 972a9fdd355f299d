"""COCO: JSON files that each describe many images, with masks, crowds and keypoints."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detect.data.catalog import Annotation, Catalog, Entry, Polygons, declare, locate
from detect.data.folder import Folder, split_named_by
from detect.data.text import fold, located, read_bytes, to_flag, to_name, to_number
from detect.errors import InputError
from detect.structures import Rle

Json = dict[str, Any]

_KEYPOINTS = "person_keypoints_"
_OTHER_TASKS = ("captions_", "panoptic_", "stuff_")


def is_label_file(path: Path) -> bool:
    return path.suffix.lower() == ".json" and path.is_file()


def read(folder: Folder, named: Sequence[Path], search: bool) -> Catalog:
    """Read the `named` label files, and with `search` all others under the root."""
    catalog = Catalog(folder)
    files = dict.fromkeys([*named, *(_find_files(folder) if search else [])])
    splits = {file: split_named_by(*folder.parts(file)) for file in files}
    # Where files number a class differently, results should carry the scored file's id.
    for file in sorted(files, key=lambda file: (splits[file] != "test", splits[file] != "val")):
        document = _load(folder, file)
        if file in named or _is_coco(document):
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
        data = read_bytes(file)
        try:
            return json.loads(data)
        except UnicodeDecodeError:
            raise InputError("the encoding is unknown; save the file as UTF-8") from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"the JSON is damaged or cut off: {error}") from None


def _is_coco(document: Any) -> bool:
    keys = ("images", "annotations")
    return isinstance(document, dict) and any(isinstance(document.get(key), list) for key in keys)


def _records(document: Any, key: str) -> list[Json]:
    records = document.get(key) if isinstance(document, dict) else None
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise InputError(f"expected COCO labels, with a list of objects under {key!r}")
    return records


def _whole(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _key(identifier: object) -> str:
    """One spelling for 7, 7.0 and "7"."""
    return str(_whole(identifier)).strip()


def _read_document(catalog: Catalog, file: Path, document: Any, split: str | None) -> list[Entry]:
    assert catalog.folder
    entries = _read_images(catalog.folder, file, document, split)
    if "annotations" not in document or (split == "test" and not document["annotations"]):
        for entry in entries.values():
            entry.labelled = False
        return list(entries.values())
    annotations = _records(document, "annotations")
    categories = _records(document, "categories")
    if companion := _keypoint_file(file):
        poses = _load(catalog.folder, companion)
        with located(companion.name):
            _copy_keypoints(_records(poses, "categories"), categories, ("id",))
            identity = ("id", "image_id", "category_id")
            if lost := _copy_keypoints(_records(poses, "annotations"), annotations, identity):
                cause = f"{lost} annotations are not in {file.name}, and are not used"
                catalog.warnings.append(f"{catalog.name(companion)}: {cause}")
    names = _read_categories(catalog, categories, annotations)
    for number, record in enumerate(annotations, 1):
        image = _key(record.get("image_id"))
        place = f"annotation {record.get('id', f'number {number}')}"
        if image not in entries:
            entries[image] = Entry(Path(f"{file} image id {image}"), catalog.name(file))
            entries[image].error = f"{catalog.name(file)}: {place}: unknown image id {image}"
        with entries[image].reading(place):
            entries[image].objects.append(_read_object(catalog, record, names, entries[image]))
    return list(entries.values())


def _read_images(folder: Folder, file: Path, document: Any, split: str | None) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for number, record in enumerate(_records(document, "images"), 1):
        identifier = _whole(record.get("id"))
        name = record.get("file_name") or record.get("coco_url")
        if not isinstance(identifier, str | int) or not isinstance(name, str):
            raise InputError(f"image number {number} needs an id and a file_name")
        entry = locate(folder, name, file, split)
        entry.id = identifier
        with entry.reading(f"image {identifier}"):
            entry.state_size(*(to_number(record.get(s) or 0, s) for s in ("height", "width")))
        first = entries.setdefault(_key(identifier), entry)
        if first.image != entry.image:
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
    known = set(map(fold, catalog.declared))
    for name, number in declare(numbered).items():
        if fold(name) not in known:
            taken = catalog.declared.values()
            catalog.declared[name] = max(taken) + 1 if number in taken else number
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
    if not record.get("bbox") and isinstance(mask, list) and any(mask):
        flat = [value for polygon in mask for value in polygon]
        box = min(flat[::2]), min(flat[1::2]), max(flat[::2]), max(flat[1::2])
    elif len(values := _numbers(record.get("bbox"), "bbox")) == 4:
        x, y, width, height = values
        box = entry.sort_corners(x, y, x + width, y + height)
    else:
        raise InputError(f"bbox must be x, y, width and height; got {values}")
    return Annotation(
        name,
        box,
        difficult=any(to_flag(record.get(key), key) for key in ("difficult", "ignore")),
        crowd=to_flag(record.get("iscrowd"), "iscrowd"),
        mask=mask,
        keypoints=_read_keypoints(catalog, name, record.get("keypoints")),
    )


def _numbers(values: object, name: str) -> list[float]:
    if not isinstance(values, list):
        raise InputError(f"{name} must be a list of numbers; got {str(values)[:40]}")
    return [to_number(value, name) for value in values]


def _read_mask(segmentation: Any) -> Polygons | Rle | None:
    if not segmentation:
        return None
    if isinstance(segmentation, dict):
        counts = segmentation.get("counts")
        if not isinstance(counts, str):
            counts = list(map(int, _numbers(counts, "counts")))
        return {
            "size": list(map(int, _numbers(segmentation.get("size"), "size"))),
            "counts": counts,
        }
    is_nested = isinstance(segmentation, list) and isinstance(segmentation[0], list)
    polygons = [
        _numbers(p, "segmentation") for p in (segmentation if is_nested else [segmentation])
    ]
    if any(len(polygon) % 2 for polygon in polygons):
        raise InputError("a polygon has an odd number of coordinates")
    return polygons


def _read_keypoints(catalog: Catalog, name: str, keypoints: object) -> list[list[float]]:
    if not keypoints:
        return []
    values = _numbers(keypoints, "keypoints")
    numbered = tuple(map(str, range(len(values) // 3)))
    count = len(catalog.keypoint_names.setdefault(fold(name), numbered))
    if len(values) != 3 * count:
        raise InputError(
            f"expected x, y and visibility of {count} keypoints; got {len(values)} values"
        )
    return [values[start : start + 3] for start in range(0, len(values), 3)]
