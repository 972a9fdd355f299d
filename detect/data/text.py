"""Reading label files, and the numbers and names in them."""

import json
import math
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from detect.errors import InputError

MAX_LABEL_BYTES = 1_000_000_000
"""For a file that describes many images. COCO's largest has 470 MB."""
MAX_IMAGE_LABEL_BYTES = 50_000_000
"""For a file that describes one image."""


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put a file, line or id in front of the message of any `InputError` from the block."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def read_bytes(path: Path, limit: int = MAX_LABEL_BYTES) -> bytes:
    try:
        if path.stat().st_size > limit:
            raise InputError(f"the file is larger than the limit of {limit // 10**6:,} MB")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"the file cannot be read: {error.strerror}") from None


def read_text(path: Path, limit: int = MAX_LABEL_BYTES) -> str:
    data = read_bytes(path, limit)
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line}: the encoding is unknown; save the file as UTF-8") from None


def read_lines(path: Path, limit: int = MAX_LABEL_BYTES) -> dict[int, str]:
    """The lines that are not blank, stripped, by their number from 1."""
    lines = enumerate(map(str.strip, read_text(path, limit).splitlines()), 1)
    return {number: line for number, line in lines if line}


def to_number(value: object, name: str) -> float:
    """A finite number, from a number or from text with a decimal point or comma."""
    text = "" if value is None else str(value).strip()
    if not text:
        raise InputError(f"{name} is missing")
    try:
        number = float(fold(text).replace(",", "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{name} must be a number; got {text[:40]!r}")
    return number


def to_flag(value: object, name: str) -> bool:
    text = str(value).strip().lower()
    if text in ("1", "1.0", "true", "yes"):
        return True
    if text in ("0", "0.0", "false", "no", "", "none", "unspecified"):
        return False
    raise InputError(f"{name} must be 0 or 1; got {text[:40]!r}")


def to_name(value: object) -> str:
    """A class name without outer spaces, and with one spelling for accents and inner spaces."""
    name = "" if value is None else " ".join(unicodedata.normalize("NFC", str(value)).split())
    if not name:
        raise InputError("the class name is missing")
    return name


def fold(text: str) -> str:
    """The form in which names are compared: one letter case, width and kind of space."""
    return unicodedata.normalize("NFKC", text).casefold()


def some(items: Sequence[object], most: int = 5, separator: str = ", ") -> str:
    """List the first few items.

    >>> some("abcd", 2)
    'a, b, and 2 more'
    """
    rest = [f"and {len(items) - most} more"] if len(items) > most else []
    return separator.join([*map(str, items[:most]), *rest])
