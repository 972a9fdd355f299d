"""What selective search reads from pixels: colour spaces, histogram bins and edge contrast."""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from kornia.color import rgb_to_hsv, rgb_to_lab
from kornia.filters import gaussian_blur2d, spatial_gradient
from torch import Tensor

from detect.proposals.grouping import COLOUR_BINS, TEXTURE_BINS

WORKING_AREA = 48_000
"""Images are reduced towards this many pixels, but never by more than half along a side."""
SIGMA = 0.4
"""Of the blur, in working pixels."""
HALF_CONTRAST = 12.0
"""The Lab gradient magnitude whose contrast is one half."""


class Appearance(NamedTuple):
    """An image at its working size (h, w)."""

    colours: dict[str, np.ndarray]
    """(3, h, w) float32 in each colour space, on a scale of about 0 to 255."""
    colour_bins: dict[str, np.ndarray]
    """(3, h, w) uint8 entries of the colour histogram in each colour space."""
    texture_bins: np.ndarray
    """(6, h, w) uint8 entries of the texture histogram: the x and y derivatives of L, a and b."""
    contrast: np.ndarray
    """(h, w) float32 edge strength, from 0 to 1."""


def measure(image: Tensor) -> Appearance:
    """Reduce and describe a (3, H, W) uint8 image."""
    rgb = gaussian_blur2d(_reduce(image) / 255, 3, (SIGMA, SIGMA), border_type="replicate")
    rgb = rgb[0].contiguous()
    lab = (rgb_to_lab(rgb) - _per_channel(50, 0, 0)) * _per_channel(2.55, 2, 2)  # centred on 0
    colours = {
        "rgb": rgb * 255,
        "hsv": rgb_to_hsv(rgb) * _per_channel(255 / math.tau, 255, 255),
        "lab": lab + 128,
        "chroma": lab * _per_channel(0.3, 2, 2) + 128,  # Lab that mostly ignores shading
    }

    gradients = spatial_gradient(lab[None])[0].flatten(0, 1).contiguous()  # (6, h, w)
    magnitude = gradients.square().sum(0).sqrt()
    # g / (|g| + c) lies between -1 and 1, and gives the many weak gradients finer bins.
    texture = gradients / (gradients.abs() + _per_channel(4, 4, 1, 1, 1, 1))
    return Appearance(
        colours={space: values.numpy() for space, values in colours.items()},
        colour_bins={
            space: _quantise(values / 255, COLOUR_BINS) for space, values in colours.items()
        },
        texture_bins=_quantise((texture + 1) / 2, TEXTURE_BINS),
        contrast=(magnitude / (magnitude + HALF_CONTRAST)).numpy(),
    )


def _reduce(image: Tensor) -> Tensor:
    """(1, 3, h, w) uint8 at the working size."""
    scale = min(max(math.sqrt(WORKING_AREA / image[0].numel()), 0.5), 1)
    size = [math.ceil(side * scale) for side in image.shape[1:]]
    return F.interpolate(image[None].contiguous(), size, mode="bilinear", antialias=True)


def _per_channel(*values: float) -> Tensor:
    return torch.tensor(values).view(-1, 1, 1)


def _quantise(values: Tensor, bins: int) -> np.ndarray:
    """(C, h, w) values from 0 to 1 as uint8 entries of C histograms laid end to end."""
    offsets = bins * torch.arange(len(values), dtype=torch.uint8).view(-1, 1, 1)
    return ((values * bins).clamp_(0, bins - 1).byte() + offsets).numpy()
