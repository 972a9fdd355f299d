"""Several labelled folders as one dataset, such as a first batch and its later corrections."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from detect.data.catalog import Catalog, Entry
from detect.data.checks import inspect_entries
from detect.data.folder import Folder
from detect.data.formats import check_root, read_catalog
from detect.data.images import ImageInfo
from detect.data.recognise import readable_formats
from detect.data.text import fold, located, some
from detect.errors import InputError


@dataclass
class Joined(Catalog):
    """Its files are named from the folder that holds all the roots."""

    parts: dict[Path, Catalog] = field(default_factory=dict)
    top: Path = Path()

    def name(self, path: Path) -> str:
        return (path.relative_to(self.top) if path.is_relative_to(self.top) else path).as_posix()

    def _find(self, split: str) -> list[Entry] | None:
        """A split of the whole, one of the roots, or what the name means in each root."""
        if (entries := super()._find(split)) is not None:
            return entries
        path = Path(os.path.abspath(Path(split).expanduser()))  # noqa: PTH100
        named = [p.entries for root, p in self.parts.items() if path == root or split == root.name]
        found = named or [part._find(split) or [] for part in self.parts.values()]
        kept = set(self.entries)
        return [entry for own in found for entry in own if entry in kept or entry.error] or None


def read_roots(formats: Sequence[str], roots: Sequence[str], complete: bool, exif: bool) -> Catalog:
    """Read each root in its own format, and join them.

    Args:
        formats: One for each root, or one for all roots that do not look like another.
        complete: Whether a root that never names a class is known to show none of it.
    """
    parts = {}
    for number, root in enumerate(roots):
        path = check_root(formats[0], root)
        with located(root):
            format = formats[number] if len(formats) > 1 else _recognise(path, formats[0])
            parts[path] = read_catalog(format, root, [None])
    joined = Joined(None, parts=parts, top=Path(os.path.commonpath(list(parts))))
    for path, part in parts.items():
        joined.entries += part.entries
        joined.add_classes(part.declared)
        joined.warnings += [f"{joined.name(path)}: {warning}" for warning in part.warnings]
    _join_keypoints(joined)
    _mark_unlabelled(joined, complete)
    _drop_replaced(joined, exif)
    _join_splits(joined)
    return joined


def _recognise(root: Path, usual: str) -> str:
    seen = readable_formats(Folder(root))
    return seen.pop() if len(seen) == 1 else usual


def _join_keypoints(joined: Joined) -> None:
    """YOLO only numbers its keypoints, and pads each class's, so names from another root win."""
    listed = [
        (root, *pair) for root, p in joined.parts.items() for pair in p.keypoint_names.items()
    ]
    for root, name, points in sorted(listed, key=lambda row: row[2][0] == "0"):
        first = joined.keypoint_names.setdefault(fold(name), points)
        if first != points and (points[0] != "0" or len(points) < len(first)):
            raise InputError(f"{root} gives {name!r} other keypoints than another root")
    for item in (item for entry in joined.entries for item in entry.objects if item.keypoints):
        item.keypoints = item.keypoints[: len(joined.keypoint_names[fold(item.name)])]


def _class_names(catalog: Catalog) -> dict[str, str]:
    used = (item.name for entry in catalog.entries for item in entry.objects)
    return {fold(name): name for name in {*catalog.declared, *used}}


def _mark_unlabelled(joined: Joined, complete: bool) -> None:
    """An image says nothing of a class that its root never names."""
    every = _class_names(joined)
    for path, part in joined.parts.items():
        lacking = frozenset(() if complete else every.keys() - _class_names(part).keys())
        for entry in part.entries:
            entry.unlabelled = lacking
        if lacking:
            names = some(sorted(every[key] for key in lacking))
            joined.warnings.append(
                f"{joined.name(path)} never names {names}, so its photos give no negatives for "
                "that; set data.complete=true if they show none"
            )


def _drop_replaced(joined: Joined, exif: bool) -> None:
    """Where roots share a photo, the last one's labels count, for the classes that it names."""
    every = frozenset(_class_names(joined))
    settled: dict[str, frozenset[str]] = defaultdict(frozenset)
    replaced = []
    for part in reversed(joined.parts.values()):
        entries, later = [entry for entry in part.entries if entry.labelled], dict(settled)
        for entry, info in zip(entries, inspect_entries(entries, exif)):
            if isinstance(info, ImageInfo):
                settled[info.digest] |= every - entry.unlabelled
                if taken := later.get(info.digest, frozenset()) - entry.unlabelled:
                    entry.objects = [item for item in entry.objects if fold(item.name) not in taken]
                    entry.unlabelled |= taken
                    replaced.append(entry)
    gone = {entry for entry in replaced if entry.unlabelled == every}
    joined.entries = [entry for entry in joined.entries if entry not in gone]
    if names := [joined.name(entry.image) for entry in replaced]:
        cause = "Photos are also in a later root, whose labels replace theirs"
        joined.warnings.append(f"{cause} ({len(names)}): {some(names, 3)}")


def _join_splits(joined: Joined) -> None:
    """Splits join by name. Beside roots that have splits, one without any is for training."""
    for part in joined.parts.values():
        if set(part.splits.get("train", ())) == set(part.splits.get("val", ())):
            # A YOLO set with no split of its own names its images for both.
            part.splits = {k: v for k, v in part.splits.items() if k not in ("train", "val")}
    names, kept = [name for p in joined.parts.values() for name in p.splits], set(joined.entries)
    training = {"train", "trainval"}
    for name in dict.fromkeys(names):
        for part in joined.parts.values():
            entries = part.splits.get(name, [])
            if name in training and not entries:
                other = part.splits.get("train") or part.splits.get("trainval")
                held = {*part.splits.get("val", ()), *part.splits.get("test", ())}
                entries = other or [entry for entry in part.entries if entry not in held]
            joined.splits.setdefault(name, []).extend(e for e in entries if e in kept)
