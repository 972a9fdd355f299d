"""Explainable part-based object detectors. See docs/api.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from detect.errors import InputError

if TYPE_CHECKING:
    from detect.api import Model, Result, load, propose
    from detect.cli.library import train
    from detect.data import read_dataset

__all__ = ["InputError", "Model", "Result", "load", "propose", "read_dataset", "train"]
__version__ = "0.1.0"
_MODULES = {"read_dataset": "detect.data", "train": "detect.cli.library"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `--help` does not wait for torch."""
    if name not in __all__:
        raise AttributeError(f"module 'detect' has no attribute {name!r}")
    return getattr(import_module(_MODULES.get(name, "detect.api")), name)
