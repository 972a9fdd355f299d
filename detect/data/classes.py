"""Deciding a dataset's classes from the names that its labels use."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from detect.data.catalog import Catalog
from detect.data.text import fold, some, to_name
from detect.errors import InputError

ClassChoice = Sequence[str | int] | str | int | None


@dataclass(frozen=True)
class Classes:
    names: tuple[str, ...]
    ids: tuple[int, ...]
    warnings: tuple[str, ...]

    def position(self, name: str) -> int | None:
        """A name's label, in any letter case, or None if its class is not kept."""
        return self._positions.get(fold(name))

    def among(self, names: Collection[str]) -> tuple[str, ...]:
        """The kept classes that have these names, in order."""
        positions = (self.position(name) for name in names)
        return tuple(self.names[n] for n in sorted(n for n in positions if n is not None))

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {fold(name): position for position, name in enumerate(self.names)}


def to_class_names(classes: ClassChoice) -> tuple[str, ...] | None:
    """Check the `classes` argument, which a command line may give as one name or as numbers."""
    if classes is None:
        return None
    names = [classes] if isinstance(classes, str | int) else classes
    if not (isinstance(names, Sequence) and names and all(type(n) in (str, int) for n in names)):
        raise InputError(f"data.classes must be a name or a list of names; got {classes!r}")
    return tuple(map(to_name, names))


def choose_classes(catalog: Catalog, wanted: Sequence[str] | None) -> Classes:
    """The declared classes and then any others by name, or only `wanted`, in that order."""
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    origins = {item.name: e.origin for e in reversed(catalog.entries) for item in e.objects}
    for name, count in Counter(item.name for e in catalog.entries for item in e.objects).items():
        spellings[fold(name)][name] = count
    known = {fold(name): (name, number) for name, number in catalog.declared.items()}
    undeclared = sorted(spellings.keys() - known.keys())
    for number, key in enumerate(undeclared, max(catalog.declared.values(), default=0) + 1):
        counts = spellings[key]
        known[key] = max(counts, key=lambda name: (counts[name], name == key, name)), number
    for name in wanted or ():
        if fold(name) not in known:
            names = some([name for name, _ in known.values()], 100)
            raise InputError(f"data.classes: the dataset has no class {name!r}; it has {names}")
    kept = {key: known[key] for key in (map(fold, wanted) if wanted else known)}
    warnings = [
        f"The class {spelling!r} in {origins[spelling]} is read as {name!r}"
        for key, (name, _) in kept.items()
        for spelling in spellings[key]
        if spelling != name
    ]
    return Classes(
        tuple(name for name, _ in kept.values()),
        tuple(number for _, number in kept.values()),
        tuple(warnings),
    )
