"""Prediction on files.

Each image's own files and its `Outcome` are written as soon as it is done. What describes the whole
source, such as `detections.json`, is then streamed from the outcomes.
"""

import io
import json
import os
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from PIL import Image
from rich.progress import track

from detect import scenes
from detect.api import Model, Result
from detect.errors import InputError
from detect.evaluation.writing import detection_rows, write_rows
from detect.files import write_bytes, write_text
from detect.model.calibration import Confidence
from detect.runs.finished import Finished, Outcome, stamp
from detect.runs.folder import RunFolder

MOST_EXPLAINED = 10
"""Detections in one image."""
MOST_QUEUED = 2048
"""Images that the model is given at a time."""


@dataclass(frozen=True, slots=True)
class Photo:
    file: Path
    image_id: str
    file_name: str
    stamp: str


def predict(
    model: Model,
    files: list[Path],
    folder: RunFolder,
    threshold: float | None,
    *,
    pictures: bool,
    explain: bool,
    exif: bool,
    source: Path | None = None,
    confidence: Confidence = None,
) -> None:
    """Write `detections.json` and pictures. Unreadable files are reported, and left out.

    Images that an earlier run finished are kept. File names are relative to `source` if that is a
    folder, and else to the folder that holds all the files.
    """
    model.detector.calibration.selector(threshold, confidence)  # Refuse before writing.
    photos = _photos(files, source)
    model.detector.frontend.proposer.check([scenes.Photo((0, 0), str(p.file)) for p in photos])
    folder.claim(model.detector)
    finished = Finished(folder.path)
    waiting = _resume(photos, finished, folder)

    def finish(chunk: list[Photo], index: int, found: Result | InputError) -> str | None:
        if isinstance(found, InputError):
            return str(found)
        photo, written = chunk[index], []
        for name, picture in _pictures(photo.image_id, found, pictures, explain):
            picture.save(encoded := io.BytesIO(), "JPEG", quality=90)
            write_bytes(folder.path / name, encoded.getvalue())
            written.append(name)
        rows = detection_rows(found, found.size, model.detector.category_ids, transfer=True)
        finished.add(Outcome(photo.image_id, photo.stamp, rows, written))
        return None

    def work() -> Iterator[tuple[Photo, str | None]]:
        for start in range(0, len(waiting), MOST_QUEUED):
            chunk = waiting[start : start + MOST_QUEUED]
            paths = [photo.file for photo in chunk]
            errors = model.stream(paths, threshold, exif, partial(finish, chunk), confidence)
            yield from zip(chunk, errors, strict=True)

    skipped = {}
    for photo, error in track(work(), "predicting", len(waiting), disable=not waiting):
        if error:
            print(f"Skipped {error}", file=sys.stderr)
            skipped[str(photo.file)] = error
    read = [photo for photo in photos if str(photo.file) not in skipped]
    if not read:
        raise InputError("no image in source could be read")

    def outcomes() -> Iterator[tuple[Photo, Outcome]]:
        for photo in read:
            if (outcome := finished.get(photo.image_id)) is None:
                raise InputError(f"{folder.path} changed during the run; run the command again")
            yield photo, outcome

    rows = (
        {"image_id": photo.image_id, "file_name": photo.file_name} | row
        for photo, outcome in outcomes()
        for row in outcome.rows
    )
    objects = write_rows(folder.path / "detections.json", rows)
    write_text(
        folder.path / "skipped.json", json.dumps(skipped, indent=2, ensure_ascii=False) + "\n"
    )
    print(f"Found {objects} objects in {len(read)} images, and skipped {len(skipped)}")
    print(f"Results are in {folder.path}")


def _photos(files: list[Path], source: Path | None) -> list[Photo]:
    """An id is the file's stem or, where that is ambiguous, its path below the common folder."""
    absolute = os.path.abspath  # Unlike `resolve`, it lets links keep their names.
    common = os.path.commonpath([absolute(file.parent) for file in files])
    root = source if source and source.is_dir() else common

    def below(folder: str | Path, file: Path) -> str:
        return os.path.relpath(file, folder).replace(os.sep, "/")

    uses = Counter(name.casefold() for file in files for name in {file.stem, below(common, file)})
    return [
        Photo(
            file,
            file.stem if uses[file.stem.casefold()] == 1 else below(common, file),
            below(root, file),
            stamp(file),
        )
        for file in files
    ]


def _resume(photos: list[Photo], finished: Finished, folder: RunFolder) -> list[Photo]:
    """The photos that are left to do. Results of those that changed or went are removed."""
    ids = {photo.stamp: photo.image_id for photo in photos}
    if any(finished) and not any(outcome.stamp in ids for outcome in finished):
        raise folder.taken()  # The same path with all new photos, as on a memory card.
    done, gone = set(), 0
    for outcome in finished:
        if ids.get(outcome.stamp) == outcome.image_id and finished.is_whole(outcome):
            done.add(outcome.image_id)
        else:
            finished.remove(outcome)
            gone += outcome.stamp not in ids
    if done:
        print(f"Keeping {len(done)} images that are already done")
    if gone:
        print(f"Dropping the results of {gone} images that have changed or left the source")
    return [photo for photo in photos if photo.image_id not in done]


def _pictures(
    image_id: str, found: Result, boxes: bool, explain: bool
) -> Iterator[tuple[str, Image.Image]]:
    """Each picture of one image, with its path in the run's folder."""
    if boxes:
        yield f"pictures/{image_id}.jpg", found.draw(transfer=explain)
    if explain:
        for rank, why in enumerate(found[:MOST_EXPLAINED].explain()):
            yield f"explanations/{image_id}.{rank}.jpg", why.picture
