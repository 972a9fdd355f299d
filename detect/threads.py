"""Sharing the cores between images rather than within each tensor operation.

With a GPU, the cores decode images and find proposals, and hand the rest to two threads that feed
the device. More would spend their time passing Python's lock between them.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

import torch

from detect.devices import chunk_size, profile

T = TypeVar("T")
R = TypeVar("R")
_starting = threading.Lock()


@contextmanager
def single_threaded(enabled: bool = True) -> Iterator[None]:
    """Within the block, threads that start run each torch operation on one core."""
    cores = torch.get_num_threads()
    torch.set_num_threads(1 if enabled else cores)
    try:
        yield
    finally:
        torch.set_num_threads(cores)


def on_threads(work: Callable[[T], R], items: Sequence[T], count: int = 0) -> Iterator[R]:
    """`map` with `count` items at a time, or else one per core."""
    count = min(len(items), count or torch.get_num_threads())
    if count <= 1:
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(count)
    try:
        with single_threaded():
            yield from pool.map(work, items)
    finally:
        pool.shutdown(cancel_futures=True)


def _use_one_core() -> None:
    torch.get_num_threads()  # A thread's first call resets its count, so that comes first.
    torch.set_num_threads(1)


def streamed(work: Callable[[T], R], items: Iterable[T], count: int) -> Iterator[R]:
    """`map` on `count` threads, which takes only a few more items than it has yielded.

    The caller keeps its cores between results. If `items` raises, earlier results come first.
    """
    if count <= 1:
        yield from map(work, items)
        return
    cores, pool = torch.get_num_threads(), ThreadPoolExecutor(count, initializer=_use_one_core)
    pending: deque[Future[R]] = deque()
    failure: list[Exception] = []

    def until_failure() -> Iterator[T]:
        try:
            yield from items
        except Exception as error:
            failure.append(error)

    try:
        for item in until_failure():
            pending.append(pool.submit(work, item))
            if len(pending) >= 2 * count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
        if failure:
            raise failure[0]
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)


def _start_feeder(device: torch.device) -> None:
    with _starting:  # Torch loads its linear algebra at first use, which fails on two threads.
        torch.linalg.inv(torch.ones(1, 1, device=device))


@cache
def _feeders(device: torch.device, count: int) -> ThreadPoolExecutor:
    """They last as long as the process, since cuDNN keeps its plans for each thread."""
    return ThreadPoolExecutor(count, "feeder", _start_feeder, (device,))


def on_device(device: torch.device, work: Callable[..., R], *arguments: object) -> R:
    """Call `work`, which makes many calls to the device, and wait for its result."""
    count = profile(device).feeders
    if not count or threading.current_thread().name.startswith("feeder"):
        return work(*arguments)
    with _starting:
        feeders = _feeders(device, count)
    return feeders.submit(work, *arguments).result()


def workers(device: torch.device) -> int:
    """One per core, and spares that use the cores of those who wait for a GPU."""
    cores = torch.get_num_threads()
    return cores + cores // 2 if profile(device).feeders else cores


def batch_size(images: int, pixels: int, device: torch.device) -> int:
    """For images of up to `pixels` each, as many as the device takes and the cores allow."""
    return min(chunk_size(device, 256 * pixels, 0), max(1, images // workers(device)))


def image_batches(items: Sequence[T], pixels: int, device: torch.device) -> list[list[T]]:
    size = batch_size(len(items), pixels, device)
    return [list(items[start : start + size]) for start in range(0, len(items), size)]
