"""Half precision where the device is faster in it: on CUDA, and on CPUs with native bfloat16."""

import torch


def has_bfloat16(device: torch.device) -> bool:
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def fast_dtype(device: torch.device) -> torch.dtype:
    """The type in which the device multiplies matrices fastest."""
    if device.type == "cuda":
        return torch.float16
    return torch.bfloat16 if has_bfloat16(device) else torch.float32


def half_precision(device: torch.device) -> torch.autocast:
    dtype = fast_dtype(device)
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32)
