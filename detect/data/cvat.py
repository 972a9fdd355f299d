"""CVAT's own XML, "CVAT for images": one file for all images of a job, task or project."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from detect.data import masks, shapes
from detect.data.catalog import Annotation, Catalog, Entry, declare, locate
from detect.data.folder import Folder
from detect.data.split_names import SPLIT_WORDS
from detect.data.text import located, read_xml, to_flag, to_name, to_number, to_numbers
from detect.errors import InputError

_WITHOUT_AREA = ("points", "polyline", "skeleton", "tag")
_CUBOID = [f"{axis}{at}{face}" for face in "12" for at in ("tl", "bl", "tr", "br") for axis in "xy"]


def is_label_file(path: Path) -> bool:
    return path.suffix.lower() == ".xml" and path.is_file()


def read(folder: Folder, named: Sequence[Path], search: bool) -> Catalog:
    """Read the `named` label files, and with `search` all others under the root."""
    catalog = Catalog(folder)
    for file in dict.fromkeys([*named, *(folder.with_suffix(".xml") if search else [])]):
        with located(folder.name(file)):
            root = read_xml(file)
            if root.tag == "annotations":
                _read_document(catalog, folder, file, root)
            elif file in named:
                raise InputError(f"expected <annotations>; got <{root.tag}>")
    return catalog


def _read_document(catalog: Catalog, folder: Folder, file: Path, root: Element) -> None:
    if root.find("track") is not None:
        raise InputError('tracks name no image files; export as "CVAT for images", with images')
    names = [
        to_name(label.findtext("name"))
        for label in root.findall("meta/*/labels/label")
        if (label.findtext("type") or "").strip() not in _WITHOUT_AREA
    ]
    catalog.add_classes(declare((name, i) for i, name in enumerate(dict.fromkeys(names), 1)))
    entries = catalog.label_files[file] = []
    for number, image in enumerate(root.findall("image"), 1):
        if not (name := image.get("name", "").strip()):
            raise InputError(f"image number {number} has no name")
        # A project's export keeps each subset's images in a folder of that name.
        home = image.get("subset", "").strip()
        subset = home or root.findtext("meta/*/subset", "").strip()
        split = SPLIT_WORDS.get(subset.lower()) or folder.split_of_labels(file)
        entry = locate(folder, f"{home}/{name}" if home else name, file, split)
        with entry.reading(name):
            entry.state_size(image.get("height"), image.get("width"))
            drawn = [
                s for s in image if s.tag != "tag" and not to_flag(s.get("outside"), "outside")
            ]
            shapes.add_shapes(entry, [(_read_shape(s, entry), _group(s)) for s in drawn])
        entries.append(entry)
        catalog.add(entry, split or folder.split_of(entry.image), home)


def _group(element: Element) -> str | None:
    group = element.get("group_id", "").strip()
    return None if group in ("", "0") else group


def _read_shape(element: Element, entry: Entry) -> Annotation | str:
    def numbers(*keys: str) -> list[float]:
        return [to_number(element.get(key), key) for key in keys]

    if element.tag in _WITHOUT_AREA:
        return element.tag
    with located(f"<{element.tag}>"):
        name = to_name(element.get("label"))
        degrees = to_number(element.get("rotation") or 0, "rotation")
        match element.tag:
            case "box":
                box = entry.sort_corners(*numbers("xtl", "ytl", "xbr", "ybr"))
                item = Annotation(name, shapes.rotated(box, degrees))
            case "polygon":
                points = element.get("points", "").replace(";", ",").split(",")
                item = shapes.polygon(name, to_numbers(points, "points"))
            case "ellipse":
                x, y, rx, ry = numbers("cx", "cy", "rx", "ry")
                item = shapes.ellipse(name, x, y, rx, ry, degrees)
            case "cuboid":
                item = Annotation(name, shapes.bounds(numbers(*_CUBOID)))
            case "mask":
                left, top, width, height = map(int, numbers("left", "top", "width", "height"))
                patch = _decode(element.get("rle", ""), height, width)
                item = shapes.painted(name, patch, left, top, entry)
            case _:
                raise InputError("this kind of shape is unknown")
        stated = {a.get("name", "").lower(): a.text for a in element.findall("attribute")}
        item.set_flags(stated)
    return item


def _decode(rle: str, height: int, width: int) -> np.ndarray:
    """Runs go row by row through the mask's own box, and start with background."""
    masks.check_size(height, width)
    runs = list(map(int, to_numbers(rle.split(","), "rle")))
    if min(runs) < 0 or sum(runs) != height * width:
        raise InputError("the run lengths do not add up to the mask's size")
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)
