"""The images that a prediction has finished, kept on disk so that the next one continues."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detect.files import atomic, is_ours, write_text


@dataclass(frozen=True)
class Outcome:
    """What became of one image, video or frame. The run's tables are made from these."""

    image_id: str
    stamp: str
    """Which file it was, and in what state."""
    rows: list[dict[str, Any]]
    """Its detections, as in `detections.json` but without the keys that name the image."""
    files: list[str]
    """What was written for it, relative to the run's folder."""
    frame: int | None = None
    """A frame's number in its video."""
    is_video: bool = False
    """If so, its frames have the rows."""
    damage: str | None = None
    """Why a video ended early."""
    exported: dict[str, Any] | None = None
    """Its labels, with `export=`."""


def stamp(file: Path) -> str:
    status = file.stat() if file.exists() else None
    return f"{file} {status and (status.st_size, status.st_mtime_ns)}"


class Finished:
    """One small file for each image, so that memory does not grow with the detections."""

    def __init__(self, run: Path) -> None:
        self._run, self._folder = run, run / ".finished"

    def _path(self, image_id: str) -> Path:
        return self._folder / f"{hashlib.sha256(os.fsencode(image_id)).hexdigest()[:24]}.json"

    @staticmethod
    def _read(path: Path) -> Outcome | None:
        try:
            return Outcome(**json.loads(path.read_bytes()))
        except FileNotFoundError:
            return None
        except (ValueError, TypeError):  # Damaged, as by a power cut.
            path.unlink()
            return None

    def __iter__(self) -> Iterator[Outcome]:
        return filter(None, map(self._read, self._folder.glob("*.json")))

    def get(self, image_id: str) -> Outcome | None:
        return self._read(self._path(image_id))

    def add(self, outcome: Outcome) -> None:
        write_text(self._path(outcome.image_id), json.dumps(vars(outcome)))

    def _frames_path(self, image_id: str) -> Path:
        return self._path(image_id).with_suffix(".frames")

    def add_frames(self, image_id: str, frames: Iterable[Outcome]) -> None:
        """Stream a video's frames to one file, a line each. Then `add` the video itself."""
        with atomic(self._frames_path(image_id)) as scratch, scratch.open("w") as file:
            file.writelines(f"{json.dumps(vars(frame))}\n" for frame in frames)

    def images(self, outcome: Outcome) -> Iterator[Outcome]:
        """The frames of a video, or else the image itself."""
        if not outcome.is_video:
            yield outcome
        elif is_ours(path := self._frames_path(outcome.image_id), self._run):
            with path.open() as file:
                yield from (Outcome(**json.loads(line)) for line in file)

    def _files(self, outcome: Outcome) -> Iterator[Path]:
        yield from (self._run / name for one in self.images(outcome) for name in one.files)
        if outcome.is_video:
            yield from (self._run / name for name in outcome.files)

    def is_whole(self, outcome: Outcome) -> bool:
        return any(self.images(outcome)) and all(path.exists() for path in self._files(outcome))

    def remove(self, outcome: Outcome) -> None:
        """Forget an image or video, and delete those of its files that nobody has edited."""
        for path in self._files(outcome):
            if is_ours(path, self._run):
                path.unlink()
        self._frames_path(outcome.image_id).unlink(missing_ok=True)
        self._path(outcome.image_id).unlink()
