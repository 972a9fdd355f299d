"""A stage's cache key: a hash of its arguments, and of all the code that they and it can reach.

Code is followed as Python has loaded it, from each function to the globals that it names. That
covers a user's own classes, a notebook's, and constants. Libraries count by name only.
"""

import dis
import importlib.util
import sys
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor

from detect.hashing import fingerprint
from detect.parts import Part, field_values

Known = dict[Any, tuple[str, set[Any]]]
"""For each function or class that has been read: its hash, and the code that it names."""


def stage_key(function: Callable[..., Any], *arguments: Any, known: Known | None = None) -> str:
    """Pass one `known` to the calls of a run, so that each piece of code is read once."""
    classes: set[type] = set()
    content = fingerprint(*arguments, classes=classes)
    known, reader = {} if known is None else known, _Reader(classes)
    reached = {function, *classes}
    waiting = list(reached)
    while waiting:
        if (code := waiting.pop()) not in known:
            known[code] = reader.read(code)
        waiting += known[code][1] - reached
        reached |= known[code][1]
    return fingerprint(content, sorted(known[code][0] for code in reached))


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _file(module: str) -> bytes:
    spec = importlib.util.find_spec(module)
    return Path(spec.origin).read_bytes() if spec and spec.origin else b""


def _constants(scope: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """The named globals of a module, without the state that this package keeps for a process."""
    is_ours = scope.get("__name__", "").startswith("detect.")
    return {
        name: scope[name]
        for name in names
        if name in scope
        and not (is_ours and name.islower() and isinstance(scope[name], set | list | dict | str))
    }


class _Reader:
    def __init__(self, classes: set[type]) -> None:
        """An installed package is the user's own code if it defines one of the parts in use."""
        parts = (cls for cls in classes if issubclass(cls, Part))
        self.packages = {"detect", *(part.__module__.partition(".")[0] for part in parts)}

    def read(self, code: Any) -> tuple[str, set[Any]]:
        self.named: set[Any] = set()
        content = self._class(code) if isinstance(code, type) else self._function(code)
        return fingerprint(content), self.named

    def _is_own(self, module: str) -> bool:
        package = module.partition(".")[0]
        folders = Path(getattr(sys.modules.get(package), "__file__", None) or "").parts
        installed = "site-packages" in folders or "dist-packages" in folders
        return package in self.packages or not (installed or package in sys.stdlib_module_names)

    def _class(self, cls: type) -> Any:
        if not self._is_own(cls.__module__):
            return cls.__qualname__
        members = {k: v for k, v in vars(cls).items() if callable(v) or not k.startswith("__")}
        return self._value([cls.__qualname__, cls.__bases__, members])

    def _function(self, function: FunctionType) -> Any:
        if not self._is_own(function.__globals__.get("__name__", "")):
            return function.__qualname__, self._value(getattr(function, "__wrapped__", None))
        codes = list(_with_nested(function.__code__))
        names = sorted({name for code in codes for name in code.co_names})
        used = _constants(function.__globals__, names)
        for module in [value for value in used.values() if isinstance(value, ModuleType)]:
            if self._is_own(module.__name__):
                used[f"{module.__name__}."] = _constants(vars(module), names)
        imports = [
            _file(instruction.argval)
            for code in codes
            if dis.opmap["IMPORT_NAME"] in code.co_code[::2]
            for instruction in dis.get_instructions(code)
            if instruction.opname == "IMPORT_NAME"
            and instruction.argval.partition(".")[0] in self.packages
        ]
        bytecode = [(code.co_code, code.co_names, code.co_consts) for code in codes]
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        defaults = function.__defaults__, function.__kwdefaults__
        return self._value([function.__qualname__, bytecode, used, imports, cells, defaults])

    def _value(self, value: Any) -> Any:
        """Data as `fingerprint` takes it. Code is noted, and replaced by its name."""
        if value is None or isinstance(value, str | bytes | int | float | Tensor):
            return value
        if isinstance(value, type | FunctionType):
            self.named.add(value)
            return value.__qualname__
        if isinstance(value, set | frozenset):
            return sorted(fingerprint(self._value(item)) for item in value)
        if isinstance(value, list | tuple):
            return [self._value(item) for item in value]
        return self._value(self._inside(value))

    def _inside(self, value: Any) -> Any:
        if isinstance(value, dict):
            return list(value.items())
        if isinstance(value, np.ndarray | np.generic):
            return value.tolist()
        if isinstance(value, property):
            return value.fget
        if isinstance(value, partial):
            return value.func, value.args, value.keywords
        if isinstance(value, cached_property):
            return value.func
        if hasattr(type(value), "__dataclass_fields__"):
            return type(value), field_values(value)
        if type(value).__module__.startswith("numba.") and hasattr(value, "py_func"):
            module = vars(sys.modules[value.py_func.__module__])  # Overloads are never named.
            return value.py_func, [own for own in module.values() if isinstance(own, FunctionType)]
        if type(value).__module__ == "torch":  # A dtype, layout or device.
            return str(value)
        is_wrapper = callable(value) or isinstance(value, classmethod)
        return type(value), getattr(value, "__wrapped__", None) if is_wrapper else None
