"""When freed memory goes back to the system."""

import ctypes
import os
import platform


def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def reuse_freed_memory() -> None:
    """Keep allocators from giving up each large block, only to ask for it again.

    This holds for the whole process, so the commands call it and the library does not.
    """
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # Huge pages for torch's tensors.
    os.environ.setdefault("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")  # No fragments.
    if glibc := _glibc():
        trim_threshold, mmap_threshold, arena_max = -1, -3, -8
        for option, value in (trim_threshold, 2**30), (mmap_threshold, 2**25), (arena_max, 1):
            glibc.mallopt(option, value)


def release_freed_memory() -> None:
    """Give back the freed blocks now, before a request that is too large to reuse them."""
    if glibc := _glibc():
        glibc.malloc_trim(0)
