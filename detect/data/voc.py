"""PASCAL VOC: one XML file per image, as labelImg, CVAT and Roboflow write them."""

from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

from detect.data.catalog import Annotation, Catalog, Entry
from detect.data.folder import Folder
from detect.data.pairing import read_pairs
from detect.data.shapes import rotated
from detect.data.text import (
    MAX_IMAGE_LABEL_BYTES,
    located,
    read_xml,
    to_name,
    to_number,
)
from detect.errors import InputError

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read(folder: Folder) -> Catalog:
    maps = {
        (file.parents[1], file.stem): file
        for file in folder.with_suffix(".png")
        if file.parts[-2] == "SegmentationObject"
    }

    def read_labels(root: Element, entry: Entry, file: Path) -> None:
        entry.instance_map = maps.get((file.parent.parent, file.stem)) if maps else None
        entry.state_size(*(root.findtext(f"size/{s}", "").strip() for s in ("height", "width")))
        for number, element in enumerate([*root.findall("object"), *root.findall("objects/*")], 1):
            with located(f"object {number}"):
                entry.objects.append(_read_object(element, entry))

    parse = partial(read_xml, limit=MAX_IMAGE_LABEL_BYTES)
    return read_pairs(folder, ".xml", parse, _read_filename, read_labels)


def _read_filename(root: Element) -> str:
    if root.tag != "annotation":
        raise InputError(f"expected <annotation>; got <{root.tag}>")
    return root.findtext("filename", "")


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
