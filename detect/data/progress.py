"""Progress bars for the steps of reading that take seconds on a large dataset."""

import os
from collections.abc import Iterable
from typing import TypeVar

from rich.console import Console
from rich.progress import track

Item = TypeVar("Item")


def shown(items: Iterable[Item], total: int, what: str, least: int = 2000) -> Iterable[Item]:
    """`items`, with a bar if there are at least `least`. A log file gets one line."""
    ranks = (os.environ.get(name, "0") for name in ("RANK", "LOCAL_RANK", "SLURM_PROCID"))
    if total < least or any(rank != "0" for rank in ranks):
        return items
    console, description = Console(stderr=True), f"Reading {total:,} {what}"
    if console.is_terminal:
        return track(items, description, total, console=console, transient=True)
    console.print(description, highlight=False, markup=False)
    return items
