"""The cache entries that were read last stay in memory, since solves read images many times."""

import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from detect.allocator import release_freed_memory
from detect.devices import profile
from detect.training.cache import read_entry

RECENT_BYTES = 2**30
"""On a CPU. A GPU gives them a quarter of its memory."""


class RecentEntries:
    def __init__(self, device: torch.device) -> None:
        self._device_bytes = profile(device).memory // 4
        self._most_bytes, self._bytes = self._device_bytes or RECENT_BYTES, 0
        self._entries: OrderedDict[Path, tuple[Any, int]] = OrderedDict()
        self._lock = threading.Lock()

    def read(self, path: Path, device: torch.device) -> tuple[Any, int] | None:
        """As `read_entry`."""
        if (entry := self._entries.get(path)) or (entry := read_entry(path, device)) is None:
            return entry
        with self._lock:
            self._bytes += 0 if path in self._entries else entry[1]
            self._entries[path] = entry
            self._evict()
        return entry

    @contextmanager
    def emptied(self) -> Iterator[None]:
        """Within the block, a CPU keeps none. A GPU has its own share for them."""
        usual, self._most_bytes = self._most_bytes, self._device_bytes
        with self._lock:
            self._evict()
        release_freed_memory()
        try:
            yield
        finally:
            self._most_bytes = usual

    def _evict(self) -> None:
        while self._bytes > self._most_bytes:
            self._bytes -= self._entries.popitem(last=False)[1][1]
