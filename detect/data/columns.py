"""Recognising the columns of a table of boxes by their titles."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from detect.errors import InputError

Layout = Literal["corners", "corner and size", "centre and size"]

# Titles are compared in lower case, without spaces and punctuation. Earlier ones are preferred.
_TITLES = {
    "image": "filename imagename imagefilename imagepath filepath imagefile imgname imgpath "
    "path file image img fname imageid imgid frame imageurl name id",
    "class": "classname labelname categoryname class label category classes labels species "
    "object type tag name classid categoryid labelid",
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
}
_CORNERS = ("x1", "y1", "x2", "y2")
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
    titles = [re.sub(r"\(.*\)|[\W_]", "", cell.lower()) for cell in row]
    titles = [re.sub(r"^b?box(?=[xyc]|left|top|right|bottom)", "", title) for title in titles]
    if {"x0", "y0", "x1", "y1"} <= set(titles):
        titles = [{"x1": "x2", "y1": "y2"}.get(title, title) for title in titles]
    for layout, roles in _LAYOUTS:
        box = _assign(titles, roles, taken=())
        if len(box) < 4:
            continue
        rest = ("image", "class", "image width", "image height", "difficult", "crowd", "split")
        others = _assign(titles, rest, taken=tuple(box.values()))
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


def _assign(titles: list[str], roles: Sequence[str], taken: Sequence[int]) -> dict[str, int]:
    positions: dict[str, int] = {}
    for role in roles:
        matches = (titles.index(title) for title in _TITLES[role].split() if title in titles)
        if free := [match for match in matches if match not in (*taken, *positions.values())]:
            positions[role] = free[0]
    return positions
