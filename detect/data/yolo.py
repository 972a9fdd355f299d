"""YOLO: one text file per image, with boxes or polygons in fractions of its size."""

import re
from pathlib import Path
from typing import Any

import yaml

from detect.data.catalog import Catalog, Entry, declare, locate
from detect.data.folder import Folder, to_path
from detect.data.progress import shown
from detect.data.split_names import SPLIT_WORDS
from detect.data.text import (
    MAX_IMAGE_LABEL_BYTES,
    fold,
    located,
    read_json,
    read_lines,
    read_text,
    to_name,
    to_records,
)
from detect.data.walk import is_image
from detect.data.yolo_rows import add_objects, guess_keypoint_shape, read_rows, to_index
from detect.errors import InputError

_NAME_FILES = ("classes.txt", "labels.txt", "_classes.txt", "_darknet.labels")

Settings = dict[str, Any]


def read(folder: Folder) -> Catalog:
    catalog = Catalog(folder)
    settings_file, settings = _find_settings(folder)
    with located(folder.name(settings_file) if settings_file else folder.root):
        names = _names_in(settings["names"]) if settings else _names_beside(folder)
        names = _follow_notes(folder, names, is_plain_list=not settings)
        catalog.declared = declare((name, index + 1) for index, name in names.items())
        points, dimensions = _keypoint_shape(settings)
    pairs = _pair(folder)
    rows = {
        entry: read_rows(entry, file) if file else {}
        for entry, file in shown(pairs, len(pairs), "label files", least=20_000)
    }
    all_rows = [row for own in rows.values() for row in own.values()]
    if "kpt_shape" not in settings and (shape := guess_keypoint_shape(all_rows)):
        raise InputError(
            "the rows could be polygons, but look like boxes with keypoints; state which in a "
            f"data.yaml with the class names: kpt_shape: {list(shape)}, or [0, 2] for polygons"
        )
    for entry, own in rows.items():
        add_objects(entry, own, names, (points, dimensions))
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
        return dict(sorted((to_index(key), to_name(name)) for key, name in names.items()))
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


def _follow_notes(folder: Folder, names: dict[int, str], is_plain_list: bool) -> dict[int, str]:
    """Label Studio numbers classes as its notes.json says, and not by their line in classes.txt."""
    for file in (file for file in folder.files if file.name == "notes.json"):
        with located(folder.name(file)):
            notes = read_json(file)
            if not (isinstance(notes, dict) and "categories" in notes):
                continue
            records = to_records(notes, "categories")
            noted = {to_index(r.get("id")): to_name(r.get("name")) for r in records}
            if not names or (is_plain_list and list(names.values()) == list(noted.values())):
                return dict(sorted(noted.items()))
            if names != noted and sorted(names.values()) == sorted(noted.values()):
                raise InputError(
                    "it numbers the classes unlike the class list; remove the wrong one"
                )
    return names


def _keypoint_shape(settings: Settings) -> tuple[int, int]:
    shape = settings.get("kpt_shape", ["0", "3"])
    if not (isinstance(shape, list) and len(shape) == 2 and shape[1] in ("2", "3")):
        raise InputError(f"kpt_shape must be a number of keypoints, and 2 or 3; got {shape!r}")
    return to_index(shape[0]), int(shape[1])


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


def _adopt_splits(catalog: Catalog, file: Path, settings: Settings) -> None:
    """Follow the folders, image lists and images that the settings give for each split."""
    assert catalog.folder
    bases: tuple[Path, ...] = file.parent, catalog.folder.root
    if home := _find_beside(bases, str(settings.get("path", ""))):
        bases = home, *bases
    listed: dict[str, list[Entry]] = {}
    for key, value in settings.items():
        if not (split := SPLIT_WORDS.get(key.lower())):
            continue
        entries = listed.setdefault(split, [])
        for text in value if isinstance(value, list) else [value]:
            if not (path := _find_beside(bases, str(text))):
                if text not in ("", "null", "~") and split not in ("test", *catalog.splits):
                    catalog.warnings.append(f"{catalog.name(file)}: {key}: {text} is missing")
            elif path.is_dir():
                entries += [e for e in catalog.entries if _is_in(e, path, catalog.folder)]
            else:
                entries += catalog.entries_of(path) if is_image(path) else catalog.read_list(path)
    used = [entry for entries in listed.values() for entry in entries]
    if home and used and all(_is_in(entry, home, catalog.folder) for entry in used):
        # What lies outside `path` is another dataset, whatever its folders are called.
        catalog.entries = [e for e in catalog.entries if _is_in(e, home, catalog.folder)]
        kept = set(catalog.entries)
        splits = {split: [e for e in own if e in kept] for split, own in catalog.splits.items()}
        catalog.splits = {split: own for split, own in splits.items() if own}
    for split, entries in listed.items():
        catalog.define_split(split, entries)


def _is_in(entry: Entry, path: Path, folder: Folder) -> bool:
    """Whether an image is in a folder. A missing one is where its label file implies."""
    parts, top = folder.parts(entry.image), folder.parts(path)
    if entry.error and parts[: len(top)] != top:
        parts = tuple("images" if part == "labels" else part for part in parts)
    return parts[: len(top)] == top


def _find_beside(bases: tuple[Path, ...], text: str) -> Path | None:
    """The longest ending of a path, perhaps another computer's, that exists here."""
    parts = [part for part in to_path(text).parts if part not in ("/", "..")]
    if text.strip() in (".", "./"):
        return bases[0]
    for start in range(len(parts)):
        for base in bases:
            if (path := base.joinpath(*parts[start:])).exists():
                return path
        if parts[start].lower() in SPLIT_WORDS:
            break  # A shorter ending would not be this split's.
    return None


def _accept_negatives(catalog: Catalog, folder: Folder) -> None:
    """An image without a label file is a negative, if others of its split have one.

    It is not if another format's label file bears its name. Nor is it if a label file of its
    split found no image, since that may be its own under a changed name.
    """

    def home(image: Path) -> object:
        place = folder.split_of(image), "images" in map(fold, folder.parts(image))
        return place if any(place) else image.parent

    homes = {home(entry.image) for entry in catalog.entries if entry.labelled}
    orphans = {
        folder.split_of(e.image) for e in catalog.entries if e.error and not e.image.exists()
    }
    foreign = {fold(file.stem) for file in folder.with_suffix(".xml", ".json")}
    for entry in catalog.entries:
        if entry.labelled or fold(entry.image.stem) in foreign:
            continue
        if not orphans.isdisjoint([None, folder.split_of(entry.image)]):
            continue
        if home(entry.image) in homes:
            entry.labelled = True
            entry.notes.append(("Images with no label file count as negatives", entry.origin))
