"""VGG's fc7: of boxes, pooled from its convolutional map or warped, or as a dense map."""

import functools
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import roi_align

from detect.devices import fast_dtype, half_precision
from detect.errors import InputError, check_count, check_flag
from detect.features.backbone import Backbone
from detect.features.maps import FeatureMap
from detect.features.subspace import top_directions
from detect.features.weights import load_network, loading


@functools.cache
def _fast_head(head: Any, rank: int) -> list[Tensor]:
    """fc6 as its truncated SVD and its bias, then fc7 and its bias, in the fastest type."""
    fc6 = head.fc1.weight.flatten(1)
    basis = top_directions(fc6.T, rank)
    tensors = basis.T @ fc6, basis, head.fc1.bias, head.fc2.weight.flatten(1), head.fc2.bias
    return [tensor.to(fast_dtype(fc6.device)).contiguous() for tensor in tensors]


@dataclass(frozen=True, eq=False)
class Fc7(Backbone):
    """The map is conv5, or with `dense` the output of fc6 and fc7 run as convolutions."""

    name: str = "vgg16.tv_in1k"
    zoom: float = 1.0
    rank: int = 1024
    """Of fc6, for pooled boxes."""
    warp: bool = False
    """Run each box's pixels through the whole network, as the paper does."""
    dense: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("features.rank", self.rank)
        check_flag("features.warp", self.warp)
        if "vgg" not in self.name:
            raise InputError(f"features=fc7 needs a VGG; use features=timm for {self.name}")

    def _load(self, device: torch.device) -> tuple[Any, str]:
        return load_network(self.name, self.weights, None, device)

    def stride(self, network: Any) -> int:
        return 32 if self.dense else 16

    def forward(self, network: Any, pixels: Tensor) -> Tensor:
        if not self.dense:
            return network.features[:-1](pixels).permute(0, 2, 3, 1)
        return network.pre_logits(F.pad(network.features(pixels), (3, 3, 3, 3))).permute(0, 2, 3, 1)

    def pooled(self, conv5: FeatureMap, boxes: Tensor) -> Tensor:
        """(n, 4096) fc7 of (n, 4) boxes, each resampled from the map to 7×7."""
        head = self.network(boxes.device).pre_logits
        with loading:
            down, up, bias6, fc7, bias7 = _fast_head(head, self.rank)
        values = conv5.values.permute(2, 0, 1)[None].float()
        # The network expects pool5, which is the maximum of 2×2 cells.
        values = F.max_pool2d(values, 2, 1, padding=1)
        cells = roi_align(values, [conv5.to_cells(boxes) + 0.5], 7, sampling_ratio=1, aligned=True)
        fc6 = F.linear(F.linear(cells.flatten(1).to(down.dtype), down), up, bias6).relu_()
        return F.linear(fc6, fc7, bias7).relu_().float()

    def warped(self, image: Tensor, boxes: Tensor) -> Tensor:
        """(n, 4096) fc7 of boxes stretched to 224 px, of which 16 on each side are context."""
        network = self.network(boxes.device)
        margin = (boxes[:, 2:] - boxes[:, :2]) * (16 / 192)
        boxes = boxes + torch.cat([-margin, margin], 1)
        crops = roi_align(self.normalise(image[None] / 255), [boxes], 224, aligned=True)
        with half_precision(boxes.device):
            return network.pre_logits(network.features(crops)).flatten(1).float()
