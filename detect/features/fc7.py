"""VGG's fc7: of boxes, pooled from its convolutional map or warped, or as a dense map."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import roi_align

from detect.devices import constant, half_precision, profile
from detect.errors import InputError, check_count, check_flag
from detect.features.backbone import Backbone
from detect.features.maps import FeatureMap, pad_and_stack, placement
from detect.features.subspace import top_directions
from detect.features.weights import load_network, loading


@functools.cache
def _fast_head(head: Any, rank: int) -> list[Tensor]:
    """fc6 as its truncated SVD and its bias, then fc7 and its bias, in the fastest type."""
    fc6 = head.fc1.weight.permute(0, 2, 3, 1).flatten(1)
    basis = top_directions(fc6.T, rank)
    tensors = basis.T @ fc6, basis, head.fc1.bias, head.fc2.weight.flatten(1), head.fc2.bias
    return [tensor.to(profile(fc6.device).fast_dtype).contiguous() for tensor in tensors]


def _bilinear(boxes: Tensor, last: Tensor) -> tuple[Tensor, Tensor]:
    """(n, 2, 7, 2) for x then y, the two cells around each of 7 points of a box, and their shares.

    This is `roi_align`'s sampling, but for a map with its channels last, which is far faster.
    `last` is (n, 2), the last column and row.
    """
    steps = (torch.arange(7, device=boxes.device) + 0.5) / 7
    at, last = boxes[:, :2, None].lerp(boxes[:, 2:, None], steps), last[..., None]
    on_map = (at >= -1) & (at <= last + 1)
    at = at.clamp(min=0).minimum(last)
    before, onward = at.long(), at.frac()
    lookups = torch.stack([before, (before + 1).minimum(last)], 3)
    return lookups, torch.stack([1 - onward, onward], 3) * on_map[..., None]


class Fc7(Backbone, kind="fc7"):
    """The map is conv5, or with `dense` the output of fc6 and fc7 run as convolutions."""

    provides = ("map", "pyramid", "fc7")
    exportable = False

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
        check_flag("features.dense", self.dense)
        if "vgg" not in self.name:
            raise InputError(f"features=fc7 needs a VGG; use features=timm for {self.name}")

    def _load(self, device: torch.device) -> tuple[Any, str]:
        return load_network(self.name, self.weights, None, False, device)

    def _margin(self, device: torch.device) -> int:
        return 0

    def stride(self, network: Any) -> int:
        return 32 if self.dense else 16

    def run(self, network: Any, pixels: Tensor) -> Tensor:
        if not self.dense:
            return network.features[:-1](pixels).permute(0, 2, 3, 1)
        return network.pre_logits(F.pad(network.features(pixels), (3, 3, 3, 3))).permute(0, 2, 3, 1)

    def over(self, conv5: Sequence[FeatureMap]) -> Callable[[Tensor, Tensor], Tensor]:
        """A function from (n, 4) boxes, and the (n,) map that each lies on, to (n, 4096) fc7."""
        device = conv5[0].values.device
        with loading:
            down, up, bias6, fc7, bias7 = _fast_head(self.network(device).pre_logits, self.rank)
        values = pad_and_stack([one.values for one in conv5]).to(profile(device).row_dtype)
        # The network expects pool5, which is the maximum of 2×2 cells.
        values = F.max_pool2d(values.permute(0, 3, 1, 2), 2, 1, padding=1).permute(0, 2, 3, 1)
        cells, (origins, scales) = values.flatten(0, 2).contiguous(), placement(conv5)
        sizes = constant(tuple(tuple(one.values.shape[1::-1]) for one in conv5), device)

        def describe(boxes: Tensor, maps: Tensor) -> Tensor:
            lookups, shares = _bilinear((boxes - origins[maps]) * scales[maps], sizes[maps])
            (x, y), (across, along) = lookups.unbind(1), shares.to(cells.dtype).unbind(1)
            rows = (maps[:, None, None] * values.shape[1] + y) * values.shape[2]
            grid = F.embedding_bag(
                (rows[:, :, None, :, None] + x[:, None, :, None]).view(-1, 4),
                cells,
                mode="sum",
                per_sample_weights=(along[:, :, None, :, None] * across[:, None, :, None]).view(
                    -1, 4
                ),
            )
            fc6 = F.linear(F.linear(grid.view(-1, down.shape[1]).to(down.dtype), down), up, bias6)
            return F.linear(fc6.relu_(), fc7, bias7).relu_().float()

        return describe

    def warped(self, image: Tensor, boxes: Tensor) -> Tensor:
        """(n, 4096) fc7 of boxes stretched to 224 px, of which 16 on each side are context."""
        network = self.network(boxes.device)
        margin = (boxes[:, 2:] - boxes[:, :2]) * (16 / 192)
        boxes = boxes + torch.cat([-margin, margin], 1)
        crops = roi_align(self.normalise(image[None] / 255), [boxes], 224, aligned=True)
        with half_precision(boxes.device):
            return network.pre_logits(network.features(crops)).flatten(1).float()
