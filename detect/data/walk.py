"""Listing the user's files, without hidden ones and without the results of earlier runs."""

import glob
import os
import re
from collections.abc import Iterator
from functools import cache
from itertools import takewhile
from pathlib import Path, PurePath

from detect.errors import InputError

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"}
    | {".avif", ".heic", ".heif", ".jp2", ".ppm", ".pgm", ".pbm", ".pnm"}
)
VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".m2ts", ".ts"}
    | {".wmv", ".asf", ".flv", ".3gp", ".ogv"}
)
IMAGE_FOLDERS = frozenset({"images", "jpegimages", "img", "imgs"})
_RESULTS = (
    *("pictures", "explanations", "crops", "config.yaml", "hparams.yaml", "skipped.json"),
    *("detections.json", "metrics.json", "metrics.csv", "counts.csv", "mistakes.csv", "review.csv"),
    *("sweep.png", "sweep.csv", "labels/yolo", "labels/coco", "labels/voc", "labels/labelstudio"),
)
"""What a run writes that could be taken for images or labels."""


def find_images(source: str | Path, videos: bool = False) -> list[Path]:
    """The images that a file, a folder with its subfolders, or a glob pattern names, sorted.

    Pictures that a run drew are left out, unless `source` names their own folder.
    """
    path = Path(source).expanduser()
    if path.is_file():
        return [path]
    matches = [path] if path.is_dir() else _match(path)
    files = {file for match in matches for file in (walk(match) if match.is_dir() else [match])}
    suffixes = IMAGE_SUFFIXES | VIDEO_SUFFIXES if videos else IMAGE_SUFFIXES
    if images := sorted(file for file in files if file.suffix.lower() in suffixes):
        return images
    if files or path.is_dir():
        kinds = "images or videos" if videos else "images"
        raise InputError(f"{source} holds no {kinds} ({', '.join(sorted(suffixes))})")
    raise InputError(f"{source}: no such file or folder, and no file matches it as a pattern")


def is_image(path: PurePath) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def is_video(path: PurePath) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def walk(root: Path) -> Iterator[Path]:
    """Files in a fixed order. Links are followed unless they loop."""

    def visit(folder: Path, above: frozenset[Path], results: frozenset[Path]) -> Iterator[Path]:
        if (real := folder.resolve()) in above:
            return
        try:
            items = sorted(os.scandir(folder), key=lambda item: item.name)
        except OSError as error:
            raise InputError(f"{folder}: the folder cannot be read: {error.strerror}") from None
        results |= _find_results(folder, root)
        if folder in results:
            return
        for item in items:
            if item.name.startswith((".", "~$")) or item.name in ("__MACOSX", "lost+found"):
                continue
            path = folder / item.name
            if item.is_dir():
                yield from visit(path, above | {real}, results)
            elif not (results and path in results):
                yield path

    return visit(root, frozenset(), frozenset())


def _match(pattern: Path) -> list[Path]:
    """The paths that match, without results below the folder that the pattern spells out."""
    root = Path(*takewhile(lambda part: not glob.has_magic(part), pattern.parts))
    results_in = cache(lambda folder: _find_results(folder, root))

    def is_result(path: Path) -> bool:
        chain = [path, *path.parents][: len(path.parts) - len(root.parts) + 1]
        return any(not results_in(folder).isdisjoint(chain) for folder in chain)

    matches = map(Path, glob.glob(str(pattern), recursive=True))  # noqa: PTH207
    return [path for path in matches if not is_result(path)]


def _find_results(folder: Path, root: Path) -> frozenset[Path]:
    """A run's whole folder, or only its results if the user's own files are there too."""
    try:
        if not re.search(rb"^run_id: ", (folder / "config.yaml").read_bytes(), re.MULTILINE):
            return frozenset()
    except OSError:
        return frozenset()
    is_shared = folder == root or any(
        ((is_image(path) or is_video(path)) and path.name not in _RESULTS)
        or path.name.lower() in IMAGE_FOLDERS
        for path in folder.iterdir()
    )
    return frozenset([folder / name for name in _RESULTS] if is_shared else [folder])
