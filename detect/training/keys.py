"""Cache keys and random seeds, both derived from content."""

import ast
import dataclasses
import functools
import hashlib
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from detect.structures import Dataset, Sample

PACKAGE = Path(__file__).parents[1]


@functools.cache
def code(*paths: str) -> str:
    """A hash of the source in files and folders of this package, comments and layout aside.

    A stage lists the code it runs, so that editing a method never meets a stale result.
    """
    roots = [PACKAGE / path for path in paths]
    files = [f for root in roots for f in (sorted(root.glob("*.py")) if root.is_dir() else [root])]
    return fingerprint([ast.dump(ast.parse(file.read_bytes())) for file in files])


def _feed(digest: Any, value: Any) -> None:
    digest.update(type(value).__name__.encode())
    if isinstance(value, Tensor):
        digest.update(f"{value.dtype}{tuple(value.shape)}".encode())
        digest.update(value.cpu().contiguous().numpy())
    elif isinstance(value, Sample):
        labels = value.boxes, value.labels, value.difficult, value.crowd
        _feed(digest, [value.digest, value.exif, labels, value.masks, value.keypoints])
    elif isinstance(value, Dataset):
        _feed(digest, [list(value.samples), value.classes, value.keypoint_names])
    elif dataclasses.is_dataclass(value):
        _feed(digest, [getattr(value, field.name) for field in dataclasses.fields(value)])
    elif isinstance(value, dict):
        _feed(digest, list(value.items()))
    elif isinstance(value, list | tuple):
        digest.update(str(len(value)).encode())
        for item in value:
            _feed(digest, item)
    elif value is None or isinstance(value, str | bytes | int | float):
        digest.update(repr(value).encode())
    else:
        _feed(digest, value.key)


def fingerprint(*values: Any) -> str:
    """A hash of plain values, tensors, dataclasses, datasets, and objects with a `key`."""
    digest = hashlib.sha256()
    _feed(digest, values)
    return digest.hexdigest()[:24]


def generator(*values: Any) -> torch.Generator:
    """Randomness that follows the seed and an item, never the order or the place of the work."""
    return torch.Generator().manual_seed(int(fingerprint(*values)[:15], 16))


def sample(count: int, limit: int, random: torch.Generator) -> Tensor:
    """At most `limit` of the indices below `count`, in random order."""
    return torch.randperm(count, generator=random)[:limit]
