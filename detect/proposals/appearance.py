"""What selective search reads from pixels: colour spaces, histogram bins and edge contrast."""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from kornia.color import rgb_to_hsv, rgb_to_lab
from kornia.filters import gaussian_blur2d, spatial_gradient
from torch import Tensor

from detect.proposals.grouping import COLOUR_BINS, COLOUR_LENGTH, TEXTURE_BINS

WORKING_AREA = 48_000
"""Images are reduced towards this many pixels, but never by more than half along a side."""
SIGMA = 0.5
CHROMA = 2.0
HALF = 12.0


class Appearance(NamedTuple):
    """An image at its working size (h, w)."""

    colours: dict[str, np.ndarray]
    """(3, h, w) float32 in each colour space, on a scale of about 0 to 255."""
    bins: dict[str, np.ndarray]
    """(h, w, 9) uint8 histogram entries in each colour space: 3 of colour, then 6 of texture."""
    contrast: np.ndarray
    """(h, w) float32 edge strength, from 0 to 1."""


def measure(image: Tensor) -> Appearance:
    """Reduce and describe a (3, H, W) uint8 image."""
    rgb = gaussian_blur2d(_reduce(image) / 255, 3, (SIGMA, SIGMA), border_type="replicate")
    lab = rgb_to_lab(rgb)[0] * _per_channel(2.55, CHROMA, CHROMA) + _per_channel(0, 128, 128)
    hsv = rgb_to_hsv(rgb)[0] * _per_channel(255 / math.tau, 255, 255)
    colours = {"lab": lab, "hsv": hsv}

    gradients = spatial_gradient(lab[None])[0].flatten(0, 1)  # (6, h, w)
    magnitude = gradients.square().sum(0).sqrt()
    squashed = gradients / (gradients.abs() + _per_channel(4, 4, 1, 1, 1, 1))  # -1 to 1
    texture = _quantise((squashed + 1) / 2, TEXTURE_BINS) + COLOUR_LENGTH
    bins = {
        name: torch.cat([_quantise(values / 255, COLOUR_BINS), texture]).permute(1, 2, 0)
        for name, values in colours.items()
    }
    return Appearance(
        {name: values.contiguous().numpy() for name, values in colours.items()},
        {name: values.contiguous().numpy() for name, values in bins.items()},
        (magnitude / (magnitude + HALF)).numpy(),
    )


def _reduce(image: Tensor) -> Tensor:
    """(1, 3, h, w) uint8 at the working size."""
    scale = min(max(math.sqrt(WORKING_AREA / image[0].numel()), 0.5), 1)
    size = [math.ceil(side * scale) for side in image.shape[1:]]
    return F.interpolate(image[None].contiguous(), size, mode="bilinear", antialias=True)


def _per_channel(*values: float) -> Tensor:
    return torch.tensor(values).view(-1, 1, 1)


def _quantise(values: Tensor, bins: int) -> Tensor:
    """(C, h, w) values from 0 to 1 as uint8 entries of C histograms laid end to end."""
    offsets = bins * torch.arange(len(values), dtype=torch.uint8).view(-1, 1, 1)
    return (values * bins).clamp(0, bins - 1).byte() + offsets
