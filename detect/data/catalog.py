"""What every reader returns: labels as their files state them, before any image is opened."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from detect.data.folder import Folder, image_key, to_path
from detect.data.images import ImageInfo
from detect.data.split_names import SPLIT_WORDS
from detect.data.text import fold, located, read_lines, some, to_flag, to_number
from detect.errors import InputError
from detect.structures import Rle, Sample

Box = tuple[float, float, float, float]
Polygons = list[list[float]]

MOST_OVERSHOOT = 0.1
"""How far a normalised coordinate may lie outside the range 0 to 1."""
SWAPPED = "Corners were swapped, and are now sorted"


@dataclass(slots=True)
class Annotation:
    """One object. Its coordinates are zero-based and half-open, and not yet clipped."""

    name: str
    box: Box
    difficult: bool = False
    crowd: bool = False
    mask: Polygons | Rle | None = None
    keypoints: Sequence[Sequence[float]] = ()
    """Rows of x, y and visibility."""

    def set_flags(self, stated: Mapping[str, object]) -> None:
        """Take `difficult` and `crowd` from an object's attributes, under their usual names."""
        for key in ("difficult", "ignore"):
            if key in stated and to_flag(stated[key], key):
                self.difficult = True
        for key in ("iscrowd", "is_crowd"):
            if key in stated and to_flag(stated[key], key):
                self.crowd = True


@dataclass(eq=False)
class Entry:
    """One image and what one label file says about it."""

    image: Path
    """Where the image is, or else where it was expected."""
    origin: str
    """The label file, as messages name it."""
    objects: list[Annotation] = field(default_factory=list)
    id: str | int | None = None
    stated_size: tuple[float, float] | None = None
    normalised: bool = False
    """Whether coordinates are fractions of the image's size."""
    instance_map: Path | None = None
    """A picture whose pixels are `i + 1` on object `i`."""
    labelled: bool = True
    """False if nothing says what the image shows, so that it is not a negative either."""
    unlabelled: frozenset[str] = frozenset()
    """The folded names of the classes that its labels say nothing of."""
    drawn: Sample | None = None
    """The finished sample, for an image that has no file."""
    info: ImageInfo | InputError | None = None
    """What decoding the image gave, once `inspect_entries` has done so."""
    error: str | None = None
    notes: list[tuple[str, str]] = field(default_factory=list)
    """The cause and the place of each warning."""

    @contextmanager
    def reading(self, *places: str) -> Iterator[None]:
        """Keep the block's `InputError` as the reason to leave this image out."""
        try:
            yield
        except InputError as error:
            self.error = self.error or ": ".join([self.origin, *places, str(error)])

    def sort_corners(self, x1: float, y1: float, x2: float, y2: float) -> Box:
        if x1 <= x2 and y1 <= y2:
            return x1, y1, x2, y2
        self.notes.append((SWAPPED, f"{self.image.name} in {self.origin}"))
        return min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)

    def state_size(self, height: object, width: object) -> None:
        """Record the size that the labels assume. Tools write 0 when they do not know it."""
        size = to_number(height or 0, "height"), to_number(width or 0, "width")
        if min(size) > 0:
            self.stated_size = size


