"""Scaling pixel values of more than 8 bits to bytes."""

import sys

import numpy as np
from PIL import Image, ImageFile, TiffImagePlugin

from detect.errors import InputError

_SENSOR_BITS = (8, 10, 12, 14, 16)
_MOST_HOT_PIXELS = 0.001
"""As a share of the image."""
_GREY_MODES = ("I", "I;16", "I;16L", "I;16B", "I;16N", "F")
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_NEARLY_BLACK = 16


def to_bytes(values: np.ndarray) -> np.ndarray:
    """(H, W, C) uint8, from uint8, uint16, or floats from 0 to 1."""
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind == "u" and values.itemsize == 2:
        has_alpha = values.shape[2] in (2, 4)
        parts = (values[..., :-1], values[..., -1:]) if has_alpha else (values,)
        return np.dstack([(p >> (_bits(p) - 8)).clip(max=255).astype(np.uint8) for p in parts])
    if values.dtype.kind not in "fb":
        raise InputError(f"values must be uint8, uint16 or floats; got {values.dtype}")
    low, high = float(values.min()), float(values.max())
    if not (low > -1e-3 and high < 1 + 1e-3):  # Resampling overshoots by rounding errors.
        raise InputError(f"floats must be from 0 to 1; got {low:g} to {high:g}")
    return np.rint(values * np.float32(255)).astype(np.uint8)


def _bits(values: np.ndarray) -> int:
    """The fewest sensor bits that hold 16-bit values, a few lone hot pixels aside."""

    def holding(peak: int) -> int:
        return next(bits for bits in _SENSOR_BITS if peak < 1 << bits)

    rows = np.minimum(values[1:], values[:-1])
    patch_peak = int(np.minimum(rows[:, 1:], rows[:, :-1]).max(initial=0))
    hot = np.count_nonzero(values > (1 << holding(patch_peak)) - 1)
    are_few = patch_peak > 0 and hot <= _MOST_HOT_PIXELS * values.size
    return holding(patch_peak if are_few else int(values.max()))


def is_deep(image: Image.Image) -> bool:
    """Whether it has over 8 bits a channel. For colour, ask before the image is loaded."""
    if image.mode in _GREY_MODES:
        return True
    tiles = getattr(image, "tile", None) or []
    if tiles and isinstance(image, TiffImagePlugin.TiffImageFile):
        return 16 in image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, ())
    return bool(tiles) and (_raw_mode(tiles[0])[-4:-1] == ";16" or 65535 in _arguments(tiles[0]))


def is_nearly_black(pixels: np.ndarray) -> bool:
    return bool(pixels.max() <= _NEARLY_BLACK)


def to_eight_bits(image: Image.Image) -> Image.Image:
    """A deep image's 8-bit copy, in the frame that Pillow decodes."""
    if image.mode not in _GREY_MODES:
        assert isinstance(image, ImageFile.ImageFile)
        return _deep_colour(image)
    values = np.asarray(image)
    if image.mode != "F":
        if values.min() < 0 or values.max() > 65535:
            raise InputError(
                f"its values, {values.min()} to {values.max()}, do not fit 16 unsigned bits"
            )
        values = values.astype(np.uint16)
    return Image.fromarray(to_bytes(values[..., None])[..., 0])


def _deep_colour(image: ImageFile.ImageFile) -> Image.Image:
    """Pillow keeps only the high bytes. Decoding in the other byte order gives the low ones."""
    tags = getattr(image, "tag_v2", {})
    if tags.get(TiffImagePlugin.PLANAR_CONFIGURATION) == 2:
        raise InputError("16-bit colour in separate planes is not read; save it as PNG")
    if not _raw_mode(image.tile[0]).startswith(("RGB;16", "RGBA;16", "RGBX;16")):
        if is_nearly_black(np.asarray(image.convert("RGB"))):
            raise InputError("its 16-bit values are too low for this format; save it as RGB PNG")
        return image
    assert image.fp
    swapped = Image.open(image.fp)
    swapped.seek(image.tell())
    swapped.tile = [_swap_bytes(tile) for tile in swapped.tile]
    low = np.asarray(swapped)
    return Image.fromarray(to_bytes(np.asarray(image).astype(np.uint16) << 8 | low))


def _arguments(tile: "ImageFile._Tile") -> tuple:
    return tile.args if isinstance(tile.args, tuple) else (tile.args,)


def _raw_mode(tile: "ImageFile._Tile") -> str:
    """How the file lays out a pixel, such as `RGB;16B`."""
    return "".join(map(str, _arguments(tile)[:1]))


def _swap_bytes(tile: "ImageFile._Tile") -> "ImageFile._Tile":
    mode = _raw_mode(tile)
    return tile._replace(args=(mode[:-1] + _OTHER_BYTE_ORDER[mode[-1]], *_arguments(tile)[1:]))
