"""Settings of the whole process, which the commands make and the library does not."""

import ctypes
import os
import platform
import signal
import threading
from collections.abc import Callable


def reuse_freed_memory() -> None:
    """Keep allocators from giving up each large block, only to ask for it again."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # Huge pages for torch's tensors.
    os.environ.setdefault("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")  # No fragments.
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, arena_max = -1, -3, -8
        for option, value in (trim_threshold, 2**30), (mmap_threshold, 2**25), (arena_max, 1):
            ctypes.CDLL(None).mallopt(option, value)


def stop_at_once(stop_others: Callable[[], None]) -> None:
    """End on SIGTERM or Ctrl-C without waiting for worker threads. All writes are atomic."""

    def stop(number: int, frame: object) -> None:
        os.write(2, b"\nStopped. The same command continues from the cache.\n")
        stop_others()
        os._exit(128 + number)

    for number in (signal.SIGTERM, signal.SIGINT):
        # A launcher that requeues jobs has its own handler, and keeps it.
        unhandled = signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler)
        if unhandled and threading.current_thread() is threading.main_thread():
            signal.signal(number, stop)
