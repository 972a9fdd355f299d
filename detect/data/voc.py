"""PASCAL VOC: one XML file per image, as labelImg, CVAT and Roboflow write them."""

from pathlib import Path
from xml.etree.ElementTree import Element

from detect.data.catalog import Annotation, Catalog, Entry, follow_filename, locate
from detect.data.folder import Folder
from detect.data.progress import shown
from detect.data.shapes import rotated
from detect.data.text import (
    MAX_IMAGE_LABEL_BYTES,
    fold,
    located,
    read_xml,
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
    for file in shown(files, len(files), "label files", least=20_000):
        if entry := _read_file(folder, file, stems):
            entry.instance_map = maps.get((file.parent.parent, file.stem)) if maps else None
            catalog.add(entry, folder.split_of(file) or folder.split_of(entry.image))
    catalog.add_unlabelled()
    catalog.adopt_lists()
    return catalog


def _read_file(folder: Folder, file: Path, stems: set[str]) -> Entry | None:
    """The file's entry, or None for XML of another kind that belongs to no image."""
    entry = locate(folder, file.stem, file)
    try:
        root = read_xml(file, MAX_IMAGE_LABEL_BYTES)
    except InputError as error:
        entry.error = f"{entry.origin}: {error}"
        return entry
    if root.tag != "annotation":
        if entry.error:
            return None
        entry.error = f"{entry.origin}: expected <annotation>; got <{root.tag}>"
        return entry
    entry = follow_filename(folder, file, entry, root.findtext("filename", ""), stems)
    with entry.reading():
        entry.state_size(*(root.findtext(f"size/{s}", "").strip() for s in ("height", "width")))
        for number, element in enumerate([*root.findall("object"), *root.findall("objects/*")], 1):
            with located(f"object {number}"):
                entry.objects.append(_read_object(element, entry))
    return entry


def _read_object(element: Element, entry: Entry) -> Annotation:
    if len(boxes := element.findall("bndbox")) != 1:
        raise InputError(f"expected one <bndbox>; got {len(boxes)}")
    corners = (to_number(boxes[0].findtext(tag), f"<{tag}>") for tag in _CORNERS)
    x1, y1, x2, y2 = entry.sort_corners(*corners)
    # CVAT exports a rotated box unturned, with the angle among its attributes.
    stated = {
        attribute.findtext("name", "").strip().lower(): attribute.findtext("value")
        for attribute in element.findall("attributes/attribute")
    }
    degrees = to_number(stated.get("rotation") or 0, "rotation")
    item = Annotation(to_name(element.findtext("name")), rotated((x1 - 1, y1 - 1, x2, y2), degrees))
    item.set_flags({"difficult": element.findtext("difficult")})
    return item