@dataclass
class Catalog:
    """All entries of a dataset, and its own splits."""

    folder: Folder | None
    entries: list[Entry] = field(default_factory=list)
    splits: dict[str, list[Entry]] = field(default_factory=dict)
    """By `train`, `val`, `trainval`, `test`, or another name that the dataset uses."""
    label_files: dict[Path, list[Entry]] = field(default_factory=dict)
    """For formats in which one file describes many images."""
    declared: dict[str, int] = field(default_factory=dict)
    """The id of each class, if the dataset has a class list."""
    keypoint_names: dict[str, tuple[str, ...]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def add(self, entry: Entry, *splits: str | None) -> None:
        self.entries.append(entry)
        for split in dict.fromkeys(splits):
            if split:
                self.splits.setdefault(split, []).append(entry)

    def add_unlabelled(self) -> None:
        """Add the folder's images that no label file describes."""
        assert self.folder
        paired = {entry.image for entry in self.entries}
        for image in self.folder.images:
            if image not in paired:
                entry = Entry(image, self.name(image), labelled=False)
                self.add(entry, self.folder.split_of(image))

    def add_classes(self, declared: dict[str, int]) -> None:
        """Join one file's class list to the others', by name. An id that is taken changes."""
        known, taken = set(map(fold, self.declared)), set(self.declared.values())
        for name, number in declared.items():
            if fold(name) not in known:
                self.declared[name] = max(taken) + 1 if number in taken else number
                taken.add(self.declared[name])

    def name(self, path: Path) -> str:
        return self.folder.name(path) if self.folder else path.as_posix()

    def select(self, split: str) -> list[Entry]:
        """The entries of a split's name, a file, a folder, `all`, or several joined by `+`."""
        if split == "all":
            return merge(self.entries)
        if (entries := self._find(split)) is not None:
            return merge(entries)
        if "+" in split.strip("+"):
            return merge(entry for part in split.split("+") for entry in self.select(part))
        where = f" in {self.folder.root}" if self.folder else ""
        raise InputError(
            f"there is no split, label file or image list {split!r}{where}; "
            f"choose from {some([*self.splits, 'all'], 20)}"
        )

    def _find(self, split: str) -> list[Entry] | None:
        path = self.folder.root / to_path(split) if self.folder else None
        if path and path in self.label_files:
            return self.label_files[path]
        for name in (split, SPLIT_WORDS.get(split.lower(), split)):
            if name in self.splits:
                return self.splits[name]
        if split == "trainval" and {"train", "val"} <= self.splits.keys():
            return self.splits["train"] + self.splits["val"]
        if not (self.folder and path and split):
            return None
        if path.is_dir():
            inside = [
                entry
                for entry in self.entries
                if entry.image.is_relative_to(path)
                or (self.folder.root / entry.origin).is_relative_to(path)
            ]
            return inside or None
        if path.is_file():
            own = [entry for entry in self.entries if entry.origin == self.name(path)]
            return own or self.read_list(path)
        lists = [file for file in self._list_files() if file.stem == split]
        return [entry for file in lists for entry in self.read_list(file)] if lists else None

    def adopt_lists(self) -> None:
        """Let image lists such as `train.txt` define the splits, in place of folder names."""
        listed: dict[str, list[Entry]] = defaultdict(list)
        for file in self._list_files():
            if split := SPLIT_WORDS.get(file.stem.lower()):
                listed[split] += self.read_list(file)
        for split, entries in listed.items():
            self.define_split(split, entries)

    def define_split(self, split: str, entries: list[Entry]) -> None:
        """Replace a split. Listed images that are missing join the catalog, to be reported."""
        if entries:
            self.splits[split] = entries
            known = {entry.image for entry in self.entries}
            self.entries += [entry for entry in entries if entry.image not in known]

    def _list_files(self) -> list[Path]:
        assert self.folder
        origins = {entry.origin for entry in self.entries}
        files = [file for file in self.folder.with_suffix(".txt") if self.name(file) not in origins]
        # VOC's other folders hold the splits of other tasks.
        return [file for file in files if file.parent.name == "Main"] or files

    def read_list(self, path: Path) -> list[Entry]:
        """The entries that a text file names, one a line, by path, file name or stem."""
        assert self.folder
        with located(self.name(path)):
            lines = read_lines(path)
        split = SPLIT_WORDS.get(path.stem.lower())
        entries = []
        for number, line in lines.items():
            # VOC's lists for one class put a flag after each name.
            names = [line.strip("\"'"), re.sub(r"\s+(-1|0|1)$", "", line)]
            missing = Entry(self.folder.root / to_path(names[0]), self.name(path))
            with missing.reading(f"line {number}"):
                entries += self._listed(names, path, split)
            if missing.error:
                entries.append(missing)
        return entries

    def entries_of(self, image: Path) -> list[Entry]:
        return self._by_image.get(image) or [Entry(image, self.name(image), labelled=False)]

    def _listed(self, names: list[str], path: Path, split: str | None) -> list[Entry]:
        assert self.folder
        for name in names:
            if image := self.folder.find_image(name, path, split):
                return self.entries_of(image)
        if lost := self._lost.get(image_key(to_path(names[0]))):
            return [lost]
        raise InputError(f"the image {names[0]} is missing")

    @cached_property
    def _by_image(self) -> dict[Path, list[Entry]]:
        return _group(self.entries)

    @cached_property
    def _lost(self) -> dict[str, Entry]:
        return {image_key(e.image): e for e in self.entries if e.error and not e.image.exists()}


def merge(entries: Iterable[Entry]) -> list[Entry]:
    """One entry per image. An image with labels that disagree is an error."""
    merged = []
    for image, group in _group(entries).items():
        first, *others = [entry for entry in group if entry.labelled] or group[:1]
        for other in others:
            if other.error or _boxes(other) != _boxes(first):
                cause = f"{first.origin} and {other.origin} label {image.name} differently"
                first = Entry(image, first.origin, error=first.error or other.error or cause)
        merged.append(first)
    return merged


def _group(entries: Iterable[Entry]) -> dict[Path, list[Entry]]:
    groups: dict[Path, list[Entry]] = {}
    for entry in entries:
        groups.setdefault(entry.image, []).append(entry)
    return groups


def _boxes(entry: Entry) -> list[tuple[str, Box]]:
    return sorted((fold(item.name), item.box) for item in entry.objects)


def locate(folder: Folder, reference: str, label: Path, split: str | None = None) -> Entry:
    """An empty entry for the image that a label file names, with an error if there is none."""
    try:
        if image := folder.find_image(reference, label, split):
            return Entry(image, folder.name(label))
        cause = f"the image {reference} is missing"
    except InputError as error:
        cause = str(error)
    origin = folder.name(label)
    return Entry(label.parent / to_path(reference), origin, error=f"{origin}: {cause}")


def declare(names: Iterable[tuple[str, int]]) -> dict[str, int]:
    """Check that a class list tells its classes apart."""
    seen: dict[str, tuple[str, int]] = {}
    for name, number in names:
        first = seen.setdefault(fold(name), (name, number))
        if first != (name, number):
            raise InputError(
                f"the class list declares both {first[0]!r} ({first[1]}) and {name!r} ({number}); "
                "merge or rename them"
            )
    return dict(seen.values())
