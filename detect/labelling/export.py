"""Writing `labels/<format>/`: each a dataset with its own copy of the images."""

import io
import re
from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path, PurePath
from typing import Any

from PIL import ExifTags

from detect.data.images import open_image
from detect.data.split_names import SPLIT_WORDS
from detect.data.walk import is_image
from detect.drawing.canvas import to_pil
from detect.errors import check_choice
from detect.files import write_bytes
from detect.hashing import fingerprint
from detect.labelling.formats import FORMATS, Files
from detect.labelling.labels import Labelled
from detect.model.detector import Detector
from detect.result import Result

_RESERVED = {"classes", "_classes", "labels", *SPLIT_WORDS}
"""A label file with such a name would be taken for a list."""


def _stem(image_id: str) -> str:
    """The id if it can name files in one flat folder, and else a distinct name like it."""
    plain = re.sub(r'[\x00-\x1f\ud800-\udfff/\\:*?"<>|]|^[. ]', "_", image_id)
    if plain == image_id and not is_image(PurePath(plain)) and plain.lower() not in _RESERVED:
        return plain
    return f"{plain[-100:].replace('.', '_')}_{fingerprint(image_id)[:6]}"


def _image(found: Result) -> tuple[str, bytes]:
    """A suffix and bytes that every tool shows as the model saw them: the file's own if they do."""
    suffix = found.file.suffix.lower() if found.file and found.frame is None else ".jpg"
    if found.file and found.frame is None:
        with open_image(found.file) as image:
            is_upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
            is_plain = image.mode in ("RGB", "L") and not getattr(image, "is_animated", False)
            kinds = ("JPEG", ".jpg"), ("JPEG", ".jpeg"), ("PNG", ".png")
            if is_upright and is_plain and (image.format, suffix) in kinds:
                return suffix, found.file.read_bytes()
    is_lossless = suffix in (".png", ".tif", ".tiff", ".bmp", ".gif")
    to_pil(found.pixels()).save(saved := io.BytesIO(), "PNG" if is_lossless else "JPEG", quality=95)
    return ".png" if is_lossless else ".jpg", saved.getvalue()


class Export:
    """In a run's folder, `detect.files` refuses to replace a label file that someone has edited."""

    def __init__(self, formats: object, detector: Detector, folder: Path) -> None:
        names: Any = formats if isinstance(formats, list | tuple) else [formats]
        names = [] if formats is None else names
        for name in names:
            check_choice("export", name, FORMATS)
        transfers = detector.head.transfers or detector.dense is not None
        keypoints = detector.keypoint_names if transfers else {}
        settings = detector.category_ids, keypoints, transfers and detector.learned_masks
        self.formats, self.folder = {name: FORMATS[name](*settings) for name in names}, folder

    def add(self, image_id: str, found: Result) -> tuple[dict[str, Any] | None, list[str]]:
        """Write one image's own files. Returns what `finish` needs of it, and their paths."""
        if not self.formats:
            return None, []
        suffix, content = _image(found)
        image, written = Labelled.of(_stem(image_id) + suffix, found), []
        for name, format in self.formats.items():
            written += self._write(name, format.of_image(image))
            written += self._write(name, iter([(f"{format.images}/{image.file}", content)]))
        return asdict(image), written

    def finish(self, images: Callable[[], Iterable[Any]]) -> None:
        """Write the files that describe the whole set, from what `add` returned."""
        for name, format in self.formats.items():
            self._write(name, format.of_set(map(Labelled.from_dict, images())))

    def _write(self, format: str, files: Files) -> list[str]:
        written = []
        for name, content in files:
            written.append(path := f"labels/{format}/{name}")
            write_bytes(
                self.folder / path, content.encode() if isinstance(content, str) else content
            )
        return written
