"""Keeping the stage cache within its limit, without taking what a running job needs.

Each job lists the entries that it uses in a lease, `<cache_dir>/.<id>.lease`, and touches that file
while it lives. This needs no locks, which shared file systems often lack. A race costs only time,
since a lost entry is computed again.
"""

import itertools
import math
import os
import threading
import time
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

from detect.errors import check_number
from detect.training.cache import entries

RENEWAL_S = 60
EXPIRY_S = 10 * RENEWAL_S
"""A lease that has not been renewed for so long belongs to a job that was killed."""


class Lease:
    """A job's hold on its entries, for the length of a `with` block.

    It trims the cache to `limit_gb` now and then, and at the end. That last trim spares the job's
    own entries if it failed, so that it can resume, or with `keep`, for the next job of a sweep.
    """

    def __init__(self, root: Path, limit_gb: float | None, *, keep: bool = False) -> None:
        if limit_gb is not None:
            check_number("cache_gb", limit_gb, 0, math.inf)
        self.root, self._limit_gb, self._keep = root, limit_gb, keep
        self._file, self._ended = root / f".{uuid.uuid4().hex}.lease", threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._renew, name="lease", daemon=True).start()
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        self._ended.set()
        if not (failure or self._keep):
            self._file.unlink(missing_ok=True)
        trim(self.root, self._limit_gb)
        self._file.unlink(missing_ok=True)

    def use(self, paths: Iterable[Path]) -> None:
        """Hold entries, whether or not they exist yet, and count them as the newest."""
        now, names = time.time_ns(), []
        for path in paths:
            names.append(f"{_name(path)}\n")
            with suppress(OSError):  # Many file systems do not record reads themselves.
                os.utime(path, ns=(now, path.stat().st_mtime_ns))
        with suppress(OSError):  # A cache that is full or read-only can still be read.
            self.root.mkdir(parents=True, exist_ok=True)
            with self._file.open("a", encoding="utf-8") as file:
                file.writelines(names)

    def _renew(self) -> None:
        for renewals in itertools.count(1):
            if self._ended.wait(RENEWAL_S):
                return
            with suppress(OSError):
                os.utime(self._file)
                if renewals % 10 == 0:
                    trim(self.root, self._limit_gb)


def _name(entry: Path) -> str:
    return "/".join(entry.parts[-3:])


def _held(root: Path) -> set[str]:
    """The entries of running jobs. Expired leases are deleted."""
    names: set[str] = set()
    for lease in root.glob(f".{'[0-9a-f]' * 32}.lease"):
        with suppress(OSError):
            if lease.stat().st_mtime < time.time() - EXPIRY_S:
                lease.unlink()
            else:
                names.update(lease.read_text(encoding="utf-8").splitlines())
    return names


def trim(root: Path, limit_gb: float | None) -> None:
    """Delete the least recently used entries that no job holds, until the cache fits."""
    if limit_gb is None:
        return
    files = []
    for path in entries(root):
        with suppress(FileNotFoundError):
            status = path.stat()
            files.append((max(status.st_atime, status.st_mtime), status.st_size, path))
    excess, held, emptied = sum(size for _, size, _ in files) - limit_gb * 1e9, _held(root), set()
    for used, size, path in sorted(files):
        if excess <= 0:
            break
        being_written = path.suffix == ".part" and used > time.time() - EXPIRY_S
        if not being_written and _name(path) not in held:
            with suppress(OSError):  # It may be another user's.
                path.unlink(missing_ok=True)
                excess -= size
                emptied.add(path.parent)
    for folder in emptied - {root / name.rpartition("/")[0] for name in held}:
        with suppress(OSError):
            folder.rmdir()
