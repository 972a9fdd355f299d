"""Prediction on files."""

import json
import os
import sys
from collections import Counter
from pathlib import Path

from PIL import Image
from rich.progress import track

from detect.api import Model, Result
from detect.errors import InputError
from detect.evaluation import write_detections
from detect.files import atomic, write_text
from detect.runs.folder import RunFolder

MOST_EXPLAINED = 10
"""Detections in one image."""


def _names(files: list[Path]) -> list[str]:
    """Each file's stem or, where two share one, its path below the folder that holds all."""
    stems = Counter(file.stem.casefold() for file in files)
    paths = [Path(os.path.abspath(file)) for file in files]  # noqa: PTH100  Links keep their names.
    root = os.path.commonpath([path.parent for path in paths])
    return [
        p.stem if stems[p.stem.casefold()] == 1 else p.relative_to(root).as_posix() for p in paths
    ]


def _save(picture: Image.Image, path: Path) -> None:
    with atomic(path) as scratch:
        picture.save(scratch, "JPEG", quality=90)


def predict(
    model: Model,
    files: list[Path],
    folder: RunFolder,
    threshold: float | None,
    *,
    pictures: bool,
    explain: bool,
    exif: bool,
) -> None:
    """Write `detections.json` and pictures. Unreadable files are reported, and left out."""
    files = [file for file in files if not _is_output(file)]
    if not files:
        raise InputError("source holds only pictures that earlier predictions drew")
    folder.claim(
        model.trained, [(str(f), f.stat().st_size, f.stat().st_mtime) for f in files if f.exists()]
    )

    names = _names(files)

    def draw(index: int, found: Result | InputError) -> Result | InputError:
        if isinstance(found, Result):
            if pictures:
                _save(
                    found.draw(transfer=explain), folder.path / "pictures" / f"{names[index]}.jpg"
                )
            for rank, why in enumerate(found[:MOST_EXPLAINED].explain() if explain else []):
                _save(why.picture, folder.path / "explanations" / f"{names[index]}.{rank}.jpg")
        return found

    outcomes = model.stream(files, threshold, exif, draw)
    read, skipped = {}, {}
    for index, outcome in enumerate(track(outcomes, "predicting", len(files))):
        if isinstance(outcome, InputError):
            print(f"Skipped {outcome}", file=sys.stderr)
            skipped[str(files[index])] = str(outcome)
        else:
            read[names[index]] = outcome
    if not read:
        raise InputError("no image in source could be read")
    results = list(read.values())
    write_detections(
        folder.path / "detections.json",
        list(read),
        [found.size for found in results],
        results,
        model.trained.category_ids,
        transfer=True,
    )
    write_text(
        folder.path / "skipped.json", json.dumps(skipped, indent=2, ensure_ascii=False) + "\n"
    )
    print(
        f"Found {sum(map(len, results))} objects in {len(read)} images, and skipped {len(skipped)}"
    )
    print(f"Results are in {folder.path}")


def _is_output(file: Path) -> bool:
    """Whether a prediction drew this file. Results often lie inside the source folder."""
    return any(
        parent.name in ("pictures", "explanations")
        and (parent.parent / "config.yaml").is_file()
        and b"run_id: " in (parent.parent / "config.yaml").read_bytes()
        for parent in file.parents
    )
