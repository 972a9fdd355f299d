"""Sharing the cores between images rather than within each tensor operation."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")


@contextmanager
def single_threaded(enabled: bool = True) -> Iterator[None]:
    """Within the block, threads that start run each torch operation on one core."""
    cores = torch.get_num_threads()
    torch.set_num_threads(1 if enabled else cores)
    try:
        yield
    finally:
        torch.set_num_threads(cores)


def on_threads(work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """`map` with one item per core at a time."""
    workers = max(1, min(len(items), torch.get_num_threads()))
    pool = ThreadPoolExecutor(workers)
    try:
        with single_threaded(workers > 1):
            yield from pool.map(work, items)
    finally:
        pool.shutdown(cancel_futures=True)
