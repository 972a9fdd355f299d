"""Choosing the images to train on and to score."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from detect.data.catalog import Catalog, Entry
from detect.data.classes import Classes
from detect.data.text import some
from detect.errors import InputError


@dataclass
class Splits:
    train: list[Entry]
    test: list[Entry]
    warnings: list[str] = field(default_factory=list)


def labelled(catalog: Catalog, split: str) -> list[Entry]:
    """A split's entries, without the images that nobody labelled."""
    entries = [entry for entry in catalog.select(split) if entry.labelled]
    if not entries:
        raise InputError(f"no image of the split {split!r} has labels")
    return entries


def choose_splits(
    catalog: Catalog, train: str | None, test: str | None, holdout: float, seed: int
) -> Splits:
    """Follow the splits that are named, and choose the others so that none overlap."""

    def divide(entries: list[Entry], *warnings: str) -> Splits:
        held = _draw(catalog, entries, holdout, seed)
        return Splits(_without(entries, held), held, list(warnings))

    if test == "holdout":
        return divide(choose_training(catalog, train))
    if train and test:
        splits = Splits(labelled(catalog, train), labelled(catalog, test))
        if shared := _overlap(splits.train, splits.test):
            splits.warnings.append(
                f"data.train={train} and data.test={test} overlap in {shared} images, "
                "so the scores will be too high"
            )
        return splits
    everything = labelled(catalog, "all")
    if train:
        training = labelled(catalog, train)
        for candidates in (_own(catalog, "test"), _own(catalog, "val"), everything):
            if _has_objects(rest := _without(candidates, training)):
                return Splits(training, rest, _unused(catalog, everything, training + rest))
        return divide(training, f"data.train={train} leaves nothing to score, so part is held out")
    testing = labelled(catalog, test) if test else _own(catalog, "test") or _own(catalog, "val")
    own = _own(catalog, "trainval") or _own(catalog, "train")
    training = _without(own, testing) or _without(everything, testing)
    if not test and (not testing or (own and not training)):
        return divide(everything, f"With no separate test split, {holdout:.0%} is held out")
    warnings = [] if test else _unused(catalog, everything, training + testing)
    if not test and (shared := _overlap(_own(catalog, "train"), testing)):
        warnings.append(f"{shared} images are in both splits, and are only scored")
    return Splits(training, testing, warnings)


def choose_training(catalog: Catalog, train: str | None) -> list[Entry]:
    """The training split, without the images that the dataset keeps for its test."""
    if train:
        return labelled(catalog, train)
    everything = labelled(catalog, "all")
    own = _own(catalog, "trainval") or _own(catalog, "train") or everything
    return _without(own, _own(catalog, "test")) or own


def first_per_class(entries: Sequence[Entry], classes: Classes, count: int) -> list[Entry]:
    """The first `count` images with a non-difficult object of each class."""
    seen: Counter[int | None] = Counter()
    kept = []
    for entry in entries:
        easy = (item for item in entry.objects if not (item.difficult or item.crowd))
        present = {classes.position(item.name) for item in easy} - {None}
        if any(seen[label] < count for label in present):
            kept.append(entry)
        if not entry.error:
            seen.update(present)
    return kept


def _own(catalog: Catalog, split: str) -> list[Entry]:
    """One of the dataset's own splits, or nothing if it is absent or shows no object."""
    entries = catalog.select(split) if split in catalog.splits else []
    entries = [entry for entry in entries if entry.labelled]
    return entries if _has_objects(entries) else []


def _has_objects(entries: Sequence[Entry]) -> bool:
    return any(entry.objects or entry.error for entry in entries)


def _without(entries: Sequence[Entry], others: Sequence[Entry]) -> list[Entry]:
    images = {entry.image for entry in others}
    return [entry for entry in entries if entry.image not in images]


def _overlap(entries: Sequence[Entry], others: Sequence[Entry]) -> int:
    return len(entries) - len(_without(entries, others))


def _unused(catalog: Catalog, entries: Sequence[Entry], used: Sequence[Entry]) -> list[str]:
    names = [catalog.name(entry.image) for entry in _without(entries, used)]
    cause = "Labelled images are in neither data.train nor data.test"
    return [f"{cause} ({len(names)}): {some(names, 3)}"] if names else []


def _draw(catalog: Catalog, entries: list[Entry], fraction: float, seed: int) -> list[Entry]:
    """A seeded part, by hashes of names, so that a new image moves at most one other.

    Roboflow's augmented copies of a photo share the name before `.rf.`, and stay together.
    """

    def photo(entry: Entry) -> str:
        return catalog.name(entry.image).partition(".rf.")[0]

    photos = sorted(
        set(map(photo, entries)),
        key=lambda name: hashlib.sha256(ascii((seed, name)).encode()).digest(),
    )
    held = set(photos[: max(1, min(round(fraction * len(photos)), len(photos) - 1))])
    return [entry for entry in entries if photo(entry) in held]
