"""CSV: tables with one object a row, with named columns or as `path,x1,y1,x2,y2,class`."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from detect.data.catalog import MOST_OVERSHOOT, Annotation, Catalog, Entry, locate
from detect.data.columns import HEADERLESS, Columns, find_class, match_header
from detect.data.folder import Folder, to_path
from detect.data.progress import shown
from detect.data.split_names import SPLIT_WORDS
from detect.data.text import located, read_text, to_flag, to_name, to_number
from detect.data.walk import is_image
from detect.errors import InputError

_SUFFIXES = (".csv", ".tsv")
_DELIMITERS = ",;\t|"
_MOST_TITLE_ROWS = 20
_IMAGE_SIZE = ("image height", "image width")
_CLASS_ID = re.compile(r"\d+|/[mg]/\w+")
"""A number, or an id of Open Images."""
_GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
EXPECTED = "rows of path,x1,y1,x2,y2,class, or a header such as filename,class,xmin,ymin,xmax,ymax"


@dataclass(frozen=True)
class _Table:
    columns: Columns
    delimiter: str
    rows: dict[int, list[str]]
    """By line number."""

    def coordinates(self) -> list[str]:
        box = self.columns.box
        return [cell for row in self.rows.values() for i in box for cell in row[i : i + 1] if cell]


def is_label_file(path: Path) -> bool:
    """Spreadsheets save tables as `.txt` too, which is also the suffix of image lists."""
    suffix = path.suffix.lower()
    return path.is_file() and (suffix in _SUFFIXES or (suffix == ".txt" and _is_table(path)))


def read(folder: Folder, named: Sequence[Path], search: bool) -> Catalog:
    """Read the `named` label files, and with `search` all others under the root."""
    catalog = Catalog(folder)
    found = folder.with_suffix(*_SUFFIXES) or list(filter(_is_table, folder.with_suffix(".txt")))
    unread = []
    for file in dict.fromkeys([*named, *(found if search else [])]):
        with located(folder.name(file)):
            if table := _parse(file):
                _read_table(catalog, file, table)
            elif file in named or len(found) == 1:
                raise InputError(f"expected {EXPECTED}")
            else:
                unread.append(file)
    class_list = _name_classes(catalog, [file for file in found if file not in catalog.label_files])
    for file in unread:
        # A split's only table is its labels. Beside those, it is a list of images or the like.
        if folder.split_of_labels(file) not in (None, *catalog.splits):
            raise InputError(f"{folder.name(file)}: expected {EXPECTED}")
        if file != class_list:
            catalog.warnings.append(f"{folder.name(file)} is not a table of boxes: not read")
    return catalog


def _name_classes(catalog: Catalog, files: Sequence[Path]) -> Path | None:
    """Replace class ids by names, from a table of the two among `files`. Return that file."""
    objects = [item for entry in catalog.entries for item in entry.objects]
    used = {item.name for item in objects}
    if not (used and all(map(_CLASS_ID.fullmatch, used))):
        return None
    for file in (file for file in files if re.search("class|categor", file.name.lower())):
        with located(catalog.name(file)):
            text = read_text(file)
            pairs = [row for mark in _DELIMITERS for _, row in _rows(text, mark) if len(row) == 2]
        for names in (dict(pairs), {number: name for name, number in pairs}):
            if all(names.get(key) for key in used):
                counts = Counter(names[key] for key in used)
                for item in objects:
                    name = names[item.name]
                    item.name = to_name(name if counts[name] == 1 else f"{name} ({item.name})")
                return file
    return None


def _is_table(path: Path) -> bool:
    try:
        return _parse(path) is not None
    except InputError:
        return False


def _parse(file: Path) -> _Table | None:
    """The table, split by the delimiter that shows a header or a row of labels."""
    text = read_text(file)
    if not text.strip():
        raise InputError("the file is empty")
    for delimiter in _DELIMITERS:
        top = dict(islice(_rows(text, delimiter), _MOST_TITLE_ROWS))
        for start, row in top.items():
            if columns := match_header(row):
                rows = {
                    n: r for n, r in _rows(text, delimiter, strict=True) if n > start and r != row
                }
                return _Table(find_class(columns, rows.values()), delimiter, rows)
        if starts := [n for n, row in top.items() if _is_headerless(row)]:
            rows = dict(_rows(text, delimiter, strict=True))
            for number, row in top.items():
                if number < starts[0] and not is_image(to_path(row[0])):
                    if any(row[4:]):
                        raise InputError(f"line {number}: unknown columns; expected {EXPECTED}")
                    del rows[number]
            return _Table(HEADERLESS, delimiter, rows)
    return None


def _rows(text: str, delimiter: str, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    """The rows that are neither blank nor comments, with their line numbers."""
    reader = csv.reader(
        io.StringIO(text, None), delimiter=delimiter, skipinitialspace=True, strict=strict
    )
    try:
        for cells in reader:
            row = [cell.strip() for cell in cells]
            if any(row) and not (row[0].startswith("# ") and not any(row[4:])):
                yield reader.line_num, row
    except csv.Error as error:
        raise InputError(f"line {reader.line_num}: {error}; check the quotes") from None


def _is_headerless(row: list[str]) -> bool:
    """Whether a row is a box, or else an image's name with some or all of a box left empty."""
    expected = sum(map(bool, row[1:5])) if is_image(to_path(row[0])) else 4
    return len(row) >= 6 and not any(row[6:]) and len(_numbers_among(row[1:5])) == expected


