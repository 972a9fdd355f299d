"""Fetching and unpacking archives, so that an interruption never passes for a finished job."""

import hashlib
import tarfile
import urllib.request
from http.client import HTTPException
from pathlib import Path, PurePosixPath

from rich.console import Console
from rich.progress import DownloadColumn, Progress, TransferSpeedColumn

from detect.errors import InputError
from detect.files import atomic

_ATTEMPTS = 3
_TIMEOUT_S = 30
_CHUNK_BYTES = 1 << 20


def download(url: str, path: Path, md5: str) -> None:
    """Save a file with progress. It appears at `path` only once its checksum is right."""
    try:
        with atomic(path) as scratch:
            scratch.touch()
            for attempts_left in reversed(range(_ATTEMPTS)):
                try:
                    _continue_transfer(url, scratch, path.name)
                    break
                except (ConnectionError, TimeoutError, HTTPException):
                    if not attempts_left:
                        raise
            if (found := _md5(scratch)) != md5:
                raise ValueError(f"its MD5 checksum is {found}, not {md5}")
    except (OSError, HTTPException, ValueError) as error:
        raise InputError(
            f"{url} could not be downloaded: {error}. Try again, set data.mirror to another "
            f"server, or put {path.name} in {path.parent}"
        ) from None


def check_md5(path: Path, md5: str) -> None:
    if (found := _md5(path)) != md5:
        raise InputError(
            f"{path} is damaged: its MD5 checksum is {found}, not {md5}. "
            "Delete it to download it again"
        )


def unpack(archive: Path, inner: str, folder: Path, last: Path) -> None:
    """Copy the archive's files below `inner` into `folder`.

    `last` is written after all others, so it shows that the archive is fully unpacked.
    """
    try:
        with tarfile.open(archive) as tar:
            members = {
                folder / name.relative_to(inner): member
                for member in tar
                if member.isfile()
                and (name := PurePosixPath(member.name)).is_relative_to(inner)
                and ".." not in name.parts
            }
            if last not in members:
                raise tarfile.TarError(f"it has no {inner}/{last.relative_to(folder).as_posix()}")
            for path in sorted(members, key=lambda path: path == last):
                content = tar.extractfile(members[path])
                assert content
                with atomic(path) as scratch:
                    scratch.write_bytes(content.read())
    except (OSError, tarfile.TarError) as error:
        raise InputError(f"{archive} could not be unpacked: {error}") from None


def _continue_transfer(url: str, path: Path, title: str) -> None:
    have = path.stat().st_size
    request = urllib.request.Request(url, headers={"Range": f"bytes={have}-"} if have else {})
    columns = (*Progress.get_default_columns(), DownloadColumn(), TransferSpeedColumn())
    with (
        urllib.request.urlopen(request, timeout=_TIMEOUT_S) as response,
        path.open("ab" if response.status == 206 else "wb") as file,
        Progress(*columns, console=Console(stderr=True)) as progress,
    ):
        length = response.headers.get("Content-Length")
        total = file.tell() + int(length) if length else None
        task = progress.add_task(title, total=total, completed=file.tell())
        while chunk := response.read(_CHUNK_BYTES):
            progress.advance(task, file.write(chunk))
        if total is not None and file.tell() < total:
            raise ConnectionError(f"the transfer broke off at {file.tell():,} of {total:,} bytes")


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
