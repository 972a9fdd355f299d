"""What differs between devices: the fastest number type, and the size of a chunk of work."""

import os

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


def chunk_size(device: torch.device, values_each: int, values_on_cpu: int) -> int:
    """How many items to work on at a time.

    A CPU's chunk fits its caches. On a GPU, one thread per core may each hold a chunk of floats,
    and together they take a quarter of the memory that is free.
    """
    values = values_on_cpu
    if device.type == "cuda":
        idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        free = torch.cuda.mem_get_info(device)[0] + idle
        values = free // (4 * 4 * (os.cpu_count() or 1))
    return max(1, values // max(1, values_each))
