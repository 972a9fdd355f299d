"""What lets the detector's own code be traced for images of any size.

The tracer follows a size only while it stays a tensor, and `len`, `round`, `min` and `max` would
make it a constant. So, during an export, the package's modules see versions that keep it one.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from detect import devices
from detect.export import operators
from detect.features import backbone
from detect.structures import Detections, Regions


class Replacing(TorchFunctionMode):
    """Within the block, torch operations give way to `operators.REPLACEMENTS`."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = dict(kwargs or {})
        out = options.pop("out", None)
        result = operators.REPLACEMENTS.get(func, func)(*args, **options)
        return result if out is None else out.zero_().add_(result)  # ONNX has no copy.


def _len(value: Any) -> Any:
    if isinstance(value, Detections | Regions):
        value = value.boxes
    return value.shape[0] if isinstance(value, Tensor) else len(value)


def _round(value: Any, *digits: Any) -> Any:
    return value.round().long() if isinstance(value, Tensor) else round(value, *digits)


def _extreme(plain: Callable[..., Any], traced: Any, *values: Any, **options: Any) -> Any:
    if len(values) != 2 or not any(isinstance(value, Tensor) for value in values):
        return plain(*values, **options)
    return traced(*(operators.tensor(value, torch.result_type(*values)) for value in values))


_NAMES: dict[str, Any] = {
    "len": _len,
    "round": _round,
    "min": partial(_extreme, min, torch.minimum),
    "max": partial(_extreme, max, torch.maximum),
    "nms": operators.nms,
    "batched_nms": operators.batched_nms,
    "chunk_size": lambda *_: operators.WHOLE,
}


@contextmanager
def as_exported() -> Iterator[None]:
    """Within the block, the CPU works in float32, and a backbone sees an image in one piece."""
    with (
        mock.patch.object(devices, "_measure", lambda _: devices.Profile(torch.float32)),
        mock.patch.object(backbone, "TILE_CELLS", operators.WHOLE),
    ):
        yield


@contextmanager
def traceable() -> Iterator[None]:
    """Within the block, no other thread may use a model."""
    with ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            if name.startswith("detect.") and not name.startswith("detect.export"):
                stack.enter_context(mock.patch.multiple(module, create=True, **_NAMES))
        stack.enter_context(Replacing())
        yield
