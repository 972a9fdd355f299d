"""YOLO: one text file per image, with boxes or polygons in fractions of its size."""

import re
from pathlib import Path
from typing import Any

import yaml

from detect.data.catalog import MOST_OVERSHOOT, Annotation, Catalog, Entry, declare, locate
from detect.data.folder import SPLIT_WORDS, Folder, image_key, to_path
from detect.data.text import (
    MAX_IMAGE_LABEL_BYTES,
    fold,
    located,
    read_lines,
    read_text,
    to_name,
    to_number,
)
from detect.errors import InputError

_NAME_FILES = ("classes.txt", "labels.txt", "_classes.txt", "_darknet.labels")

Settings = dict[str, Any]


def read(folder: Folder) -> Catalog:
    catalog = Catalog(folder)
    settings_file, settings = _find_settings(folder)
    with located(folder.name(settings_file) if settings_file else folder.root):
        names = _names_in(settings["names"]) if settings else _names_beside(folder)
        catalog.declared = declare((name, index + 1) for index, name in names.items())
        points, dimensions = _keypoint_shape(settings)
    for entry, file in _pair(folder):
        if file:
            _read_rows(entry, file, names, points, dimensions)
        catalog.add(entry, folder.split_of(entry.image))
    if all(not entry.labelled for entry in catalog.entries):
        return catalog
    if not names:
        used = {int(item.name) for entry in catalog.entries for item in entry.objects}
        catalog.declared = {str(index): index + 1 for index in sorted(used)}
        catalog.warnings.append("No data.yaml or classes.txt names the classes: they keep numbers")
    if points:
        catalog.keypoint_names = dict.fromkeys(catalog.declared, tuple(map(str, range(points))))
    catalog.adopt_lists()
    if settings_file:
        _adopt_splits(catalog, settings_file, settings)
    _accept_negatives(catalog, folder)
    return catalog


def _find_settings(folder: Folder) -> tuple[Path | None, Settings]:
    """The nearest YAML file with class names, `data.yaml` before others."""
    nearest: tuple[Path | None, Settings] = None, {}
    files = folder.with_suffix(".yaml", ".yml")
    for file in sorted(files, key=lambda file: (len(file.parts), file.stem != "data")):
        chosen, settings = nearest
        if chosen and (file.parent == chosen.parent or len(file.parts) > len(chosen.parts)):
            continue
        with located(folder.name(file)):
            if not (other := _read_settings(file)):
                continue
            if chosen and other["names"] != settings["names"]:
                raise InputError(f"its names differ from those of {folder.name(chosen)}")
        nearest = nearest if chosen else (file, other)
    return nearest


