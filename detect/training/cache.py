"""The stage cache on disk: `<cache_dir>/<stage>/<key>/<item>.stage`.

An entry is a magic word, a CRC-32 and a `torch.save` payload. It is written atomically, so any
number of jobs can share the folder. An entry that fails its check counts as absent.
"""

import contextlib
import io
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from detect.files import atomic
from detect.records import pack

MAGIC = b"detect-stage"
_OWN_FILE = re.compile(r"[0-9a-f]{24}/([0-9a-f]+\.stage|\.[0-9a-f]{32}\.part)")


def write_entry(path: Path, value: Any) -> None:
    buffer = io.BytesIO()
    torch.save(pack(value), buffer)
    with atomic(path) as scratch, scratch.open("wb") as file:
        file.write(MAGIC + zlib.crc32(buffer.getbuffer()).to_bytes(4))
        file.write(buffer.getbuffer())


def read_entry(path: Path) -> tuple[Any, int] | None:
    """The packed value and its size in bytes, or None if it is missing or damaged."""
    try:
        with path.open("rb") as file:
            header, payload = file.read(len(MAGIC) + 4), file.read()
    except FileNotFoundError:
        return None
    if header != MAGIC + zlib.crc32(payload).to_bytes(4):
        return None
    return torch.load(io.BytesIO(payload), weights_only=True), len(payload)


def _entries(root: Path, stage: str | None) -> Iterator[Path]:
    """The files that the cache wrote, and no others."""
    for path in root.glob("*/*/*"):
        is_own = _OWN_FILE.fullmatch(f"{path.parent.name}/{path.name}") and path.is_file()
        if is_own and stage in (None, path.parts[-3]):
            yield path


def sizes(root: Path) -> Counter[str]:
    """Bytes held by each stage."""
    total: Counter[str] = Counter()
    for path in _entries(root, None):
        total[path.parts[-3]] += path.stat().st_size
    return total


def clear(root: Path, stage: str | None = None) -> None:
    """Delete the entries of one stage or of all, and the folders that this leaves empty."""
    paths = list(_entries(root, stage))
    for path in paths:
        path.unlink(missing_ok=True)
    for folder in [*{path.parent for path in paths}, *{path.parents[1] for path in paths}]:
        with contextlib.suppress(OSError):
            folder.rmdir()
