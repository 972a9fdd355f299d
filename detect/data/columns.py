"""Recognising the columns of a table of boxes by their titles."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from detect.data.split_names import SPLIT_WORDS
from detect.data.text import fold
from detect.errors import InputError

Layout = Literal["corners", "corner and size", "centre and size"]

# Titles are compared in lower case, without spaces and punctuation. Earlier ones are preferred.
_TITLES = {
    "image": "filename imagename imagefilename imagepath filepath imagefile imgname imgpath "
    "path file image img fname imageid imgid frame imageurl name id",
    "class": "classname labelname categoryname objectclass class label category classes labels "
    "species",
    "class number": "classid categoryid labelid",
    "x1": "xmin x1 x0 left minx xtl xleft topleftx",
    "y1": "ymin y1 y0 top miny ytl ytop toplefty",
    "x2": "xmax x2 right maxx xbr xright bottomrightx",
    "y2": "ymax y2 bottom maxy ybr ybottom bottomrighty",
    "x": "x",
    "y": "y",
    "cx": "xcenter xcentre centerx centrex cx xc",
    "cy": "ycenter ycentre centery centrey cy yc",
    "box width": "bboxwidth boxwidth bboxw boxw w width",
    "box height": "bboxheight boxheight bboxh boxh h height",
    "image width": "imagewidth imgwidth imagew imgw width",
    "image height": "imageheight imgheight imageh imgh height",
    "difficult": "difficult",
    "crowd": "iscrowd crowd isgroupof",
    "split": "split subset set",
    "angle": "angle rotation theta",
}
_VAGUE_TITLES = ("name", "objectname", "object", "type", "objecttype", "tag")
"""These hold the class in some tables, and the kind of shape or the split in others."""
_SHAPES = {"rect", "rectangle", "bbox", "bndbox", "boundingbox", "polygon"}
_CORNERS = ("x1", "y1", "x2", "y2")
_OTHERS = (
    *("image", "class", "class number", "image width", "image height"),
    *("difficult", "crowd", "split", "angle"),
)
_LAYOUTS: list[tuple[Layout, tuple[str, ...]]] = [
    ("corners", _CORNERS),
    ("corner and size", ("x1", "y1", "box width", "box height")),
    ("centre and size", ("cx", "cy", "box width", "box height")),
    ("corner and size", ("x", "y", "box width", "box height")),
]


@dataclass(frozen=True)
class Columns:
    layout: Layout
    box: tuple[int, ...]
    """The positions of the four values of a box."""
    others: dict[str, int]
    """The positions of `image` and, where present, of `class`, `split` and so on."""
    titles: Sequence[str]

    def cell(self, row: Sequence[str], role: str) -> str:
        position = self.others.get(role, len(row))
        return row[position] if position < len(row) else ""


HEADERLESS = Columns(
    "corners", (1, 2, 3, 4), {"image": 0, "class": 5}, ("path", "x1", "y1", "x2", "y2", "class")
)


def match_header(row: Sequence[str]) -> Columns | None:
    """The columns that a row of titles names, or None if it names no image and box."""
    titles = list(map(_simplify, row))
    titles = [re.sub(r"^b?box(?=[xyc]|left|top|right|bottom)", "", title) for title in titles]
    if {"x0", "y0", "x1", "y1"} <= set(titles):
        titles = [{"x1": "x2", "y1": "y2"}.get(title, title) for title in titles]
    for layout, roles in _LAYOUTS:
        box = _assign(titles, roles, taken=())
        if len(box) < 4:
            continue
        others = _assign(titles, _OTHERS, taken=tuple(box.values()))
        if "image" not in others:
            return None
        if "x3" in titles:
            raise InputError("the columns describe polygons; give xmin, ymin, xmax and ymax")
        for position in (*box.values(), *others.values()):
            if titles.count(titles[position]) > 1:
                raise InputError(f"two columns are called {row[position]!r}")
        return Columns(layout, tuple(box.values()), others, row)
    if len(corners := _assign(titles, _CORNERS, taken=())) == 3:
        (absent,) = set(_CORNERS) - corners.keys()
        raise InputError(f"the header has no column {_TITLES[absent].split()[0]} or {absent}")
    return None


def find_class(columns: Columns, rows: Collection[Sequence[str]]) -> Columns:
    """Where no title plainly names the class, choose among the vague ones by their values."""
    if "class" in columns.others:
        return columns
    candidates = {}
    for position, title in enumerate(columns.titles):
        if _simplify(title) in _VAGUE_TITLES and position not in columns.others.values():
            values = {_simplify(cell) for row in rows for cell in row[position : position + 1]}
            if (values := values - {""}) and not _are_not_classes(values):
                candidates[position] = values
    # A box or a train can be a class, but gives way to any other column.
    positions = [p for p, values in candidates.items() if not values <= {"box", "train"}]
    if len(positions) > 1:
        titles = " or ".join(repr(columns.titles[position]) for position in positions)
        raise InputError(f"the class could be in {titles}; rename the right column to class")
    chosen = next(iter(positions or candidates), columns.others.get("class number"))
    return (
        columns if chosen is None else replace(columns, others=columns.others | {"class": chosen})
    )


def _are_not_classes(values: set[str]) -> bool:
    return values <= _SHAPES or (values <= SPLIT_WORDS.keys() and values != {"train"})


def _simplify(title: str) -> str:
    return re.sub(r"\(.*\)|[\W_]", "", fold(title))


def _assign(titles: list[str], roles: Sequence[str], taken: Sequence[int]) -> dict[str, int]:
    positions: dict[str, int] = {}
    for role in roles:
        matches = (titles.index(title) for title in _TITLES[role].split() if title in titles)
        if free := [match for match in matches if match not in (*taken, *positions.values())]:
            positions[role] = free[0]
    return positions
