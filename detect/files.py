"""Writing files: a reader sees the whole of one or nothing, and a user's own is never replaced."""

import errno
import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from detect.errors import InputError

LEDGER = ".checksums"
"""In a protected folder, the checksum of each file that was written there."""
_UNPROTECTED = ".stage", ".part"  # Cache entries and scratch files.
_protected: set[Path] = set()
_scratch_files: set[Path] = set()


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:24]


def protect(folder: Path) -> None:
    """From now on, `atomic` replaces a file under `folder` only if `is_ours` says so."""
    _protected.add(folder.absolute())


def is_ours(path: Path, folder: Path) -> bool:
    """Whether `atomic` wrote this file while `folder` was protected, and nobody changed it."""
    ledger = folder / LEDGER
    is_plain = path.is_file() and not path.is_symlink()
    return is_plain and ledger.is_file() and checksum(path).encode() in ledger.read_bytes()


def check_replaceable(path: Path, folder: Path) -> None:
    if os.path.lexists(path) and not is_ours(path, folder):
        raise InputError(
            f"{path} was not written by detect, or has been edited, so it is not replaced; "
            "move it, or choose another run_dir"
        )


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` if the block ends without an error."""
    scratch = path.with_name(f".{uuid.uuid4().hex}.part")
    _scratch_files.add(scratch)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        parents = () if path.suffix in _UNPROTECTED else path.absolute().parents
        if folder := next(filter(_protected.__contains__, parents), None):
            check_replaceable(path, folder)
            with (folder / LEDGER).open("a") as ledger:  # First, in case the process is killed.
                ledger.write(f"{checksum(scratch)}\n")
        scratch.replace(path)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(
            f"the disk is full, so {path} could not be written ({error.strerror}); "
            "free some space and try again"
        ) from error
    finally:
        if scratch.exists():
            scratch.unlink(missing_ok=True)
        _scratch_files.discard(scratch)


def remove_scratch_files() -> None:
    """Delete what is half written, for a process that is about to end without unwinding."""
    for scratch in _scratch_files.copy():
        scratch.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    """Encode in memory and call this. On a full disk, Pillow can cut a file short with no error."""
    with atomic(path) as scratch:
        scratch.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")
