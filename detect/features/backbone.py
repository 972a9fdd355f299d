"""The dense map of any timm backbone."""

import bisect
import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from detect.devices import constant, half_precision
from detect.errors import InputError, check_count, check_flag, check_number
from detect.features.maps import Extractor, FeatureMap
from detect.features.weights import load_network, loading

TILE_CELLS, TILE_MARGIN_CELLS = 64, 4
"""Larger maps are computed in tiles, which bounds memory and a transformer's attention."""
ZOOMS, SMALL_OBJECT_CELLS = (0.9, 1.1, 1.29), 2.6
"""Few steps keep the cached maps when a few labels change."""
ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
"""Not cuDNN's, which compiles for each size of image."""
_attention_flags = threading.Lock()


@contextmanager
def _attention(device: torch.device) -> Iterator[None]:
    """`sdpa_kernel` saves and restores flags of the whole process, so threads take turns."""
    if device.type == "cpu":
        yield
        return
    with _attention_flags, sdpa_kernel(ATTENTION):
        yield


def _tiles(cells: int) -> list[tuple[int, int, int, int]]:
    """Along one side, each tile's first and last cell, then the same without its margins."""
    count = math.ceil(cells / TILE_CELLS)
    edges = [cells * index // count for index in range(count + 1)]
    return [
        (max(0, start - TILE_MARGIN_CELLS), min(cells, end + TILE_MARGIN_CELLS), start, end)
        for start, end in zip(edges, edges[1:])
    ]


class Backbone(Extractor, kind="timm"):
    """One layer of a frozen network, run on the image enlarged `zoom` times."""

    pretrained = exportable = True

    name: str
    weights: str | None = None
    """A local file to use in place of the download."""
    layer: int = -1
    zoom: float | str = 1.29
    """With `auto`, `adapt` takes the least of `ZOOMS` at which small objects span enough cells."""
    norm: bool = True
    """Whether to apply a transformer's last LayerNorm."""
    margin_px: int = 0
    """A map of n cells is centred on an input of n strides plus this. Set by `adapt`."""
    digest: str | None = None
    """A hash of the weights, set by `adapt`. Other weights are then refused."""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise InputError("features.name must name a timm model, such as resnet18.a1_in1k")
        check_count("features.layer", self.layer, -64)
        if self.zoom != "auto":
            check_number("features.zoom", self.zoom, 0.1, 8)
        check_flag("features.norm", self.norm)

    @property
    def title(self) -> str:
        return self.name

    def _load(self, device: torch.device) -> tuple[Any, str]:
        return load_network(self.name, self.weights, self.layer, self.norm, device)

    def network(self, device: torch.device) -> Any:
        with loading:
            network, digest = self._load(device)
        if self.digest not in (None, digest):
            raise InputError(
                f"these are not the weights of {self.name} that the model was trained with "
                f"(hash {digest}, expected {self.digest}); pass the right file as weights=FILE"
            )
        return network

    def adapt(self, object_px: float, pixels: int, device: torch.device) -> Self:
        (network, digest), zoom = self._load(device), self.zoom
        if zoom == "auto":
            needed = SMALL_OBJECT_CELLS * self.stride(network)
            zoom = next((own for own in ZOOMS if own * object_px >= needed), ZOOMS[-1])
        return replace(self, zoom=zoom, digest=digest, margin_px=self._margin(device))

    def _margin(self, device: torch.device) -> int:
        """The smallest input that gives some number of cells leaves no pixel over, so its cells
        are symmetric about its centre. A padded CNN needs less than whole strides for it, and an
        unpadded one more.
        """
        network = self.network(device)
        stride = self.stride(network)

        def cells(side: int) -> int:
            try:
                return self.run(network, torch.zeros(1, 3, side, side, device=device)).shape[2]
            except (AssertionError, RuntimeError):  # The network does not take this size.
                return 0

        sides = range(4 * stride)
        if (count := cells(len(sides))) > cells(len(sides) - 1):
            return len(sides) - count * stride
        return bisect.bisect_left(sides, count, key=cells) - count * stride

    def open(self, weights: str | None, device: torch.device) -> Self:
        """Take `weights`, else the file that training used if it is here, else the hub's."""
        is_here = self.weights is not None and Path(self.weights).is_file()
        opened = replace(self, weights=weights or (self.weights if is_here else None))
        opened.network(device)
        return opened

    def stride(self, network: Any) -> int:
        return network.feature_info.reduction()[0]

    def run(self, network: Any, pixels: Tensor) -> Tensor:
        """The (B, H, W, C) map of normalised pixels."""
        output = network(pixels)[0]
        channels_last = getattr(network, "output_fmt", None) == "NHWC"
        return output if channels_last else output.permute(0, 2, 3, 1)

    def normalise(self, images: Tensor) -> Tensor:
        config = self.network(images.device).pretrained_cfg
        statistics = tuple(config["mean"]), tuple(config["std"])
        mean, std = constant(statistics, images.device, torch.float32)[..., None, None]
        return (images - mean) / std

    def forward(self, images: Sequence[Tensor]) -> list[list[FeatureMap]]:
        """Images are first resized to whole cells, so that more of them share a batch."""

        zoom = float(self.zoom)

        def resized(image: Tensor) -> Tensor:
            stride = self.stride(self.network(image.device))
            cells = (round((side * zoom - self.margin_px) / stride) for side in image.shape[1:])
            size = [stride * max(2, count) + self.margin_px for count in cells]
            return F.interpolate(image[None].float(), size, mode="bilinear", antialias=True)[0]

        def placed(level: FeatureMap, seen: Tensor, image: Tensor) -> FeatureMap:
            y, x = (self.margin_px / 2 * a / b for a, b in zip(image.shape[1:], seen.shape[1:]))
            return replace(level, extent=(x, y, image.shape[2] - x, image.shape[1] - y))

        inputs = [resized(image) for image in images]
        levels = [level for (level,) in super().forward(inputs)]
        return [[level] for level in map(placed, levels, inputs, images)]

    def _half_map(self, network: Any, pixels: Tensor) -> Tensor:
        """The map as float16. A network that overflows in half precision runs again in full."""
        for half in True, False:
            with half_precision(pixels.device, half), _attention(pixels.device):
                values = self.run(network, pixels).half()
            if values.isfinite().all():
                return values
        raise InputError(f"{self.name} gives features beyond float16; try another features.layer")

    def extract(self, images: Tensor) -> list[list[FeatureMap]]:
        network, pixels = self.network(images.device), self.normalise(images)
        stride, margin = self.stride(network), self.margin_px
        rows, columns = ((side - margin) // stride for side in images.shape[2:])

        def tile(ys: tuple[int, ...], xs: tuple[int, ...]) -> Tensor:
            down, across = (slice(at[0] * stride, at[1] * stride + margin) for at in (ys, xs))
            values = self._half_map(network, pixels[..., down, across])
            return values[:, ys[2] - ys[0] : ys[3] - ys[0], xs[2] - xs[0] : xs[3] - xs[0]]

        strips = [torch.cat([tile(ys, xs) for xs in _tiles(columns)], 2) for ys in _tiles(rows)]
        extent = margin / 2, margin / 2, images.shape[3] - margin / 2, images.shape[2] - margin / 2
        return [[FeatureMap(values.contiguous(), extent)] for values in torch.cat(strips, 1)]
