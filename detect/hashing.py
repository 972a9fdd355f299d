"""Hashes and random seeds, both derived from content."""

import dataclasses
import hashlib
from typing import Any

import torch
from torch import Tensor

from detect.parts import Part, describe, field_values
from detect.structures import Dataset, Sample


def _content(value: Any) -> Any:
    """What identifies an object, in simpler values."""
    if isinstance(value, Sample):
        labels = value.boxes, value.labels, value.difficult, value.crowd
        return [value.digest, value.exif, labels, value.masks, value.keypoints, value.unlabelled]
    if isinstance(value, Dataset):
        return [list(value.samples), value.classes, value.keypoint_names]
    if isinstance(value, Part):
        return [describe(value), value.state_dict()]
    if isinstance(value, dict):
        return list(value.items())
    return list(field_values(value).values()) if dataclasses.is_dataclass(value) else value.key


def _feed(digest: Any, value: Any, classes: set[type]) -> None:
    digest.update(type(value).__name__.encode())
    if isinstance(value, Tensor):
        digest.update(f"{value.dtype}{tuple(value.shape)}".encode())
        flat = value.detach().cpu().reshape(-1).contiguous()
        # With under two values, a contiguous tensor can have any stride, which `view` refuses.
        digest.update(flat.as_strided(flat.shape, (1,)).view(torch.uint8).numpy())
    elif isinstance(value, list | tuple):
        digest.update(str(len(value)).encode())
        for item in value:
            _feed(digest, item, classes)
    elif value is None or isinstance(value, str | bytes | int | float):
        digest.update(repr(value).encode())
    else:
        classes.update(map(type, value.modules() if isinstance(value, Part) else [value]))
        _feed(digest, _content(value), classes)


def fingerprint(*values: Any, classes: set[type] | None = None) -> str:
    """A hash of plain values, tensors, parts, dataclasses, datasets, and objects with a `key`.

    The class of each object that it meets is added to `classes`.
    """
    digest = hashlib.sha256()
    _feed(digest, values, set() if classes is None else classes)
    return digest.hexdigest()[:24]


def generator(*values: Any) -> torch.Generator:
    """Randomness that follows the seed and an item, never the order or the place of the work."""
    return torch.Generator().manual_seed(int(fingerprint(*values)[:15], 16))


def sample(count: int, limit: int, random: torch.Generator) -> Tensor:
    """At most `limit` of the indices below `count`, in random order."""
    return torch.randperm(count, generator=random)[:limit]
