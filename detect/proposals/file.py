"""A researcher's own boxes, from a file in the form of COCO results."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Self

import torch
from torch import Tensor
from torchvision.ops import box_convert, clip_boxes_to_image

from detect.boxes import sides
from detect.errors import InputError, check_count
from detect.proposals.proposer import Proposer
from detect.scenes import Photo, Scene
from detect.structures import Regions

Key = str | int | tuple[str, ...]
"""An image id, or the folders and name of a file."""


def _parts(name: str) -> tuple[str, ...]:
    return PurePosixPath(name.replace("\\", "/")).parts


class FileProposals(Proposer, kind="file"):
    """Rows have `bbox`, `file_name` or else `image_id`, and optionally `score`."""

    reads_names = True

    path: str | None = None
    limit: int = 2000
    digest: str | None = None
    """A hash of the file, so that editing it changes the cache's keys."""

    def __post_init__(self) -> None:
        check_count("proposals.limit", self.limit)

    def adapt(self, pixels: int) -> Self:
        return self.open(None)

    def open(self, path: str | None) -> Self:
        file = Path(str(path or self.path)).expanduser()
        if not file.is_file():
            raise InputError(
                f"there is no file of proposals at {path or self.path}; give proposals.path=FILE"
            )
        return replace(self, path=str(file), digest=hashlib.sha256(file.read_bytes()).hexdigest())

    @cached_property
    def _boxes(self) -> dict[Key, Tensor]:
        """Each image's boxes, best first."""
        found = defaultdict(list)
        try:
            rows = json.loads(Path(str(self.path)).read_bytes())
            for row in sorted(rows, key=lambda row: -row.get("score", 0)):
                key = _parts(row["file_name"]) if "file_name" in row else row["image_id"]
                found[key].append(row["bbox"])
            return {
                key: box_convert(torch.tensor(boxes, dtype=torch.float32), "xywh", "xyxy")
                for key, boxes in found.items()
            }
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{self.path} must be a JSON list of rows, each with bbox as [x, y, width, height] "
                f"and with file_name or image_id ({error!r})"
            ) from error

    @cached_property
    def _by_last_name(self) -> dict[str, list[tuple[str, ...]]]:
        keys = defaultdict(list)
        for key in self._boxes:
            if isinstance(key, tuple):
                keys[key[-1]].append(key)
        return keys

    def _key(self, photo: Photo) -> Key:
        """The one file name that ends as the photo's does, or else its id."""
        path = _parts(photo.name) or ("",)
        named = self._by_last_name.get(path[-1], [])
        keys: list[Key] = [k for k in named if k[-len(path) :] == path[-len(k) :]]
        if path in keys:
            return path
        # Outside a dataset a number says nothing: 1.png need not be the image with id 1.
        ids: list[Key] = [PurePosixPath(path[-1]).stem]
        if photo.id is not None:
            ids = [photo.id, int(photo.id) if str(photo.id).isdecimal() else photo.id]
        keys = keys or [key for key in ids if key in self._boxes][:1]
        if len(keys) != 1:
            problem = "several entries that may be" if keys else "no boxes for"
            raise InputError(
                f"{self.path} has {problem} {photo.name or 'an image that has no file name'}; "
                "give each row the file_name of its image"
            )
        return keys[0]

    def check(self, photos: Sequence[Photo]) -> None:
        owners: dict[Key, str] = {}
        for photo in photos:
            if (other := owners.setdefault(self._key(photo), photo.name)) != photo.name:
                raise InputError(
                    f"{other} and {photo.name} match the same rows of {self.path}; give each row "
                    "the file_name of its image, with its folder"
                )

    def forward(self, scene: Scene) -> Regions:
        boxes = self._boxes[self._key(scene.photo)] - torch.tensor(scene.photo.corner * 2)
        boxes = clip_boxes_to_image(boxes * scene.scale, scene.size)
        return Regions.from_boxes(scene.size, boxes[(sides(boxes) > 0).all(1)][: self.limit])
