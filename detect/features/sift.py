"""Dense RootSIFT, coded by LLC into a sparse map."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from kornia.color import rgb_to_grayscale
from kornia.filters import gaussian_blur2d, spatial_gradient
from torch import Tensor

from detect.errors import InputError, check_count
from detect.features.llc import encode, kmeans
from detect.features.maps import Extractor, FeatureMap

MIRROR = torch.arange(128).view(4, 4, 8).flip(1)[..., (4 - torch.arange(8)) % 8].flatten()
"""The permutation that gives the descriptor of the mirrored patch."""
MIN_CONTRAST = 0.002
"""A descriptor is zero where the mean gradient, in grey levels of 0 to 1 a pixel, is below this."""


def _bin_weights(pixels: int, points: int, bin_px: int, like: Tensor) -> Tensor:
    """(points × 4, pixels) share of each pixel in each of the four bins around each grid point."""
    centres = (torch.arange(points, device=like.device) + 0.5) * (pixels / points)
    bins = (centres[:, None] + (torch.arange(4, device=like.device) - 1.5) * bin_px).flatten()
    distance = (torch.arange(pixels, device=like.device) + 0.5 - bins[:, None]).abs()
    return (1 - distance / bin_px).clamp_(min=0)


def dense_sift(grey: Tensor, step_px: int, bin_px: int) -> Tensor:
    """RootSIFT at the centres of a grid of about `step_px` that tiles (B, 1, H, W) images.

    The image is blurred with σ = bin_px / 6. Gradients vote linearly into 8 angles and
    bilinearly into 4×4 bins. The histogram is scaled to unit length, clipped at 0.2, scaled to
    sum 1, and rooted.

    Returns:
        (B, rows, columns, 128), ordered by bin row, bin column, then angle.
    """
    sigma, width = bin_px / 6, 2 * math.ceil(bin_px / 2) + 1
    blurred = gaussian_blur2d(grey, width, (sigma, sigma), border_type="replicate")
    dx, dy = (spatial_gradient(blurred, mode="diff", normalized=False) / 2).unbind(2)
    magnitude, angle = torch.hypot(dx, dy), torch.atan2(dy, dx) * (4 / math.pi) + 8
    lower = angle.long()
    upper_share = magnitude * (angle - lower)
    votes = grey.new_zeros(len(grey), 8, *grey.shape[2:])
    votes.scatter_(1, lower & 7, magnitude - upper_share).scatter_(1, (lower + 1) & 7, upper_share)

    rows, columns = (max(1, round(side / step_px)) for side in grey.shape[2:])
    down = _bin_weights(grey.shape[2], rows, bin_px, grey)
    across = _bin_weights(grey.shape[3], columns, bin_px, grey)
    histograms = (down @ votes @ across.T).view(-1, 8, rows, 4, columns, 4)
    histograms = histograms.permute(0, 2, 4, 3, 5, 1).flatten(3)
    textured = histograms.sum(3, keepdim=True) >= MIN_CONTRAST * (4 * bin_px) ** 2
    clipped = F.normalize(histograms, dim=3).clamp_(max=0.2)
    return F.normalize(clipped, p=1, dim=3).sqrt_() * textured


@dataclass(frozen=True, eq=False)
class Sift(Extractor):
    """A sparse map with `neighbours` words per bin size at each grid point.

    Words come in mirrored pairs, so that a map can be mirrored without coding it again.
    """

    step_px: int = 6
    bin_sizes_px: Sequence[int] = (4, 8)
    words: int | str = "auto"
    neighbours: int = 5
    codebook: Tensor | None = None
    """(V, 128), set by `with_codebook`."""

    def __post_init__(self) -> None:
        check_count("features.step_px", self.step_px)
        check_count("features.neighbours", self.neighbours)
        check_count("features.words", self.words, self.neighbours, auto=True)
        if isinstance(self.words, int) and (self.words % 2 or self.words > 2**15):
            raise InputError(f"features.words must be even and at most 32768; got {self.words}")
        if not isinstance(self.bin_sizes_px, list | tuple) or not self.bin_sizes_px:
            raise InputError(f"features.bin_sizes_px must be a list; got {self.bin_sizes_px!r}")
        for size in self.bin_sizes_px:
            check_count("each of features.bin_sizes_px", size)

    def describe(self, images: Tensor) -> Tensor:
        """(B, rows, columns, bin sizes, 128) descriptors."""
        grey = rgb_to_grayscale(images)
        return torch.stack([dense_sift(grey, self.step_px, size) for size in self.bin_sizes_px], 3)

    def with_codebook(self, descriptors: Tensor, words: int) -> Self:
        """Learn `words` words from (n, 128) descriptors in random order."""
        if len(descriptors) < words:
            raise InputError(
                f"the training images have {len(descriptors)} textured SIFT descriptors, too few "
                f"for {words} words; lower features.words or add images"
            )
        seeds, mirror = descriptors[: words // 2], MIRROR.to(descriptors.device)
        pairs = torch.stack([seeds, seeds[:, mirror]], 1).flatten(0, 1)
        return replace(self, words=words, codebook=kmeans(descriptors, pairs, 8, mirror))

    def extract(self, images: Tensor) -> list[list[FeatureMap]]:
        assert self.codebook is not None
        descriptors = self.describe(images)
        textured = (descriptors.amax(4) > 0).nonzero(as_tuple=True)
        words = images.new_zeros(*descriptors.shape[:4], self.neighbours, dtype=torch.int16)
        values = torch.zeros_like(words, dtype=torch.uint8)
        nearest, weights = encode(descriptors[textured], self.codebook, self.neighbours)
        # Max pooling starts from zero, so negative weights never show.
        words[textured] = nearest.short()
        values[textured] = (weights.clamp(0, 1) * 255).round().byte()
        extent = (0, 0, images.shape[3], images.shape[2])
        return [[FeatureMap(v, extent, w)] for v, w in zip(values.flatten(3), words.flatten(3))]

    def mirror(self, level: FeatureMap) -> FeatureMap:
        assert level.words is not None
        return replace(level, values=level.values.flip(1), words=level.words.flip(1) ^ 1)
