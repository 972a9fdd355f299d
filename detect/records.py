"""Dataclasses of tensors, and their plain form that `torch.load(weights_only=True)` accepts.

The names of records and of their fields are part of the checkpoint format.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self, TypeVar

import torch
from torch import Tensor

R = TypeVar("R", bound="Record")


class Record:
    """Base of the dataclasses that go into the cache or a checkpoint."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    kinds: ClassVar[dict[str, type["Record"]]] = {}

    def __init_subclass__(cls) -> None:
        Record.kinds[cls.__name__] = cls

    def to(self, device: torch.device | str) -> Self:
        """A copy with all tensors on `device`."""
        return unpack(pack(self, lambda tensor: tensor), device)


class Table(Record):
    """A record whose tensors have one row per item. Indexing selects rows of them all."""

    def __getitem__(self, index: int | slice | Tensor) -> Self:
        rows = [index] if isinstance(index, int) else index
        if isinstance(rows, Tensor) and rows.dtype == torch.bool:
            rows = rows.nonzero()[:, 0]  # Once, since it waits for the device.
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return type(self)(**{k: v[rows] if isinstance(v, Tensor) else v for k, v in values.items()})


def _own_storage(tensor: Tensor) -> Tensor:
    """Saving a view would save all of the tensor behind it."""
    is_view = tensor.untyped_storage().nbytes() > tensor.nbytes
    return (tensor.clone() if is_view else tensor).cpu()


def pack(value: Any, convert: Callable[[Tensor], Tensor] = _own_storage) -> Any:
    """Turn records, at any depth, into dicts."""
    if isinstance(value, Record):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {"record": type(value).__name__, "fields": pack(fields, convert)}
    if isinstance(value, dict):
        return {key: pack(item, convert) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [pack(item, convert) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return convert(value) if isinstance(value, Tensor) else value


def unpack(value: Any, device: torch.device | str = "cpu") -> Any:
    """Undo `pack`, and move tensors to `device`."""
    if isinstance(value, dict):
        if value.keys() == {"record", "fields"}:
            return Record.kinds[value["record"]](**unpack(value["fields"], device))
        return {key: unpack(item, device) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(unpack(item, device) for item in value)
    return value.to(device, non_blocking=value.is_cpu) if isinstance(value, Tensor) else value


def concatenate(records: Sequence[R]) -> R:
    """Join records of one kind, field by field. What is not a tensor or list is shared."""

    def join(values: list[Any]) -> Any:
        if isinstance(values[0], Record):
            return concatenate(values)
        if isinstance(values[0], list):
            return [item for value in values for item in value]
        return torch.cat(values) if isinstance(values[0], Tensor) else values[0]

    names = [field.name for field in dataclasses.fields(records[0])]
    return type(records[0])(*(join([getattr(one, name) for one in records]) for name in names))
