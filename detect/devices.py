"""What differs between devices: number types, the size of a chunk of work, and Triton."""

import functools
import math
import warnings
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from detect.errors import check_choice

MOST_MEMORY = 2**36
LEAST_ONEDNN_PRODUCTS = 10**7


@dataclass(frozen=True)
class Profile:
    """How to work on a device. Tests give the CPU a GPU's profile, to run the same code."""

    fast_dtype: torch.dtype
    """The type in which it multiplies matrices fastest."""
    row_dtype: torch.dtype = torch.float32
    """The type of the unit rows that linear models take."""
    memory: int = 0
    """The bytes that chunks of work are sized from, or 0 to size them for a CPU's caches."""
    feeders: int = 0
    """Threads that make all calls to the device, or 0 if every worker makes its own."""
    byte_products: bool = False
    """Whether the kernels that multiply bytes run, and beat `fast_dtype`."""
    onednn_products: bool = False
    """Whether float32 products go to oneDNN. MKL uses AVX-512 only on Intel's CPUs."""


def compiles(feature: str) -> bool:
    """Whether Numba's code may use a feature of this CPU, by LLVM's name for it."""
    from numba.core.registry import cpu_target

    return f"+{feature}" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")


@functools.cache
def _measure(device: torch.device) -> Profile:
    if device.type == "cpu":
        dtype = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
        in_bytes = compiles("avx2") and not torch.cpu._is_amx_tile_supported()
        wide = torch.cpu._is_avx512_supported() and torch.backends.mkldnn.is_available()
        return Profile(dtype, byte_products=in_bytes, onednn_products=wide)
    device = choose_device(device)
    free, total = torch.cuda.mem_get_info(device)
    allowed = total * torch.cuda.get_per_process_memory_fraction(device)
    usable = min(free + torch.cuda.memory_reserved(device), allowed, MOST_MEMORY)
    # Rounded down to a half octave, so that a repeated run splits its work the same way.
    memory = int(2 ** (math.floor(2 * math.log2(usable)) / 2))
    return Profile(torch.float16, torch.float16, memory, feeders=2)


def profile(device: torch.device) -> Profile:
    return _measure(device)


def choose_device(name: str | torch.device) -> torch.device:
    """A device with its index, since plain `cuda` means a different card on each thread."""
    cards = [f"cuda:{n}" for n in range(torch.cuda.device_count() * torch.cuda.is_available())]
    check_choice("device", str(name), ["auto", "cpu", *(["cuda", *cards] if cards else [])])
    if str(name) in ("auto", "cuda") and cards:
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu" if name == "auto" else name)


@functools.cache
def _triton_starts(device: torch.device) -> bool:
    try:
        if torch.cuda.get_device_capability(device)[0] < 8:
            raise RuntimeError("the card's compute capability is under 8")
        import triton

        triton.runtime.driver.active.get_current_target()  # Compiles C, with Python's headers.
    except Exception as error:  # A missing compiler shows in several ways.
        warnings.warn(f"Triton cannot run here, so some steps are slower: {error}", stacklevel=2)
        return False
    return True


def has_triton(device: torch.device) -> bool:
    """Whether to use Triton's kernels. Each has a plain torch or CPU form for where it is false."""
    return device.type == "cuda" and _triton_starts(device)


def half_precision(device: torch.device, enabled: bool = True) -> torch.autocast:
    dtype = profile(device).fast_dtype
    return torch.autocast(device.type, dtype, enabled=enabled and dtype != torch.float32)


def _suits_onednn(left: Tensor, right: Tensor) -> bool:
    """It compiles a kernel for each shape, which pays for large ones. `vmap` cannot call it."""
    if not (profile(left.device).onednn_products and left.ndim == right.ndim == 2):
        return False
    is_large = left.numel() * right.shape[1] >= LEAST_ONEDNN_PRODUCTS
    is_mapped = any(map(torch._C._functorch.is_batchedtensor, (left, right)))
    return is_large and left.dtype == right.dtype == torch.float32 and not is_mapped


def product(left: Tensor, right: Tensor) -> Tensor:
    """The float32 product of two matrices or two batches. If one is float16, both are rounded."""
    if _suits_onednn(left, right):
        # Any layout but these two would get oneDNN's reference kernel, which is very slow.
        weight = right.T if right.is_contiguous() else right.T.contiguous()
        return torch.ops.mkldnn._linear_pointwise(left, weight, None, "none", [], "")
    if torch.float16 not in (left.dtype, right.dtype):
        return left @ right
    if left.is_cpu or not (left.numel() and right.numel()):
        return left.half().float() @ right.half().float()
    multiply = torch.mm if left.ndim == 2 else torch.bmm
    return multiply(left.half(), right.half(), out_dtype=torch.float32)


def chunk_size(device: torch.device, values_each: int, values_on_cpu: int) -> int:
    """How many items to work on at a time.

    A CPU's chunk fits its caches. A GPU's, as floats, takes a 32nd of its memory.
    """
    return max(1, (profile(device).memory // 128 or values_on_cpu) // max(1, values_each))


def send(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """Copy values from the host, without waiting for the work that the device has queued."""
    return torch.as_tensor(values, dtype=dtype).to(device, non_blocking=True)


@functools.lru_cache(4096)
def constant(values: tuple, device: torch.device, dtype: torch.dtype = torch.int64) -> Tensor:
    """Nested tuples as a tensor that callers share, and so must not change."""
    return send(values, device, dtype)
