"""Dataclasses of tensors, and the plain form in which the cache stores them."""

from collections.abc import Iterable
from typing import Any, ClassVar, Self, TypeVar
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from detect.parts import Part, field_values, part_class

R = TypeVar("R", bound="Record | Part")
_classes: WeakValueDictionary[str, type] = WeakValueDictionary()


def _name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


class Record:
    """Base of the dataclasses that stages return."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        _classes[_name(cls)] = cls

    def to(self, device: torch.device | str) -> Self:
        """A copy with all tensors on `device`."""
        return unpack(pack(self), device)


class Table(Record):
    """A record whose tensors have one row per item. Indexing selects rows of them all."""

    def __getitem__(self, index: int | slice | Tensor) -> Self:
        rows = [index] if isinstance(index, int) else index
        if isinstance(rows, Tensor) and rows.dtype == torch.bool:
            rows = rows.nonzero()[:, 0]  # Once, since it waits for the device.
        values = field_values(self).items()
        return type(self)(**{k: v[rows] if isinstance(v, Tensor) else v for k, v in values})


def pack(value: Any) -> Any:
    """Turn records and parts, at any depth, into dicts."""
    if isinstance(value, Record):
        return {"record": _name(type(value)), "fields": pack(field_values(value))}
    if isinstance(value, Part):
        return {"record": value.kind, "fields": pack(field_values(value))}
    if isinstance(value, dict):
        return {key: pack(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [pack(item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def unpack(value: Any, device: torch.device | str = "cpu") -> Any:
    """Undo `pack`, and move tensors to `device`."""
    if isinstance(value, dict):
        if isinstance(value.get("fields"), dict):
            cls = _classes.get(value["record"]) or part_class(value["record"])
            return cls(**unpack(value["fields"], device))
        return {key: unpack(item, device) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(unpack(item, device) for item in value)
    return value.to(device, non_blocking=value.is_cpu) if isinstance(value, Tensor) else value


def concatenate(records: Iterable[R]) -> R:
    """Join records of one kind, field by field. What is not a tensor is shared."""

    def join(*values: Any) -> Any:
        if isinstance(values[0], Record | Part):
            return concatenate(values)
        return torch.cat(values) if isinstance(values[0], Tensor) else values[0]

    listed = list(records)
    return type(listed[0])(*map(join, *(field_values(one).values() for one in listed)))
