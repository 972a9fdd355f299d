"""What selective search reads from pixels: colour spaces, histogram bins and edge contrast.

As tensor operations this is some 250 calls, each of which takes Python's lock from the thread
that feeds the GPU. So it is one compiled call.
"""

import math
from typing import NamedTuple

import numpy as np
import torch.nn.functional as F
from numba import njit
from torch import Tensor

from detect.proposals.grouping import COLOUR_BINS, TEXTURE_BINS

WORKING_AREA = 48_000
"""Images are reduced towards this many pixels, but never by more than half along a side."""
SIGMA = 0.4
"""Of the blur, in working pixels."""
HALF_CONTRAST = 12.0
"""The Lab gradient magnitude whose contrast is one half."""
SPACES = "rgb", "hsv", "lab", "chroma"
"""The last is Lab that mostly ignores shading."""

_STEPS = 4096
_X = np.arange(_STEPS + 2) / _STEPS
_LINEAR_LIGHT = np.where(_X > 0.04045, ((_X + 0.055) / 1.055) ** 2.4, _X / 12.92)
_LAB_CURVE = np.where(_X > 0.008856, np.cbrt(_X), 7.787 * _X + 4 / 29)


class Appearance(NamedTuple):
    """An image at its working size (h, w)."""

    colours: np.ndarray
    """(4, 3, h, w) float32 in each of `SPACES`, on a scale of about 0 to 255."""
    colour_bins: np.ndarray
    """(4, 3, h, w) uint8 entries of the colour histogram in each of them."""
    texture_bins: np.ndarray
    """(6, h, w) uint8 entries of the texture histogram: the x and y derivatives of L, a and b."""
    contrast: np.ndarray
    """(h, w) float32 edge strength, from 0 to 1."""


def measure(image: Tensor) -> Appearance:
    """Reduce and describe a (3, H, W) uint8 image."""
    scale = min(max(math.sqrt(WORKING_AREA / math.prod(image.shape[1:])), 0.5), 1)
    size = [math.ceil(side * scale) for side in image.shape[1:]]
    reduced = F.interpolate(image[None].contiguous(), size, mode="bilinear", antialias=True)
    return _measure(np.ascontiguousarray(reduced.numpy()[0]), COLOUR_BINS, TEXTURE_BINS)


@njit(nogil=True, cache=True)
def _measure(image: np.ndarray, colour_bins: int, texture_bins: int) -> Appearance:
    _, height, width = image.shape
    out = Appearance(
        np.empty((4, 3, height, width), np.float32),
        np.empty((4, 3, height, width), np.uint8),
        np.empty((6, height, width), np.uint8),
        np.empty((height, width), np.float32),
    )
    for y in range(height):
        for x in range(width):
            rgb = _blur(image, 0, y, x), _blur(image, 1, y, x), _blur(image, 2, y, x)
            light, a, b = _lab(*rgb)
            lab = 2.55 * (light - 50) + 128, 2 * a + 128, 2 * b + 128
            chroma = 0.765 * (light - 50) + 128, 4 * a + 128, 4 * b + 128
            for space, values in enumerate((rgb, _hsv(*rgb), lab, chroma)):
                for channel, value in enumerate(values):
                    out.colours[space, channel, y, x] = value
                    out.colour_bins[space, channel, y, x] = _bin(value / 255, channel, colour_bins)

    for y in range(height):
        for x in range(width):
            energy = 0.0
            for channel in range(3):
                for axis, slope in enumerate(_sobel(out.colours[2, channel], y, x)):
                    # g / (|g| + c) lies between -1 and 1, and gives weak gradients finer bins.
                    level = slope / (abs(slope) + (4 if channel == 0 else 1))
                    entry = 2 * channel + axis
                    out.texture_bins[entry, y, x] = _bin((level + 1) / 2, entry, texture_bins)
                    energy += slope**2
            out.contrast[y, x] = math.sqrt(energy) / (math.sqrt(energy) + HALF_CONTRAST)
    return out


@njit(inline="always")
def _around(y: int, x: int, height: int, width: int) -> tuple[int, int, int, int]:
    return max(y - 1, 0), min(y + 1, height - 1), max(x - 1, 0), min(x + 1, width - 1)


@njit(fastmath=True)
def _blur(image: np.ndarray, c: int, y: int, x: int) -> float:
    up, down, left, right = _around(y, x, image.shape[1], image.shape[2])
    edges = image[c, up, x] + image[c, down, x] + image[c, y, left] + image[c, y, right]
    corners = image[c, up, left] + image[c, up, right] + image[c, down, left]
    corners += image[c, down, right]
    fall = math.exp(-0.5 / SIGMA**2)
    return (image[c, y, x] + fall * edges + fall**2 * corners) / (1 + 2 * fall) ** 2


@njit(inline="always")
def _sobel(plane: np.ndarray, y: int, x: int) -> tuple[float, float]:
    up, down, left, right = _around(y, x, plane.shape[0], plane.shape[1])
    falling, rising = plane[down, right] - plane[up, left], plane[up, right] - plane[down, left]
    across = falling + rising + 2 * (plane[y, right] - plane[y, left])
    return across / 8, (falling - rising + 2 * (plane[down, x] - plane[up, x])) / 8


@njit(fastmath=True)
def _look_up(table: np.ndarray, value: float) -> float:
    below = min(int(value * _STEPS), _STEPS)
    return table[below] + (value * _STEPS - below) * (table[below + 1] - table[below])


@njit(fastmath=True)
def _lab(r: float, g: float, b: float) -> tuple[float, float, float]:
    """CIE Lab of sRGB from 0 to 255, under D65."""
    r, g = _look_up(_LINEAR_LIGHT, r / 255), _look_up(_LINEAR_LIGHT, g / 255)
    b = _look_up(_LINEAR_LIGHT, b / 255)
    x = _look_up(_LAB_CURVE, (0.412453 * r + 0.357580 * g + 0.180423 * b) / 0.95047)
    y = _look_up(_LAB_CURVE, 0.212671 * r + 0.715160 * g + 0.072169 * b)
    z = _look_up(_LAB_CURVE, (0.019334 * r + 0.119193 * g + 0.950227 * b) / 1.08883)
    return 116 * y - 16, 500 * (x - y), 200 * (y - z)


@njit(error_model="numpy")
def _hsv(r: float, g: float, b: float) -> tuple[float, float, float]:
    """Each from 0 to 255."""
    value = max(r, g, b)
    span = value - min(r, g, b)
    if span == 0:
        return 0.0, 0.0, value
    if value == r:
        sixths = (g - b) / span + 6 * (g < b)
    else:
        sixths = 2 + (b - r) / span if value == g else 4 + (r - g) / span
    return 255 * sixths / 6, 255 * span / value, value


@njit(inline="always")
def _bin(value: float, histogram: int, bins: int) -> int:
    """The entry for a value from 0 to 1, in histograms that are laid end to end."""
    return histogram * bins + min(max(int(value * bins), 0), bins - 1)
