"""Reading label files, and the numbers and names in them."""

import json
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from detect.errors import InputError

Json = dict[str, Any]

_UNSEEN = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b\x7f\u200b\ufeff]")
"""Colour codes, control characters and spaces of no width."""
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


def read_json(path: Path, limit: int = MAX_LABEL_BYTES) -> Any:
    if not (text := read_text(path, limit)):
        raise InputError("the file is empty")
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the JSON is damaged or cut off: {error}") from None


def read_xml(path: Path, limit: int = MAX_LABEL_BYTES) -> ElementTree.Element:
    """The root element. Tags are in lower case, without namespaces."""
    data = read_bytes(path, limit).lstrip()
    if not data:
        raise InputError("the file is empty")
    try:
        root = ElementTree.fromstring(data)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"the XML is damaged or not in its declared encoding: {error}") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    return root


def to_records(document: Any, key: str) -> list[Json]:
    records = document.get(key) if isinstance(document, dict) else None
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise InputError(f"expected a list of objects under {key!r}")
    return records


def to_numbers(values: object, name: str) -> list[float]:
    if not isinstance(values, list):
        raise InputError(f"{name} must be a list of numbers; got {str(values)[:40]}")
    try:
        if math.isfinite(sum(values)):  # The usual case, several times faster.
            return list(map(float, values))
    except (TypeError, OverflowError):
        pass
    return [to_number(value, name) for value in values]


def to_points(pairs: object) -> list[float]:
    """x, y, x, y... from a list of pairs."""
    if not isinstance(pairs, list) or not all(isinstance(p, list) and len(p) == 2 for p in pairs):
        raise InputError(f"points must be a list of x and y pairs; got {str(pairs)[:40]}")
    return to_numbers([value for pair in pairs for value in pair], "points")


def to_number(value: object, name: str) -> float:
    """A finite number, from a number or from text with a decimal point or comma."""
    text = "" if value is None else str(value).strip()
    if not text:
        raise InputError(f"{name} is missing")
    try:
        number = float(unicodedata.normalize("NFKC", text).replace(",", "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{name} must be a number; got {text[:40]!r}")
    return number


def to_flag(value: object, name: str) -> bool:
    """A flag that is unknown, as -1 says in Open Images, is not set."""
    if not value:
        return False
    text = str(value).strip().lower()
    if text in ("1", "1.0", "true", "yes"):
        return True
    if text in ("0", "0.0", "-1", "-1.0", "false", "no", "", "none", "unspecified"):
        return False
    raise InputError(f"{name} must be 0 or 1; got {text[:40]!r}")


def to_name(value: object) -> str:
    """A class name without outer spaces, and with one spelling for accents and inner spaces."""
    text = "" if value is None else _UNSEEN.sub("", str(value))
    name = " ".join(unicodedata.normalize("NFC", text).split())
    if not name:
        raise InputError("the class name is missing")
    return name


@lru_cache(maxsize=65_536)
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
