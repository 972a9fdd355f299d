"""Dense SIFT, coded by LLC into a sparse map."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from detect.errors import InputError, check_count, check_flag
from detect.features.llc import encode, kmeans
from detect.features.maps import Extractor, FeatureMap
from detect.hashing import generator, sample
from detect.parts import learned
from detect.scenes import Scene

MIRROR = torch.arange(128).view(4, 4, 8).flip(1)[..., (4 - torch.arange(8)) % 8].flatten()
"""The permutation that gives the descriptor of the mirrored patch."""
MIN_CONTRAST = 0.002
"""A descriptor is zero where the mean gradient, in grey levels of 0 to 1 a pixel, is below this."""
POINTS_AT_ONCE, POINTS_ON_CPU = 128, 12
"""Along a side. Fewer multiply fewer zeros, in more calls."""


def _gradients(grey: Tensor, bin_px: int) -> tuple[Tensor, Tensor]:
    """Central differences of the blurred image. Shifted sums beat a one-channel convolution."""
    reach, (height, width) = math.ceil(bin_px / 2), grey.shape[2:]
    taps = [math.exp(-((6 * step / bin_px) ** 2) / 2) for step in range(-reach, reach + 1)]
    grey = F.pad(grey, [reach] * 4, "replicate")
    for axis, size in (2, height), (3, width):
        source, grey = grey, torch.zeros_like(grey.narrow(axis, 0, size))
        for start, tap in enumerate(taps):
            grey.add_(source.narrow(axis, start, size), alpha=tap / sum(taps))
    grey = F.pad(grey / 2, [1] * 4, "replicate")
    return grey[..., 1:-1, 2:] - grey[..., 1:-1, :-2], grey[..., 2:, 1:-1] - grey[..., :-2, 1:-1]


def _into_bins(votes: Tensor, points: int, bin_px: int) -> Tensor:
    """Share the rows of (B, pixels, n) among the four bins around each of so many points."""
    pixels, pieces = votes.shape[-2], []
    step = POINTS_ON_CPU if votes.is_cpu else POINTS_AT_ONCE
    centres = (torch.arange(points, device=votes.device) + 0.5) * (pixels / points)
    bins = centres[:, None] + (torch.arange(4, device=votes.device) - 1.5) * bin_px
    for first in range(0, points, step):
        low = max(0, first * pixels // points - 3 * bin_px)
        high = min(pixels, (first + step) * pixels // points + 3 * bin_px)
        places = torch.arange(low, high, device=votes.device) + 0.5
        distance = (places - bins[first : first + step].view(-1, 1)).abs()
        pieces.append(
            (1 - distance / bin_px).clamp_(min=0).expand(len(votes), -1, -1) @ votes[:, low:high]
        )
    return torch.cat(pieces, 1)


def dense_sift(grey: Tensor, step_px: int, bin_px: int, root: bool = True) -> Tensor:
    """SIFT at the centres of a grid of about `step_px` that tiles (B, 1, H, W) images.

    The image is blurred with σ = bin_px / 6. Gradients vote linearly into 8 angles and
    bilinearly into 4×4 bins. The histogram is scaled to unit length, clipped at 0.2, and
    scaled to unit length again or, with `root`, to sum 1 and then rooted.

    Returns:
        (B, rows, columns, 128), ordered by bin row, bin column, then angle.
    """
    dx, dy = _gradients(grey, bin_px)
    magnitude, angle = torch.hypot(dx, dy), torch.atan2(dy, dx) * (4 / math.pi) + 8
    lower = angle.long()
    upper_share = magnitude * (angle - lower)
    votes = grey.new_zeros(len(grey), *grey.shape[2:], 8)
    for angles, shares in (lower, magnitude - upper_share), (lower + 1, upper_share):
        votes.scatter_(3, angles[:, 0, ..., None] & 7, shares[:, 0, ..., None])

    rows, columns = (max(1, round(side / step_px)) for side in grey.shape[2:])
    bands = _into_bins(votes.flatten(2), rows, bin_px).unflatten(2, (-1, 8))
    histograms = _into_bins(bands.transpose(1, 2).flatten(2), columns, bin_px)
    histograms = histograms.view(-1, columns, 4, rows, 4, 8).permute(0, 3, 1, 4, 2, 5).flatten(3)
    textured = histograms.sum(3, keepdim=True) >= MIN_CONTRAST * (4 * bin_px) ** 2
    clipped = F.normalize(histograms, dim=3).clamp_(max=0.2)
    scaled = F.normalize(clipped, p=1 if root else 2, dim=3)
    return (scaled.sqrt_() if root else scaled) * textured


class Sift(Extractor, kind="sift"):
    """A sparse map with `neighbours` words per bin size at each grid point.

    Words come in mirrored pairs, so that a map can be mirrored without coding it again.
    """

    provides = ("codes",)

    step_px: int = 6
    bin_sizes_px: Sequence[int] = (4, 8)
    words: int | str = "auto"
    neighbours: int = 5
    codebook: Tensor = learned()
    """(V, 128)"""
    root: bool = True

    def __post_init__(self) -> None:
        check_count("features.step_px", self.step_px)
        check_flag("features.root", self.root)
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
        from kornia.color import rgb_to_grayscale

        grey = rgb_to_grayscale(images)
        sizes = [dense_sift(grey, self.step_px, size, self.root) for size in self.bin_sizes_px]
        return torch.stack(sizes, 3)

    def fit(self, scenes: Sequence[Scene], seed: int) -> Self:
        """Learn the codebook from about 40 descriptors a word, out of at most 200 images."""
        random, words = generator(seed, "codebook"), self.words
        if isinstance(words, str):
            pixels = sum(math.prod(scene.size) for scene in scenes)
            words = 2 * min(2048, max(8, int(pixels**0.5) // 4))
        chosen, pool = sample(len(scenes), 200, random).tolist(), []
        for index in chosen:
            descriptors = self.describe(scenes[index].image()[None] / 255).flatten(0, 3)
            textured = descriptors[descriptors.any(1)]
            pool.append(textured[sample(len(textured), 40 * words // len(chosen) + 1, random)])
        points = torch.cat(pool)
        return self.with_codebook(points[sample(len(points), len(points), random)], words)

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
        descriptors = self.describe(images)
        textured = (descriptors.amax(4) > 0).nonzero(as_tuple=True)
        words = images.new_zeros(*descriptors.shape[:4], self.neighbours, dtype=torch.int16)
        values = torch.zeros_like(words, dtype=torch.uint8)
        nearest, weights = encode(descriptors[textured], self.codebook, self.neighbours, MIRROR)
        # Max pooling starts from zero, so negative weights never show.
        words[textured] = nearest.short()
        values[textured] = (weights.clamp(0, 1) * 255).round().byte()
        extent = (0, 0, images.shape[3], images.shape[2])
        return [[FeatureMap(v, extent, w)] for v, w in zip(values.flatten(3), words.flatten(3))]

    def mirror(self, level: FeatureMap) -> FeatureMap:
        assert level.words is not None
        return replace(level, values=level.values.flip(1), words=level.words.flip(1) ^ 1)
