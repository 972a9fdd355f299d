"""The pictures that prediction saves for one image or frame."""

import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from PIL import Image

from detect.files import write_bytes
from detect.result import Result

MOST_EXPLAINED = 10
"""Detections in one image."""


@dataclass(frozen=True)
class Pictures:
    """Which kinds to save."""

    boxes: bool = True
    explanations: bool = False
    crops: bool = False

    def draw(self, found: Result) -> Image.Image:
        return found.draw(transfer=self.explanations)

    def write(self, folder: Path, image_id: str, found: Result) -> list[str]:
        """Save them, and return their paths in the run's folder."""
        written = []
        for name, picture in self._each(image_id, found):
            picture.save(encoded := io.BytesIO(), "JPEG", quality=90)
            write_bytes(folder / name, encoded.getvalue())
            written.append(name)
        return written

    def _each(self, image_id: str, found: Result) -> Iterator[tuple[str, Image.Image]]:
        if self.boxes and found.frame is None:  # A frame's picture goes into its video.
            yield f"pictures/{image_id}.jpg", self.draw(found)
        if self.explanations:
            for rank, why in enumerate(found[:MOST_EXPLAINED].explain()):
                yield f"explanations/{image_id}.{rank}.jpg", why.picture
        if self.crops:
            folders = class_folders(found.classes)
            for rank, (label, crop) in enumerate(zip(found.labels.tolist(), found.crops())):
                yield f"crops/{folders[label]}/{image_id}.{rank}.jpg", crop


@cache
def class_folders(classes: Sequence[str]) -> list[str]:
    """A folder name for each class that is valid, and distinct, on any file system."""
    folders: dict[str, str] = {}
    for name in classes:
        folder = re.sub(r'[\x00-\x1f/\\:*?"<>|]|^\.|[. ]$', "_", name[:60])
        while re.fullmatch(r"(?i)|con|prn|aux|nul|(com|lpt)\d", folder) or (
            folder.casefold() in folders
        ):
            folder += "_"
        folders[folder.casefold()] = folder
    return list(folders.values())
