"""PASCAL VOC: one XML file per image, as labelImg, CVAT and Roboflow write them."""

from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from detect.data.catalog import Annotation, Catalog, Entry, locate
from detect.data.folder import Folder, image_key, to_path
from detect.data.text import (
    MAX_IMAGE_LABEL_BYTES,
    fold,
    located,
    read_bytes,
    to_flag,
    to_name,
    to_number,
)
from detect.errors import InputError

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read(folder: Folder) -> Catalog:
    """Pair each XML file with its image. Images without one are entries that are not labelled."""
    catalog = Catalog(folder)
    files = folder.with_suffix(".xml")
    stems = {fold(file.stem) for file in files}
    maps = {
        (file.parents[1], file.stem): file
        for file in folder.with_suffix(".png")
        if file.parts[-2] == "SegmentationObject"
    }
    for file in files:
        if entry := _read_file(folder, file, stems):
            entry.instance_map = maps.get((file.parent.parent, file.stem)) if maps else None
            catalog.add(entry, folder.split_of(file) or folder.split_of(entry.image))
    paired = {entry.image for entry in catalog.entries}
    for image in folder.images:
        if image not in paired:
            catalog.add(Entry(image, folder.name(image), labelled=False), folder.split_of(image))
    catalog.adopt_lists()
    return catalog


def _read_file(folder: Folder, file: Path, stems: set[str]) -> Entry | None:
    """The file's entry, or None for XML of another kind that belongs to no image."""
    entry = locate(folder, file.stem, file)
    try:
        root = _parse(file)
    except InputError as error:
        entry.error = f"{entry.origin}: {error}"
        return entry
    if root.tag != "annotation":
        if entry.error:
            return None
        entry.error = f"{entry.origin}: expected <annotation>; got <{root.tag}>"
        return entry
    entry = _follow_filename(folder, file, entry, root.findtext("filename", ""), stems)
    with entry.reading():
        sides = [(root.findtext(f"size/{side}") or "").strip() for side in ("height", "width")]
        entry.state_size(*(to_number(side or 0, "<size>") for side in sides))
        for number, element in enumerate([*root.findall("object"), *root.findall("objects/*")], 1):
            with located(f"object {number}"):
                entry.objects.append(_read_object(element, entry))
    return entry


def _parse(file: Path) -> Element:
    data = read_bytes(file, MAX_IMAGE_LABEL_BYTES).lstrip()
    if not data:
        raise InputError("the file is empty")
    try:
        root = ElementTree.fromstring(data)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"the XML is damaged or not in its declared encoding: {error}") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    return root


def _follow_filename(
    folder: Folder, file: Path, entry: Entry, filename: str, stems: set[str]
) -> Entry:
    """Keep the pairing by the XML's own name. `<filename>` counts only where that fails."""
    named = to_path(filename)
    stem = image_key(named)
    is_own = fold(file.stem) in (stem, fold(named.name))
    if not stem or (is_own and not entry.error):
        return entry
    other = locate(folder, named.name, file)
    if entry.error:
        return other if is_own or not (other.error or stem in stems) else entry
    if other.error:
        return entry
    cause = "<filename> names another image; the XML's own name was followed"
    entry.notes.append((cause, f"{entry.origin} names {named.name}, not {entry.image.name}"))
    return entry


def _read_object(element: Element, entry: Entry) -> Annotation:
    if len(boxes := element.findall("bndbox")) != 1:
        raise InputError(f"expected one <bndbox>; got {len(boxes)}")
    corners = (to_number(boxes[0].findtext(tag), f"<{tag}>") for tag in _CORNERS)
    x1, y1, x2, y2 = entry.sort_corners(*corners)
    return Annotation(
        to_name(element.findtext("name")),
        (x1 - 1, y1 - 1, x2, y2),
        difficult=to_flag(element.findtext("difficult"), "<difficult>"),
    )
