"""Pretrained networks, from Hugging Face through timm or from a local file."""

import functools
import hashlib
import inspect
import sys
import threading
from pathlib import Path
from typing import Any

import torch
from torch import nn

from detect.devices import profile
from detect.errors import InputError

loading = threading.RLock()
"""Held around cached loaders, so that worker threads share one copy of a network."""


def _create(name: str, file: str | None, layer: int | None, norm: bool) -> Any:
    import timm  # Slow to import, and the hand-made features do not need it.

    name = name.removeprefix("timm/")
    if not timm.is_model(name):
        raise InputError(f"features.name: timm has no model called {name!r}")
    if file is not None and not Path(file).is_file():
        raise InputError(f"the weights file {file} does not exist")
    options: dict[str, Any] = {"pretrained_cfg_overlay": {"file": file}} if file else {}
    family = sys.modules[timm.models.model_entrypoint(name).__module__]
    if "dynamic_img_size" in inspect.getsource(family) or "VisionTransformer" in vars(family):
        options["dynamic_img_size"] = True
    # With `features_only`, timm removes a transformer's last norm before it can be asked for.
    keeps_norm = norm and layer is not None and "dynamic_img_size" in options
    if layer is not None and not keeps_norm:
        options |= {"features_only": True, "out_indices": [layer]}
    try:
        network = timm.create_model(name, pretrained=True, **options)
    except Exception as error:  # The hub and the weight formats raise many kinds.
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0]
        source = f"from {file}" if file else "from Hugging Face"
        raise InputError(
            f"could not load the weights of timm/{name} {source} ({reason}). Download "
            f"model.safetensors from https://huggingface.co/timm/{name} and pass it as "
            "features.weights=FILE to train, or weights=FILE to evaluate or predict"
        ) from error
    if keeps_norm:
        from timm.models._features import FeatureGetterNet

        whole, network = network, FeatureGetterNet(network, [layer], norm=True)  # type: ignore[arg-type]
        network.pretrained_cfg = whole.pretrained_cfg
    return network


@functools.cache
def load_network(
    name: str, file: str | None, layer: int | None, norm: bool, device: torch.device
) -> tuple[Any, str]:
    """A frozen network, cut after `layer` if one is given, and a hash of its weights."""
    network: nn.Module = _create(name, file, layer, norm).eval().requires_grad_(False)
    digest = hashlib.sha256()
    for tensor in network.state_dict().values():
        digest.update(tensor.contiguous().numpy())
    if profile(device).fast_dtype == torch.bfloat16 and not torch.cpu._is_amx_tile_supported():
        # Without AMX, torch's fused attention runs bfloat16 at the speed of float32.
        for module in network.modules():
            if hasattr(module, "fused_attn"):
                module.fused_attn = False  # type: ignore[assignment]
    return network.to(device, memory_format=torch.channels_last), digest.hexdigest()[:16]  # type: ignore[call-overload]
