"""What differs between devices: number types, the size of a chunk of work, and sending values."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

MOST_MEMORY = 2**36


def has_bfloat16(device: torch.device) -> bool:
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def fast_dtype(device: torch.device) -> torch.dtype:
    """The type in which the device multiplies matrices fastest."""
    if device.type == "cuda":
        return torch.float16
    return torch.bfloat16 if has_bfloat16(device) else torch.float32


def row_dtype(device: torch.device) -> torch.dtype:
    """The type of the unit rows that linear models take."""
    return torch.float16 if device.type == "cuda" else torch.float32


def half_precision(device: torch.device) -> torch.autocast:
    dtype = fast_dtype(device)
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32)


def product(left: Tensor, right: Tensor) -> Tensor:
    """The float32 product of two matrices or two batches. If one is float16, both are rounded."""
    if torch.float16 not in (left.dtype, right.dtype):
        return left @ right
    if not (left.numel() and right.numel()):
        return left.float() @ right.float()
    multiply = torch.mm if left.ndim == 2 else torch.bmm
    return multiply(left.half(), right.half(), out_dtype=torch.float32)


@functools.cache
def memory(device: torch.device) -> int:
    """The bytes of a GPU that were free when first asked for, or 0 for a CPU.

    They are rounded down to a half octave, so that a repeated run makes the same choices.
    """
    if device.type == "cpu":
        return 0
    device = torch.empty(0, device=device).device  # With its index.
    free, total = torch.cuda.mem_get_info(device)
    allowed = total * torch.cuda.get_per_process_memory_fraction(device)
    usable = min(free + torch.cuda.memory_reserved(device), allowed, MOST_MEMORY)
    return int(2 ** (math.floor(2 * math.log2(usable)) / 2))


def chunk_size(device: torch.device, values_each: int, values_on_cpu: int) -> int:
    """How many items to work on at a time.

    A CPU's chunk fits its caches. A GPU's, as floats, takes a 32nd of its memory.
    """
    return max(1, (memory(device) // 128 or values_on_cpu) // max(1, values_each))


def send(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """Copy values from the host, without waiting for the work that the device has queued."""
    return torch.as_tensor(values, dtype=dtype).to(device, non_blocking=True)


@functools.lru_cache(4096)
def constant(values: tuple, device: torch.device, dtype: torch.dtype = torch.int64) -> Tensor:
    """Nested tuples as a tensor that callers share, and so must not change."""
    return send(values, device, dtype)
