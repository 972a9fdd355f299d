"""Prediction on files.

Each image's own files and its `Outcome` are written as soon as it is done. What describes the whole
source, such as `detections.json`, is then streamed from the outcomes.
"""

import json
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from operator import length_hint
from pathlib import Path
from typing import Any

from PIL import Image
from rich.markup import escape
from rich.progress import track

from detect import scenes
from detect.api import Model, Options
from detect.data.video import Video, writing
from detect.data.walk import is_video
from detect.errors import InputError
from detect.evaluation.writing import detection_rows, write_rows
from detect.files import check_replaceable, write_text
from detect.labelling.export import Export
from detect.result import Result
from detect.runs.finished import Finished, Outcome, stamp
from detect.runs.folder import RunFolder
from detect.runs.pictures import Pictures
from detect.spreadsheets import write_csv


@dataclass(frozen=True, slots=True)
class Photo:
    """An image or a video in the source."""

    file: Path
    image_id: str
    file_name: str
    stamp: str


def predict(
    model: Model,
    files: list[Path],
    folder: RunFolder,
    options: Options,
    pictures: Pictures,
    *,
    source: Path | None = None,
    stride: int = 1,
    export: object = None,
) -> None:
    """Write detections, counts and pictures. Unreadable files are reported, and left out.

    Files that an earlier run finished are kept. File names are relative to `source` if that is a
    folder, and else to the folder that holds all the files.
    """
    model.detector.selector(options.threshold, options.confidence)  # Refuse before writing.
    labels = Export(export, model.detector, folder.path)
    photos = _photos(files, source)
    model.detector.frontend.proposer.check([scenes.Photo((0, 0), str(p.file)) for p in photos])
    folder.claim(model.detector)
    finished = Finished(folder.path)
    waiting, skipped = _resume(photos, finished, folder), {}
    job = _Job(model, options, pictures, labels, folder.path, finished)
    for photo, error in job.run(waiting, stride):
        print(f"Skipped {error}", file=sys.stderr)
        skipped[str(photo.file)] = error
    read = [photo for photo in photos if str(photo.file) not in skipped]
    if not read:
        raise InputError("no image in source could be read")

    def outcomes() -> Iterator[tuple[Photo, Outcome]]:
        """Of each image, and of each frame of each video."""
        for photo in read:
            if (outcome := finished.get(photo.image_id)) is None:
                raise InputError(f"{folder.path} changed during the run; run the command again")
            if outcome.damage and str(photo.file) not in skipped:
                print(f"Skipped {outcome.damage}", file=sys.stderr)
                skipped[str(photo.file)] = outcome.damage
            yield from ((photo, one) for one in finished.images(outcome))

    rows = (
        {"image_id": outcome.image_id, "file_name": photo.file_name} | row
        for photo, outcome in outcomes()
        for row in outcome.rows
    )
    objects = write_rows(folder.path / "detections.json", rows)
    seen = _write_counts(folder.path / "counts.csv", model.classes, outcomes())
    write_text(
        folder.path / "skipped.json", json.dumps(skipped, indent=2, ensure_ascii=False) + "\n"
    )
    labels.finish(lambda: (outcome.exported for _, outcome in outcomes()))
    where = " and ".join(f"{count} {kind}" for kind, count in seen.items())
    print(f"Found {objects} objects in {where}, and skipped {len(photos) - len(read)}")
    print(f"Results are in {folder.path}")


@dataclass(frozen=True)
class _Job:
    """Detects, and writes what belongs to each image or video."""

    model: Model
    options: Options
    pictures: Pictures
    labels: Export
    folder: Path
    finished: Finished

    def run(self, waiting: list[Photo], stride: int) -> Iterator[tuple[Photo, str]]:
        """Yield each file that could not be read, with the cause."""
        stills = [photo for photo in waiting if not is_video(photo.file)]

        def finish(position: int, found: Result | InputError) -> str | None:
            if isinstance(found, InputError):
                return str(found)
            self.finished.add(self._outcome(stills[position], found))
            return None

        errors = self.model.process([photo.file for photo in stills], self.options, finish)
        shown = track(errors, "predicting", len(stills), disable=not stills)
        yield from ((photo, error) for error, photo in zip(shown, stills) if error)
        for photo in waiting:
            if is_video(photo.file) and (error := self._video(photo, stride)):
                yield photo, error

    def _outcome(self, photo: Photo, found: Result) -> Outcome:
        rows = detection_rows(found, found.size, self.model.detector.category_ids, transfer=True)
        name = photo.image_id
        if found.frame is not None:
            name = f"{name}_{found.frame:06}"
            rows = [{"frame": found.frame, "seconds": found.seconds} | row for row in rows]
        files = self.pictures.write(self.folder, name, found)
        exported, copies = self.labels.add(name, found)
        return Outcome(name, photo.stamp, rows, files + copies, found.frame, exported=exported)

    def _video(self, photo: Photo, stride: int) -> str | None:
        """The cause, if it could not be read at all."""
        name = f"pictures/{photo.image_id.removesuffix('.mp4')}.mp4"
        draws = self.pictures.boxes
        try:
            video = Video(photo.file, stride, self.options.exif)
            next(iter(video))
        except InputError as error:
            return str(error)
        if draws:
            check_replaceable(self.folder / name, self.folder)

        def finish(_: int, found: Result | InputError) -> tuple[Outcome, Image.Image | None, Any]:
            if isinstance(found, InputError):
                raise found
            picture = self.pictures.draw(found) if draws else None
            return self._outcome(photo, found), picture, found.seconds

        def frames() -> Iterator[Outcome]:
            done, total = self.model.process(video, self.options, finish), length_hint(video)
            with writing(self.folder / name, video) if draws else nullcontext() as add:
                for outcome, picture, seconds in track(done, escape(photo.file.name), total):
                    if add and picture:
                        add(picture, seconds)
                    yield outcome

        self.finished.add_frames(photo.image_id, frames())
        files = [name] if draws else []
        self.finished.add(
            Outcome(photo.image_id, photo.stamp, [], files, is_video=True, damage=video.damage)
        )
        return None


def _write_counts(
    path: Path, classes: Sequence[str], outcomes: Iterable[tuple[Photo, Outcome]]
) -> Counter[str]:
    """Write a row for each image or frame, and return how many there are of each."""
    seen = Counter[str]()

    def rows() -> Iterator[list[object]]:
        for photo, outcome in outcomes:
            seen["images" if outcome.frame is None else "frames"] += 1
            counts = Counter(row["category_name"] for row in outcome.rows)
            yield [photo.file_name, outcome.frame, *(counts[name] for name in classes)]

    first = "file", "frame"
    write_csv(path, [*first, *(f"{n} (class)" if n in first else n for n in classes)], rows())
    return seen


def _photos(files: list[Path], source: Path | None) -> list[Photo]:
    """An image's id is its stem or, where that is ambiguous, its path below the common folder.

    A video's id is always its file name.
    """
    absolute = os.path.abspath  # Unlike `resolve`, it lets links keep their names.
    common = os.path.commonpath([absolute(file.parent) for file in files])
    root = source if source and source.is_dir() else common

    def below(folder: str | Path, file: Path) -> str:
        return os.path.relpath(file, folder).replace(os.sep, "/")

    uses = Counter(
        name.casefold()
        for file in files
        for name in ({below(root, file)} if is_video(file) else {file.stem, below(common, file)})
    )

    def image_id(file: Path) -> str:
        if is_video(file):
            return below(root, file)
        return file.stem if uses[file.stem.casefold()] == 1 else below(common, file)

    return [Photo(file, image_id(file), below(root, file), stamp(file)) for file in files]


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
