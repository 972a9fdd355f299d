"""Polygons, run lengths and instance maps, all turned into compressed run-length masks."""

from pathlib import Path

import numpy as np
from pycocotools import mask as coco_mask

from detect.data.catalog import Box, Polygons
from detect.data.images import MAX_PIXELS, open_image
from detect.errors import InputError
from detect.structures import Rle


def from_polygons(polygons: Polygons, size: tuple[int, int], scale: np.ndarray) -> Rle | None:
    """Fill polygons, given as x, y, x, y... in units of `scale`, which is (2,) pixels."""
    # pycocotools walks along each edge, so a wild vertex would cost time and memory.
    reach = np.array(size[::-1])
    outlines = [
        (np.reshape(polygon, (-1, 2)) * scale).clip(-reach, 2 * reach).ravel().tolist()
        for polygon in polygons
        if len(polygon) >= 6
    ]
    return (
        _unless_empty(coco_mask.merge(coco_mask.frPyObjects(outlines, *size))) if outlines else None
    )


def from_run_lengths(rle: Rle, size: tuple[int, int]) -> Rle | None:
    if list(rle["size"]) != list(size):
        raise InputError(f"a mask has height and width {rle['size']}, but the image {list(size)}")
    counts = rle["counts"]
    runs = counts if isinstance(counts, list) else _decompress(counts)
    if sum(runs) != size[0] * size[1] or min(runs) < 0:
        raise InputError("a mask's run lengths do not add up to the image's size")
    return _unless_empty(coco_mask.frPyObjects({"size": list(size), "counts": runs}, *size))


def from_instance_map(path: Path, size: tuple[int, int], objects: int) -> list[Rle | None]:
    """The mask of each object, from a picture whose pixels are `i + 1` on object `i`."""
    with open_image(path) as image:
        instances = np.asfortranarray(image)
        if instances.shape != size:
            raise InputError("expected a palette or grey picture of the image's size")
    masks = (instances == number for number in range(1, objects + 1))
    return [_unless_empty(coco_mask.encode(mask.view(np.uint8))) for mask in masks]


def from_patch(patch: np.ndarray, left: int, top: int, size: tuple[int, int]) -> Rle:
    """A mask over the image, from (h, w) bool pixels at `left` and `top`, which may overhang."""
    canvas = np.zeros(size, np.uint8, order="F")
    patch = patch[max(-top, 0) :, max(-left, 0) :]
    window = canvas[max(top, 0) :, max(left, 0) :][: patch.shape[0], : patch.shape[1]]
    window[:] = patch[: window.shape[0], : window.shape[1]]
    return coco_mask.encode(canvas)


def unite(rles: list[Rle]) -> Rle:
    return coco_mask.merge(rles)


def box_of(rle: Rle) -> Box:
    x, y, width, height = coco_mask.toBbox(rle).tolist()
    return x, y, x + width, y + height


def check_size(height: int, width: int) -> None:
    if min(height, width) < 1 or height * width > MAX_PIXELS:
        raise InputError(f"a mask cannot have the size {width}x{height}")


def _decompress(counts: str | bytes) -> list[int]:
    """COCO's run lengths, read here because pycocotools trusts them to fit the image.

    Each is a signed number in five-bit digits, lowest first, with a sixth bit that says more
    follow. From the fourth on, it is the difference from the run two places before.
    """
    runs: list[int] = []
    value = shift = 0
    for code in counts.encode() if isinstance(counts, str) else counts:
        digit = code - ord("0")
        value |= (digit & 31) << shift
        shift += 5
        if not digit & 32 or shift > 60:
            value -= (1 << shift) if digit & 16 else 0
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs


def _unless_empty(rle: Rle) -> Rle | None:
    return rle if coco_mask.area(rle) else None
