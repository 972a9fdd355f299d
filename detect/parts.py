"""The base of everything that a model stores: a dataclass that is also an `nn.Module`."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, ClassVar, Self, dataclass_transform
from weakref import WeakValueDictionary

from torch import Tensor, nn

from detect.errors import InputError

_kinds: WeakValueDictionary[str, type["Part"]] = WeakValueDictionary()


def learned() -> Any:
    """The default of a field that training fills in."""
    return None


@dataclass_transform(eq_default=False)
class Part(nn.Module):
    """Annotated attributes are the constructor's arguments, as in a dataclass.

    Tensors become buffers, parts become submodules, and plain values are the settings. A
    checkpoint names a part by its `kind`, so kinds and field names are part of its format:

        class Hog(Extractor, kind="hog"):
            levels_per_octave: int = 4
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]
    kind: ClassVar[str]
    exportable: ClassVar[bool] = False
    """For a head, pooler, extractor or proposer: whether it is tensor operations that ONNX has."""

    def __init_subclass__(cls, kind: str | None = None) -> None:
        cls.kind = kind or cls.__name__
        modules = {cls.__module__, _kinds.get(cls.kind, cls).__module__}
        if kind and len(modules) > 1 and any(name.startswith("detect.") for name in modules):
            raise InputError(f"detect has a part of kind {cls.kind!r}; give yours another kind")
        _kinds[cls.kind] = dataclasses.dataclass(eq=False, repr=False)(cls)
        for field in dataclasses.fields(cls):
            if field.name in vars(cls):  # A default on the class would hide a buffer.
                delattr(cls, field.name)

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        part = super().__new__(cls)
        nn.Module.__init__(part)
        return part

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, list | tuple) and any(isinstance(item, Part) for item in value):
            value = nn.ModuleList(value)
        if type(value) is Tensor:
            self.register_buffer(name, value.contiguous())  # As a checkpoint gives it back.
        else:
            super().__setattr__(name, value)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Cached properties hold tensors of the old device, so `to` drops them."""
        for name in list(vars(self)):
            if isinstance(getattr(type(self), name, None), cached_property):
                del vars(self)[name]
        return super()._apply(fn, recurse)


def part_class(kind: str) -> type[Part]:
    if kind not in _kinds:
        raise InputError(
            f"the model has a part called {kind!r} that is not defined. If it is your own, "
            "import its module first, or pass imports=[MODULE]; otherwise upgrade detect"
        )
    return _kinds[kind]


def field_values(instance: Any) -> dict[str, Any]:
    """The fields of a dataclass or a part, with plain lists for lists of parts."""
    values = {field.name: getattr(instance, field.name) for field in dataclasses.fields(instance)}
    return {k: list(v) if isinstance(v, nn.ModuleList) else v for k, v in values.items()}


def describe(value: Any) -> Any:
    """A part's kind and settings, at any depth, in plain types. Its `state_dict` has the rest."""
    if isinstance(value, Part):
        fields = field_values(value).items()
        settings = {name: describe(own) for name, own in fields if not isinstance(own, Tensor)}
        return {"part": value.kind, "settings": settings}
    return [describe(item) for item in value] if isinstance(value, list) else value


def assemble(value: Any, state: Mapping[str, Tensor], prefix: str = "") -> Any:
    """Undo `describe`. Only parts that the program has already defined can be built."""
    if isinstance(value, list):
        return [assemble(item, state, f"{prefix}{n}.") for n, item in enumerate(value)]
    if not (isinstance(value, dict) and isinstance(value.get("settings"), dict)):
        return value
    part = part_class(value["part"])
    names = [field.name for field in dataclasses.fields(part)]
    if unknown := value["settings"].keys() - names:
        raise InputError(
            f"the model's part {part.kind!r} has the settings {', '.join(sorted(unknown))}, "
            "which its class lacks; use the version that trained it, or a later one"
        )
    settings = {k: assemble(v, state, f"{prefix}{k}.") for k, v in value["settings"].items()}
    return part(**settings, **{k: state[prefix + k] for k in names if prefix + k in state})
