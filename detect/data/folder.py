"""Finding files: the images to predict on, and the image that a label means."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path, PurePath, PurePosixPath

from detect.data.text import fold, some
from detect.errors import InputError

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"}
    | {".avif", ".heic", ".heif", ".jp2", ".ppm", ".pgm", ".pbm", ".pnm"}
)
SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
    "trainval": "trainval",
}
_MASK_FOLDERS = ("SegmentationObject", "SegmentationClass")
_IMAGE_FOLDERS = frozenset({"images", "jpegimages", "img", "imgs"})


def find_images(source: str | Path) -> list[Path]:
    """The images that a file, a folder with its subfolders, or a glob pattern names, sorted."""
    path = Path(source).expanduser()
    if path.is_file():
        return [path]
    matches = [path] if path.is_dir() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    files = {file for match in matches for file in (_walk(match) if match.is_dir() else [match])}
    if images := sorted(filter(is_image, files)):
        return images
    if files or path.is_dir():
        raise InputError(f"{source} holds no images ({', '.join(sorted(IMAGE_SUFFIXES))})")
    raise InputError(f"{source}: no such file or folder, and no file matches it as a pattern")


def is_image(path: PurePath) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def image_key(path: PurePath) -> str:
    """What an image's name and its label file's stem have in common."""
    return fold(path.stem if is_image(path) else path.name)


def to_path(text: str) -> PurePosixPath:
    """A path as a label file from any system spells it."""
    return PurePosixPath(text.strip().replace("\\", "/"))


@lru_cache(maxsize=4096)
def split_named_by(*parts: str) -> str | None:
    """The split that the last telling part of a path names.

    >>> split_named_by("my_test_set", "valid2017", "images")
    'val'
    """
    for part in reversed(parts):
        words = re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", part)
        splits = {SPLIT_WORDS[word] for word in map(str.lower, words) if word in SPLIT_WORDS}
        if splits == {"train", "val"}:
            return "trainval"
        if len(splits) == 1:
            return splits.pop()
    return None


class Folder:
    """The files under a dataset's root, listed once."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.files = list(_walk(root))
        self.images = [
            file for file in self.files if is_image(file) and file.parts[-2] not in _MASK_FOLDERS
        ]
        self._by_stem = defaultdict(list)
        for image in self.images:
            self._by_stem[fold(image.stem)].append(image)
        self._image_folders = {fold(image.parts[-2]) for image in self.images}
        self._image_splits = set(map(self.split_of, self.images))

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [file for file in self.files if file.name.lower().endswith(suffixes)]

    def parts(self, path: Path) -> tuple[str, ...]:
        """The parts of a path below the root, or all of them if it lies elsewhere."""
        depth = len(self.root.parts)
        return path.parts[depth:] if path.parts[:depth] == self.root.parts else path.parts

    def name(self, path: Path) -> str:
        """What messages call a file."""
        return PurePosixPath(*self.parts(path)).as_posix()

    def split_of(self, path: Path) -> str | None:
        """The split that a file's folders name."""
        return split_named_by(*self.parts(path)[:-1])

    def find_image(self, reference: str, label: Path, split: str | None = None) -> Path | None:
        """The image that `label` calls `reference`, which is a path, a file name or a stem.

        Paths are often another computer's, so the file is sought by name. Among several, the
        path's own folders decide, and then nearness to the label. A namesake in another split
        or in a sibling folder never stands in for a missing image.
        """
        wanted = to_path(reference)
        split = split_named_by(*wanted.parts[:-1]) or split or self.split_of(label)
        found = self._by_stem.get(image_key(wanted), [])
        if is_image(wanted):
            for base in (label.parent, self.root) if len(wanted.parts) > 1 else (label.parent,):
                if os.path.isfile(path := os.path.normpath(base / wanted)):  # noqa: PTH113
                    return Path(path)
            found = [image for image in found if fold(image.suffix) == fold(wanted.suffix)]
        if len(wanted.parts) > 1 and (home := fold(wanted.parts[-2])) in self._image_folders:
            found = [image for image in found if fold(image.parts[-2]) == home]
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
            not _IMAGE_FOLDERS.isdisjoint(folders),
        )


def _walk(root: Path) -> Iterator[Path]:
    """Files in a fixed order, without hidden ones. Links are followed unless they loop."""

    def visit(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
        if (real := folder.resolve()) in above:
            return
        try:
            items = sorted(os.scandir(folder), key=lambda item: item.name)
        except OSError as error:
            raise InputError(f"{folder}: the folder cannot be read: {error.strerror}") from None
        for item in items:
            if item.name.startswith((".", "~$")) or item.name in ("__MACOSX", "lost+found"):
                continue
            if item.is_dir():
                yield from visit(folder / item.name, above | {real})
            else:
                yield folder / item.name

    return visit(root, frozenset())