def _read_settings(file: Path) -> Settings:
    try:
        # Every value stays text, or else a class called `no` would become False.
        settings = yaml.load(read_text(file), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(f"the YAML is damaged: {' '.join(str(error).split())}") from None
    return settings if isinstance(settings, dict) and "names" in settings else {}


def _names_in(names: object) -> dict[int, str]:
    if isinstance(names, list):
        return dict(enumerate(map(to_name, names)))
    if isinstance(names, dict):
        return dict(sorted((_to_index(key), to_name(name)) for key, name in names.items()))
    raise InputError(f"names must be a list, or a mapping from numbers; got {names!r}")


def _is_name_file(file: Path) -> bool:
    return file.name.lower() in _NAME_FILES or file.suffix == ".names"


def _names_beside(folder: Folder) -> dict[int, str]:
    """The names that labelImg, Darknet, CVAT and Label Studio list, one a line."""
    longest: list[str] = []
    for file in filter(_is_name_file, folder.files):
        with located(folder.name(file)):
            names = list(map(to_name, read_lines(file).values()))
            if any(ours != theirs for ours, theirs in zip(names, longest)):
                raise InputError(f"it disagrees with another, which has {', '.join(longest)}")
        longest = max(longest, names, key=len)
    return dict(enumerate(longest))


def _keypoint_shape(settings: Settings) -> tuple[int, int]:
    shape = settings.get("kpt_shape", ["0", "3"])
    if not (isinstance(shape, list) and len(shape) == 2 and shape[1] in ("2", "3")):
        raise InputError(f"kpt_shape must be a number of keypoints, and 2 or 3; got {shape!r}")
    return _to_index(shape[0]), int(shape[1])


def _pair(folder: Folder) -> list[tuple[Entry, Path | None]]:
    """Each image with its label file if it has one, and each label file that lost its image."""
    files = [file for file in folder.with_suffix(".txt") if not _is_name_file(file)]
    located_files = [(locate(folder, file.stem, file), file) for file in files]
    homes = {file.parent for entry, file in located_files if not entry.error}
    pairs: list[tuple[Entry, Path | None]] = [
        (entry, file)
        for entry, file in located_files
        if not entry.error
        or (
            (file.parent in homes or "labels" in map(fold, folder.parts(file)))
            and _starts_like_labels(file)
        )
    ]
    paired = {entry.image for entry, _ in pairs}
    pairs += [
        (Entry(image, folder.name(image), labelled=False), None)
        for image in folder.images
        if image not in paired
    ]
    return sorted(pairs, key=lambda pair: pair[0].image.parts)


def _starts_like_labels(file: Path) -> bool:
    """Tell a label file from notes and image lists in the same folder."""
    try:
        first = next(iter(read_lines(file, MAX_IMAGE_LABEL_BYTES).values()), None)
    except InputError:
        return False
    if first is None:
        return file.stem.lower() not in SPLIT_WORDS
    return bool(re.fullmatch(r"\d+([\s,;]+[-+.\deE]+){2,}", first))


def _read_rows(
    entry: Entry, file: Path, names: dict[int, str], points: int, dimensions: int
) -> None:
    entry.normalised = True
    with entry.reading():
        for number, line in read_lines(file, MAX_IMAGE_LABEL_BYTES).items():
            if fields := _split_fields(line.partition("#")[0]):
                with located(f"line {number}"):
                    entry.objects.append(_read_row(entry, fields, names, points, dimensions))


def _split_fields(line: str) -> list[str]:
    """Commas separate values, unless other separators do and leave them as decimal commas."""
    fields = re.findall(r"[^\s;]+", line)
    if len(fields) < 5 or any(field.startswith(",") or field.endswith(",") for field in fields):
        fields = [field.strip() for field in line.split(",")] if "," in line else fields
    while fields and not fields[-1]:
        fields.pop()
    return [field.strip('"') for field in fields]


def _to_index(text: object) -> int:
    index = to_number(text, "the class index")
    if index < 0 or not index.is_integer():
        raise InputError(f"the class index must be a whole number from 0; got {text!r}")
    return int(index)


def _read_row(
    entry: Entry, fields: list[str], names: dict[int, str], points: int, dimensions: int
) -> Annotation:
    index = _to_index(fields[0])
    if names and index not in names:
        raise InputError(f"unknown class index {index}; the class list ends at {max(names)}")
    name = names.get(index, str(index))
    values = [to_number(field, "a coordinate") for field in fields[1:]]
    keypoints = []
    if points and len(values) == 4 + points * dimensions:
        rows = [values[i : i + dimensions] for i in range(4, len(values), dimensions)]
        keypoints = [row if dimensions == 3 else [*row, 2.0 * (max(row) > 0)] for row in rows]
        values = values[:4]
    if len(values) < 4 or len(values) % 2:
        raise InputError(
            f"expected a class with 4 values for a box, or 3 or more points for a polygon; "
            f"got {len(values)} values"
        )
    if not -MOST_OVERSHOOT <= min(values) <= max(values) <= 1 + MOST_OVERSHOOT:
        worst = max(values, key=lambda value: abs(value - 0.5))
        raise InputError(f"the values are not normalised to the range 0 to 1; got {worst:g}")
    if len(values) == 4:
        x, y, width, height = values
        box = entry.sort_corners(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        return Annotation(name, box, keypoints=keypoints)
    xs, ys = values[::2], values[1::2]
    return Annotation(name, (min(xs), min(ys), max(xs), max(ys)), mask=[values])


def _adopt_splits(catalog: Catalog, file: Path, settings: Settings) -> None:
    """Follow the folders and image lists that the settings give for each split."""
    assert catalog.folder
    bases = (file.parent, file.parent / to_path(str(settings.get("path", ""))).name)
    for key, value in settings.items():
        if not (split := SPLIT_WORDS.get(key.lower())):
            continue
        entries = []
        for text in value if isinstance(value, list) else [value]:
            path = _find_beside(bases, str(text))
            if path and path.is_file():
                entries += catalog.read_list(path)
            elif path:
                entries += [e for e in catalog.entries if e.image.is_relative_to(path)]
        catalog.define_split(split, entries)


def _find_beside(bases: tuple[Path, ...], text: str) -> Path | None:
    """The longest ending of a path, perhaps another computer's, that exists here."""
    parts = [part for part in to_path(text).parts if part not in ("/", "..")]
    for start in range(len(parts)):
        for base in bases:
            if (path := base.joinpath(*parts[start:])).exists():
                return path
        if parts[start].lower() in SPLIT_WORDS:
            break  # A shorter ending would not be this split's.
    return None


def _accept_negatives(catalog: Catalog, folder: Folder) -> None:
    """An image without a label file is a negative, if others of its split have one.

    It is not if a label file bears its name but could not be paired with it, or is VOC's.
    """

    def home(image: Path) -> object:
        place = folder.split_of(image), "images" in map(fold, folder.parts(image))
        return place if any(place) else image.parent

    homes = {home(entry.image) for entry in catalog.entries if entry.labelled}
    doubtful = {image_key(e.image) for e in catalog.entries if e.error and not e.image.exists()}
    doubtful |= {fold(file.stem) for file in folder.with_suffix(".xml")}
    for entry in catalog.entries:
        if entry.labelled or image_key(entry.image) in doubtful:
            continue
        if home(entry.image) in homes:
            entry.labelled = True
            entry.notes.append(("Images with no label file count as negatives", entry.origin))