def _numbers_among(cells: Sequence[str]) -> list[float]:
    values = []
    for cell in cells:
        with suppress(InputError):
            values.append(to_number(cell, "a cell"))
    return values


def _read_table(catalog: Catalog, file: Path, table: _Table) -> None:
    assert catalog.folder
    columns = table.columns
    file_split = catalog.folder.split_of_labels(file)
    coordinates = table.coordinates()
    decimal_mark = _decimal_mark(coordinates, table.delimiter)
    normalised = _are_fractions(coordinates)
    if "class" not in columns.others:
        catalog.warnings.append(f"{catalog.name(file)} has no class column: all are 'object'")
    by_name: dict[tuple[str, str | None], Entry] = {}
    by_image: dict[Path, Entry] = {}
    for number, row in shown(table.rows.items(), len(table.rows), "rows", least=50_000):
        if _is_remark(row, columns):
            continue
        if not (reference := columns.cell(row, "image")):
            raise InputError(f"line {number}: the image's name is missing")
        stated = columns.cell(row, "split")
        split = SPLIT_WORDS.get(stated.lower(), stated) or file_split
        if (reference, split) not in by_name:
            new = locate(catalog.folder, reference, file, split)
            new.normalised = normalised
            by_name[reference, split] = by_image.setdefault(new.image, new)
            catalog.add(by_image[new.image], split or catalog.folder.split_of(new.image))
        entry = by_name[reference, split]
        with entry.reading(f"line {number}"):
            _read_row(entry, row, columns, decimal_mark)
    catalog.label_files[file] = list(by_image.values())


def _is_remark(row: list[str], columns: Columns) -> bool:
    """Whether a row holds units or totals, as spreadsheets have them above and below the data."""
    image = columns.cell(row, "image").lower().rstrip(":")
    has_numbers = any(map(str.isdigit, "".join(row)))
    is_total = image in ("total", "totals", "sum") and not columns.cell(row, "class")
    return is_total or not (image or has_numbers)


def _are_fractions(cells: Sequence[str]) -> bool:
    """Whether coordinates are fractions of the image's size, as in Open Images."""
    values = _numbers_among(cells)
    return any(0 < value < 1 for value in values) and max(values) <= 1 + MOST_OVERSHOOT


def _decimal_mark(cells: Sequence[str], delimiter: str) -> str | None:
    """The mark that a table's coordinates show to be decimal, as 10,5 does and 1,050 does not."""
    telling = [cell for cell in cells if not _GROUPED.fullmatch(cell)] or cells
    marks = {max(".,", key=cell.rfind) for cell in telling if "." in cell or "," in cell}
    if len(marks) == 1:
        return marks.pop()
    return "." if delimiter == "," else None


def _to_coordinate(cell: str, name: str, decimal_mark: str | None) -> float:
    """A number, perhaps with its thousands set apart."""
    if decimal_mark is None and _GROUPED.fullmatch(cell):
        raise InputError(f"{name} {cell} is ambiguous; save numbers without digit grouping")
    grouping = r"\s'’" + {".": ",", ",": ".", None: ""}[decimal_mark]
    return to_number(re.sub(rf"^([1-9]\d{{0,2}})[{grouping}](?=\d{{3}}\b)", r"\1", cell), name)


def _read_row(entry: Entry, row: list[str], columns: Columns, decimal_mark: str | None) -> None:
    def number(position: int) -> float:
        return _to_coordinate(row[position], columns.titles[position], decimal_mark)

    if any(row[len(columns.titles) :]) or len(row) <= max(columns.box):
        raise InputError(f"expected {len(columns.titles)} values; got {len(row)}")
    name = columns.cell(row, "class")
    if not name and not any(row[position] for position in columns.box):
        return
    if to_number(columns.cell(row, "angle") or 0, "the angle"):
        raise InputError(
            "the box has an angle, whose unit and pivot a table does not state; give the upright "
            "box around the object, and remove or rename that column"
        )
    x1, y1, x2, y2 = map(number, columns.box)
    if columns.layout == "centre and size":
        x1, y1 = x1 - x2 / 2, y1 - y2 / 2
    if columns.layout != "corners":
        x2, y2 = x1 + x2, y1 + y2
    if all(columns.cell(row, side) for side in _IMAGE_SIZE):
        height, width = (number(columns.others[side]) for side in _IMAGE_SIZE)
        # Some tables' width and height are the box's own.
        if max(abs(x2 - x1 - width), abs(y2 - y1 - height)) > 1:
            entry.state_size(height, width)
    entry.objects.append(
        Annotation(
            to_name(name) if "class" in columns.others else "object",
            entry.sort_corners(x1, y1, x2, y2),
            difficult=to_flag(columns.cell(row, "difficult"), "difficult"),
            crowd=to_flag(columns.cell(row, "crowd"), "iscrowd"),
        )
    )
