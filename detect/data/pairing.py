"""Formats with one label file per image, which also names that image inside."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from detect.data.catalog import Catalog, Entry, locate
from detect.data.folder import Folder, image_key, to_path
from detect.data.progress import shown
from detect.data.text import fold
from detect.errors import InputError

Document = TypeVar("Document")


def read_pairs(
    folder: Folder,
    suffix: str,
    parse: Callable[[Path], Document],
    read_filename: Callable[[Document], str],
    read_labels: Callable[[Document, Entry, Path], None],
) -> Catalog:
    """Pair each label file with its image. Images without one are entries that are not labelled.

    `read_filename` raises `InputError` for a document of another kind. Such a file is passed over,
    unless it bears an image's name.
    """
    catalog = Catalog(folder)
    files = folder.with_suffix(suffix)
    stems = {fold(file.stem) for file in files}
    for file in shown(files, len(files), "label files", least=20_000):
        entry, is_parsed = locate(folder, file.stem, file), False
        try:
            document, is_parsed = parse(file), True
            filename = read_filename(document)
        except InputError as error:
            if is_parsed and entry.error:
                continue
            entry.error = f"{entry.origin}: {error}"
        else:
            entry = _follow_filename(folder, file, entry, filename, stems)
            with entry.reading():
                read_labels(document, entry, file)
        catalog.add(entry, folder.split_of(file) or folder.split_of(entry.image))
    catalog.add_unlabelled()
    catalog.adopt_lists()
    return catalog


def _follow_filename(
    folder: Folder, file: Path, entry: Entry, filename: str, stems: set[str]
) -> Entry:
    """Keep the pairing by a label file's own name. The name inside counts only where that fails.

    `stems` are those of all label files, so that none takes an image that has its own.
    """
    named = to_path(filename)
    stem = image_key(named)
    is_own = fold(file.stem) in (stem, fold(named.name))
    if not stem or (is_own and not entry.error):
        return entry
    other = locate(folder, named.name, file)
    if other.error and not (by_path := locate(folder, filename, file)).error:
        other = by_path
    if entry.error:
        return other if is_own or not (other.error or stem in stems) else entry
    if other.error or other.image == entry.image:
        return entry
    cause = "Label files name another image inside; their own name was followed"
    entry.notes.append((cause, f"{entry.origin} names {named.name}, not {entry.image.name}"))
    return entry
