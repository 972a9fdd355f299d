"""The dense map of any timm backbone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from detect.devices import constant, half_precision
from detect.errors import InputError, check_count, check_number
from detect.features.maps import Extractor, FeatureMap
from detect.features.weights import load_network, loading

TILE_CELLS, TILE_MARGIN_CELLS = 64, 4
"""Larger maps are computed in tiles, which bounds memory and a transformer's attention."""
ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
"""Not cuDNN's, which compiles for each size of image."""


def _tiles(cells: int) -> list[tuple[int, int, int, int]]:
    """Along one side, each tile's first and last cell, then the same without its margins."""
    count = math.ceil(cells / TILE_CELLS)
    edges = [cells * index // count for index in range(count + 1)]
    return [
        (max(0, start - TILE_MARGIN_CELLS), min(cells, end + TILE_MARGIN_CELLS), start, end)
        for start, end in zip(edges, edges[1:])
    ]


@dataclass(frozen=True, eq=False)
class Backbone(Extractor):
    """One layer of a frozen network, run on the image enlarged `zoom` times."""

    name: str
    weights: str | None = None
    """A local file to use in place of the download."""
    layer: int = -1
    zoom: float = 1.29
    digest: str | None = None
    """A hash of the weights, set by `pinned`. Other weights are then refused."""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise InputError("features.name must name a timm model, such as resnet18.a1_in1k")
        check_count("features.layer", self.layer, -64)
        check_number("features.zoom", self.zoom, 0.1, 8)

    def _load(self, device: torch.device) -> tuple[Any, str]:
        return load_network(self.name, self.weights, self.layer, device)

    def network(self, device: torch.device) -> Any:
        with loading:
            network, digest = self._load(device)
        if self.digest not in (None, digest):
            raise InputError(
                f"these are not the weights of {self.name} that the model was trained with "
                f"(hash {digest}, expected {self.digest}); pass the right file as weights=FILE"
            )
        return network

    def pinned(self, device: torch.device) -> Self:
        return replace(self, digest=self._load(device)[1])

    def stride(self, network: Any) -> int:
        return network.feature_info.reduction()[0]

    def forward(self, network: Any, pixels: Tensor) -> Tensor:
        """The (B, H, W, C) map of normalised pixels."""
        output = network(pixels)[0]
        channels_last = getattr(network, "output_fmt", None) == "NHWC"
        return output if channels_last else output.permute(0, 2, 3, 1)

    def normalise(self, images: Tensor) -> Tensor:
        config = self.network(images.device).pretrained_cfg
        statistics = tuple(config["mean"]), tuple(config["std"])
        mean, std = constant(statistics, images.device, torch.float32)[..., None, None]
        return (images - mean) / std

    def __call__(self, images: Sequence[Tensor]) -> list[list[FeatureMap]]:
        """Sides become multiples of the stride first, so that more images share a batch."""

        def resized(image: Tensor) -> Tensor:
            stride = self.stride(self.network(image.device))
            size = [stride * max(2, round(side * self.zoom / stride)) for side in image.shape[1:]]
            return F.interpolate(image[None].float(), size, mode="bilinear", antialias=True)[0]

        pyramids = super().__call__([resized(image) for image in images])
        return [
            [replace(level, extent=(0, 0, image.shape[2], image.shape[1]))]
            for (level,), image in zip(pyramids, images)
        ]

    def extract(self, images: Tensor) -> list[list[FeatureMap]]:
        network, pixels = self.network(images.device), self.normalise(images)
        stride = self.stride(network)
        rows, columns = (side // stride for side in images.shape[2:])

        def tile(ys: tuple[int, ...], xs: tuple[int, ...]) -> Tensor:
            crop = pixels[..., ys[0] * stride : ys[1] * stride, xs[0] * stride : xs[1] * stride]
            with half_precision(images.device), sdpa_kernel(ATTENTION):
                values = self.forward(network, crop).half()
            return values[:, ys[2] - ys[0] : ys[3] - ys[0], xs[2] - xs[0] : xs[3] - xs[0]]

        strips = [torch.cat([tile(ys, xs) for xs in _tiles(columns)], 2) for ys in _tiles(rows)]
        extent = (0, 0, images.shape[3], images.shape[2])
        return [[FeatureMap(values.contiguous(), extent)] for values in torch.cat(strips, 1)]
