"""A dataset's files, and the image that a label means."""

import os
import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path, PurePath, PurePosixPath
from urllib.parse import unquote

from detect.data.split_names import SplitNames
from detect.data.text import fold, some
from detect.data.walk import IMAGE_FOLDERS, is_image, walk
from detect.errors import InputError

_MASK_FOLDERS = ("SegmentationObject", "SegmentationClass")
_UPLOAD_PREFIX = re.compile("^[0-9a-f]{8}(-|__)")
"""What Label Studio puts before the name of a file."""


def image_key(path: PurePath) -> str:
    """What an image's name and its label file's stem have in common."""
    return fold(path.stem if is_image(path) else path.name)


def to_path(text: str) -> PurePosixPath:
    """A path as a label file from any system spells it."""
    return PurePosixPath(text.strip().replace("\\", "/"))


def from_url(text: str) -> str:
    """The path in an address, or the one that Label Studio's local storage puts after `?d=`.

    >>> from_url("/data/local-files/?d=pets/caf%C3%A9.jpg"), from_url("s3://pets/a.jpg?key=1")
    ('pets/café.jpg', 's3://pets/a.jpg')
    """
    path, _, query = text.partition("?")
    return unquote(query[2:] if query.startswith("d=") else path)


def _upload_key(stem: str) -> str:
    """What is left of a name once a web server has stored the file."""
    return re.sub(r"[^-\w.]", "", fold(unquote(stem)).replace(" ", "_"))


class Folder:
    """The files under a dataset's root, listed once."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.files = list(walk(root))
        self.images = []
        self._by_stem = defaultdict(list)
        self._by_folder_and_stem = defaultdict(list)
        names = set()
        for file in self.files:
            parts = self.parts(file)
            if not is_image(file):
                names.add((*parts[:-1], file.stem))
            elif file.parts[-2] not in _MASK_FOLDERS:
                names.add(parts[:-1])
                self.images.append(file)
                stem = fold(file.stem)
                self._by_stem[stem].append(file)
                self._by_folder_and_stem[fold(file.parts[-2]), stem].append(file)
        self._split_names = SplitNames(names)
        self._image_folders = {home for home, _ in self._by_folder_and_stem}
        self._image_splits = set(map(self.split_of, self.images))

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [file for file in self.files if file.name.lower().endswith(suffixes)]

    def parts(self, path: Path) -> tuple[str, ...]:
        """The parts of a path below the root, or all of them if it lies elsewhere."""
        parts, top = path.parts, self.root.parts
        return parts[len(top) :] if parts[: len(top)] == top else parts

    def name(self, path: Path) -> str:
        """What messages call a file."""
        parts = self.parts(path)
        return path.as_posix() if parts == path.parts else "/".join(parts)

    def split_of(self, path: Path) -> str | None:
        """The split that a file's folders name."""
        return self._split_names.split_of(*self.parts(path)[:-1])

    def split_of_labels(self, file: Path) -> str | None:
        """The split that a label file for many images names, by its own name or its folders'."""
        return self._split_names.split_of(*self.parts(file)[:-1], file.stem)

    def find_image(self, reference: str, label: Path, split: str | None = None) -> Path | None:
        """The image that `label` calls `reference`, which is a path, a file name or a stem.

        Paths are often another computer's, so the file is sought by name. Among several, the
        path's own folders decide, and then nearness to the label. A namesake in another split
        or in a sibling folder never stands in for a missing image.
        """
        for text in dict.fromkeys([reference, from_url(reference)]):
            wanted = to_path(text)
            if is_image(wanted):
                for base in (label.parent, self.root)[: len(wanted.parts)]:
                    if os.path.isfile(path := os.path.normpath(base / wanted)):  # noqa: PTH113
                        return Path(path)
            if found := self._namesakes(wanted):
                break
        else:
            key = _upload_key(image_key(wanted))
            uploads = self._by_upload_key
            found = uploads.get(key) or uploads.get(_UPLOAD_PREFIX.sub("", key), [])
            if home := self._home(wanted):
                found = [image for image in found if fold(image.parts[-2]) == home]
        if is_image(wanted):
            found = [image for image in found if fold(image.suffix) == fold(wanted.suffix)]
        split = self._split_names.split_of(*wanted.parts[:-1]) or split or self.split_of(label)
        if split not in (None, "trainval") and split in self._image_splits:
            found = [image for image in found if self.split_of(image) in (split, None)]
        if len(found) <= 1:
            return found[0] if found else None
        ranks = {image: self._rank(image, wanted, label, split) for image in found}
        top = max(ranks.values())
        best = [image for image in found if ranks[image] == top]
        if len(best) > 1:
            raise InputError(f"{reference} could be any of {some(list(map(self.name, best)))}")
        return best[0]

    def _home(self, wanted: PurePath) -> str | None:
        """The last folder of a path, if the dataset has images in a folder of that name."""
        home = fold(wanted.parts[-2]) if len(wanted.parts) > 1 else None
        return home if home in self._image_folders else None

    def _namesakes(self, wanted: PurePath) -> list[Path]:
        if home := self._home(wanted):
            return self._by_folder_and_stem.get((home, image_key(wanted)), [])
        return self._by_stem.get(image_key(wanted), [])

    @cached_property
    def _by_upload_key(self) -> dict[str, list[Path]]:
        images = defaultdict(list)
        for image in self.images:
            if key := _upload_key(image.stem):
                images[key].append(image)
        return images

    def _rank(
        self, image: Path, wanted: PurePath, label: Path, split: str | None
    ) -> tuple[int, ...]:
        folders = list(map(fold, self.parts(image)[:-1]))
        stated = list(map(fold, wanted.parts[:-1]))
        label_words = {*map(fold, self.parts(label)[:-1]), *fold(label.stem).split("_")}
        return (
            len(os.path.commonprefix([folders[::-1], stated[::-1]])),
            self.split_of(image) == split,
            image.parent == label.parent,
            len(label_words.intersection(folders)),
            wanted.name in (image.name, image.stem),
            not IMAGE_FOLDERS.isdisjoint(folders),
        )
