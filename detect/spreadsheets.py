"""CSV files that people open in a spreadsheet."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

from detect.files import atomic


def _cell(value: object) -> object:
    """Text that a spreadsheet would run as a formula gets the apostrophe that marks it as text."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Stream rows as UTF-8, with the byte order mark without which Excel garbles accents."""
    with (
        atomic(path) as scratch,
        scratch.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(_cell, header))
        writer.writerows(map(_cell, row) for row in rows)
