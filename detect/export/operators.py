"""Torch operations that ONNX lacks, or has only for fixed sizes, in terms of those that it has.

Nothing here knows of detection. While a graph is traced, every size is a 0-d tensor.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor

WHOLE = 2**40
"""A size of chunk that means: do not split."""


class _Nms(torch.autograd.Function):
    """ONNX's `NonMaxSuppression`, with (1, N, 4) boxes and (1, 1, N) scores."""

    @staticmethod
    def forward(context: Any, boxes: Tensor, scores: Tensor, iou: float) -> Tensor:
        return F.pad(torchvision.ops.nms(boxes[0], scores[0, 0], iou)[:, None], (2, 0))

    @staticmethod
    def symbolic(graph: Any, boxes: Any, scores: Any, iou: float) -> Any:
        limits = (graph.op("Constant", value_t=torch.tensor([v])) for v in (2**31 - 1, iou, -1e30))
        return graph.op("NonMaxSuppression", boxes, scores, *limits)


def nms(boxes: Tensor, scores: Tensor, iou: float) -> Tensor:
    return _Nms.apply(boxes[None], scores[None, None], float(iou)).reshape(-1, 3)[:, 2]


def batched_nms(boxes: Tensor, scores: Tensor, labels: Tensor, iou: float) -> Tensor:
    """Each class is moved clear of the others."""
    return nms(boxes + (labels.float() * (boxes.max() + 1))[:, None], scores, iou)


def _resize_rows(values: Tensor, count: Any, cubic: bool) -> Tensor:
    """(count, M) from (N, M), by a filter that widens as the rows get fewer."""
    length, count = (tensor(n, torch.float32) for n in (values.shape[0], count))
    width = (length / count).clamp(min=1)
    reach, centres = (1 + cubic) * width, (torch.arange(count.long()) + 0.5) * (length / count)
    rows = (centres - reach + 0.5).floor()[:, None] + torch.arange((2 * reach).ceil().long())
    x = (rows + 0.5 - centres[:, None]).abs() / width
    if cubic:  # Keys' kernel, with a = -0.5.
        near, far = (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2
        weights = near.where(x < 1, far * (x < 2))
    else:
        weights = (1 - x).relu()
    weights = weights * ((rows >= 0) & (rows < length))
    taken = values[rows.relu().minimum(length - 1).long()].float()
    return ((weights / weights.sum(1, keepdim=True))[:, None] @ taken)[:, 0]


def interpolate(images: Tensor, size: Any = None, **options: Any) -> Tensor:
    """ONNX's `Resize` has an `antialias`, but OpenVINO ignores it."""
    if not options.get("antialias"):
        return F.interpolate(images, size, **options)
    values = images
    for count in size:  # Each turn resizes the first of the two axes, and then swaps them.
        lines = values.permute(2, 0, 1, 3)
        rows = _resize_rows(flatten(lines, 1), count, options["mode"] == "bicubic")
        values = rows.reshape(count, *lines.shape[1:]).permute(1, 2, 3, 0)
    return values if images.is_floating_point() else values.round().to(images.dtype)


def tensor(values: Any, dtype: torch.dtype | None = None, device: Any = None) -> Tensor:
    """From nested numbers, of which some may be traced."""

    def is_traced(value: Any) -> bool:
        is_nested = isinstance(value, list | tuple)
        return any(map(is_traced, value)) if is_nested else isinstance(value, Tensor)

    if not is_traced(values):
        return torch.tensor(values, dtype=dtype)
    if isinstance(values, Tensor):
        return values.to(dtype or values.dtype)
    return torch.stack([tensor(value, dtype) for value in values])


def flatten(values: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    shape, start, end = values.shape, start_dim % values.ndim, end_dim % values.ndim + 1
    return values.reshape(*shape[:start], math.prod(shape[start:end]), *shape[end:])


def unflatten(values: Tensor, dim: int, sizes: Sequence[Any]) -> Tensor:
    dim %= values.ndim
    return values.reshape(*values.shape[:dim], *sizes, *values.shape[dim + 1 :])


def split(values: Tensor, size: Any, dim: int = 0) -> Sequence[Tensor]:
    return (values,) if size == WHOLE else values.split(size, dim)


def diff(values: Tensor, dim: int = -1) -> Tensor:
    before = (slice(None),) * (dim % values.ndim)
    return values[*before, 1:] - values[*before, :-1]


def unfold(values: Tensor, dim: int, size: Any, step: Any) -> Tensor:
    assert values.ndim == 1
    return values[torch.arange(0, values.shape[0] - size + 1, step)[:, None] + torch.arange(size)]


def searchsorted(ends: Tensor, values: Tensor, right: bool = False) -> Tensor:
    return (values[..., None] >= ends if right else values[..., None] > ends).long().sum(-1)


def topk(values: Tensor, count: Any, dim: int = -1) -> Any:
    """Runtimes have none for bytes. Unlike torch's, ONNX's is stable."""
    return (values.int() if values.dtype == torch.uint8 else values).topk(count, dim)


def argsort(values: Tensor, descending: bool = False, stable: bool = False) -> Tensor:
    return values.sort(descending=descending).indices


def embedding_bag(
    indices: Tensor, table: Tensor, offsets: Tensor, per_sample_weights: Tensor, **options: Any
) -> Tensor:
    """Weighted sums of equal bags, a term at a time. The exporter's own loops over the bags."""
    (length,) = set(offsets.diff().tolist())
    rows, weights = indices.long().view(-1, length), per_sample_weights.view(-1, length, 1)
    terms = (table.index_select(0, rows[:, n]) * weights[:, n] for n in range(length))
    return sum(terms, next(terms))


def _in_a_batch(pool: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def pooled(maps: Tensor, *sizes: Any, **options: Any) -> Tensor:
        is_single = maps.ndim == 3
        return (
            pool(maps[None], *sizes, **options)[0] if is_single else pool(maps, *sizes, **options)
        )

    return pooled


REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    torch.tensor: tensor,
    torch.as_tensor: tensor,
    torch.searchsorted: searchsorted,
    Tensor.argsort: argsort,
    Tensor.diff: diff,
    Tensor.expm1: lambda values: values.exp() - 1,
    Tensor.flatten: flatten,
    Tensor.split: split,
    Tensor.topk: topk,
    Tensor.unflatten: unflatten,
    Tensor.unfold: unfold,
    F.avg_pool2d: _in_a_batch(F.avg_pool2d),
    F.embedding_bag: embedding_bag,
    F.interpolate: interpolate,
    F.max_pool2d: _in_a_batch(F.max_pool2d),
}
