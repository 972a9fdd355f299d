"""The stage cache on disk: `<cache_dir>/<stage>/<key>/<item>.stage`.

An entry is a magic word, a CRC-32, the bytes of its tensors, and a pickle of the plain values
around them. That reads many times faster than `torch.load`, and goes to a GPU in one copy. It is
written atomically, so any number of jobs can share the folder. An entry that fails its check
counts as absent.
"""

import contextlib
import io
import math
import os
import pickle
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from detect.files import atomic
from detect.records import pack, unpack

MAGIC = b"detect-entry"
ALIGNMENT = 64
_OWN_FILE = re.compile(r"[0-9a-f]{24}/([0-9a-f]+\.stage|\.[0-9a-f]{32}\.part)")

Place = tuple[int, str, tuple[int, ...]]
"""A tensor's first byte, type and shape."""


def _view(payload: Tensor, place: Place) -> Tensor:
    start, dtype, shape = place[0], getattr(torch, place[1]), place[2]
    return payload[start : start + math.prod(shape) * dtype.itemsize].view(dtype).view(shape)


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.tensors: dict[Place, Tensor] = {}
        self.size = 0

    def persistent_id(self, value: Any) -> Place | None:
        if type(value) is not Tensor:
            return None
        place = self.size, str(value.dtype).removeprefix("torch."), tuple(value.shape)
        self.tensors[place] = value
        self.size += math.ceil(value.nbytes / ALIGNMENT) * ALIGNMENT
        return place


class _Reader(pickle.Unpickler):
    payload: Tensor

    def persistent_load(self, place: Place) -> Tensor:
        return _view(self.payload, place)

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"a stage may hold records and plain values, not {name}")


def write_entry(path: Path, value: Any) -> None:
    writer = _Writer(plain := io.BytesIO())
    writer.dump(pack(value))
    plain.write(writer.size.to_bytes(8))
    payload = np.zeros(writer.size + plain.tell(), np.uint8)
    payload[writer.size :] = plain.getbuffer()
    for place, tensor in writer.tensors.items():
        _view(torch.from_numpy(payload), place).copy_(tensor)
    with atomic(path) as scratch, scratch.open("wb") as file:
        file.write(MAGIC + zlib.crc32(payload.data).to_bytes(4))
        file.write(payload.data)


def read_entry(path: Path, device: torch.device) -> tuple[Any, int] | None:
    """The value and its size in bytes, or None if it is missing or damaged."""
    try:
        with path.open("rb") as file:
            header = file.read(len(MAGIC) + 4)
            payload = torch.empty(os.fstat(file.fileno()).st_size - len(header), dtype=torch.uint8)
            file.readinto(content := payload.numpy().data)
    except FileNotFoundError:
        return None
    if not content or header != MAGIC + zlib.crc32(content).to_bytes(4):
        return None
    reader = _Reader(io.BytesIO(content[int.from_bytes(content[-8:]) :]))
    reader.payload = payload.to(device, non_blocking=True)
    return unpack(reader.load(), device), len(content)


def entries(root: Path, stage: str | None = None) -> Iterator[Path]:
    """The files that the cache wrote, and no others."""
    for path in root.glob("*/*/*"):
        is_own = _OWN_FILE.fullmatch(f"{path.parent.name}/{path.name}") and path.is_file()
        if is_own and stage in (None, path.parts[-3]):
            yield path


def sizes(root: Path) -> Counter[str]:
    """Bytes held by each stage."""
    total: Counter[str] = Counter()
    for path in entries(root):
        total[path.parts[-3]] += path.stat().st_size
    return total


def clear(root: Path, stage: str | None = None) -> None:
    """Delete the entries of one stage or of all, and the folders that this leaves empty."""
    paths = list(entries(root, stage))
    for path in paths:
        path.unlink(missing_ok=True)
    for folder in [*{path.parent for path in paths}, *{path.parents[1] for path in paths}]:
        with contextlib.suppress(OSError):
            folder.rmdir()
