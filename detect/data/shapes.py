"""The shapes that labelling tools draw, each as an object with the upright box around it."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from detect.data import masks
from detect.data.catalog import Annotation, Box, Entry
from detect.errors import InputError

_ELLIPSE_VERTICES = 64


def bounds(points: Sequence[float]) -> Box:
    """The box around points given as x, y, x, y..."""
    xs, ys = points[::2], points[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def rotated(box: Box, degrees: float, pivot: tuple[float, float] | None = None) -> Box:
    """The box around a rectangle that is turned clockwise about `pivot`, or else its centre.

    >>> rotated((60, 40, 140, 60), 90)
    (90.0, 10.0, 110.0, 90.0)
    """
    if not degrees:
        return box
    x1, y1, x2, y2 = box
    x, y = pivot or ((x1 + x2) / 2, (y1 + y2) / 2)
    corners = np.subtract([(x1, y1), (x2, y1), (x2, y2), (x1, y2)], (x, y))
    return bounds(_place(corners, degrees, x, y))


def polygon(name: str, points: list[float]) -> Annotation:
    if len(points) < 6 or len(points) % 2:
        raise InputError(f"a polygon needs x and y of 3 or more points; got {len(points)} values")
    return Annotation(name, bounds(points), mask=[points])


def ellipse(name: str, x: float, y: float, rx: float, ry: float, degrees: float = 0) -> Annotation:
    angles = np.linspace(0, 2 * math.pi, _ELLIPSE_VERTICES, endpoint=False)
    outline = np.stack([rx * np.cos(angles), ry * np.sin(angles)], 1)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    dx, dy = math.hypot(rx * cos, ry * sin), math.hypot(rx * sin, ry * cos)
    return Annotation(name, (x - dx, y - dy, x + dx, y + dy), mask=[_place(outline, degrees, x, y)])


def painted(name: str, patch: np.ndarray, left: int, top: int, entry: Entry) -> Annotation:
    """A brush mask, from (h, w) bool pixels whose top left corner is at `left` and `top`."""
    mask = masks.from_patch(patch, left, top, canvas_size(entry))
    return Annotation(name, masks.box_of(mask), mask=mask)


def canvas_size(entry: Entry) -> tuple[int, int]:
    """The size of a mask over the whole image, which has not been opened yet."""
    if not entry.stated_size:
        raise InputError("a mask needs the image's width and height")
    height, width = map(round, entry.stated_size)
    masks.check_size(height, width)
    return height, width


def add_shapes(entry: Entry, shapes: Sequence[tuple[Annotation | str, Hashable]]) -> None:
    """Give an image its objects, from pairs of a shape and its group, which may be None.

    Outlines with one class and group are pieces of one object. A shape with no area is given
    as the name of its kind. An image with only those shows something, so it is no negative.
    """
    groups: dict[Hashable, list[Annotation]] = defaultdict(list)
    for number, (shape, group) in enumerate(shapes):
        if isinstance(shape, str):
            entry.notes.append((f"Shapes of the kind {shape!r} give no box", entry.image.name))
        else:
            groups[number if group is None else (shape.name, group)].append(shape)
    for pieces in groups.values():
        is_several = sum(piece.mask is None for piece in pieces) > 1
        entry.objects += pieces if is_several or len(pieces) == 1 else [_unite(pieces, entry)]
    if shapes and not groups and not entry.error:
        entry.labelled = False


def _unite(pieces: list[Annotation], entry: Entry) -> Annotation:
    box = bounds([value for piece in pieces for value in piece.box])
    polygons = [p for piece in pieces if isinstance(piece.mask, list) for p in piece.mask]
    if rles := [piece.mask for piece in pieces if isinstance(piece.mask, dict)]:
        drawn = masks.from_polygons(polygons, canvas_size(entry), np.ones(2))
        return replace(pieces[0], box=box, mask=masks.unite([*rles, drawn] if drawn else rles))
    return replace(pieces[0], box=box, mask=polygons)


def _place(points: np.ndarray, degrees: float, x: float, y: float) -> list[float]:
    """Turn (N, 2) points clockwise about the origin, as y points down, and move it to x, y."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return (points @ [[cos, sin], [-sin, cos]] + (x, y)).round(9).ravel().tolist()
