"""The images that a prediction has finished, kept on disk so that the next one continues."""

import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detect.files import is_ours, write_text


@dataclass(frozen=True)
class Outcome:
    """What became of one image, in plain values. The run's tables are made from these."""

    image_id: str
    stamp: str
    """Which file it was, and in what state."""
    rows: list[dict[str, Any]]
    """Its detections, as in `detections.json` but without the keys that name the image."""
    files: list[str]
    """What was written for it, relative to the run's folder."""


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

    def is_whole(self, outcome: Outcome) -> bool:
        return all((self._run / name).exists() for name in outcome.files)

    def remove(self, outcome: Outcome) -> None:
        """Forget an image, and delete those of its files that nobody has edited."""
        for name in outcome.files:
            if is_ours(self._run / name, self._run):
                (self._run / name).unlink()
        self._path(outcome.image_id).unlink()
