"""Choosing the images to train on, to choose thresholds on, and to score."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from detect.data.catalog import Catalog, Entry
from detect.data.checks import inspect_entries
from detect.data.classes import Classes
from detect.data.copies import group_copies
from detect.data.images import ImageInfo
from detect.data.text import some
from detect.errors import InputError
from detect.structures import Dataset

_SHARE_FOR_THRESHOLDS, _MOST_FOR_THRESHOLDS = 0.15, 200
_FEWEST_KEPT = 3
"""Objects of a class that stay outside the images for thresholds."""
_UNUSED = "Labelled images are in neither data.train nor data.test"


@dataclass
class Splits:
    train: list[Entry]
    test: list[Entry]
    warnings: list[str] = field(default_factory=list)
    is_drawn: bool = False
    """Whether the test images were held out at random."""


def labelled(catalog: Catalog, split: str) -> list[Entry]:
    """A split's entries, without the images that nobody labelled."""
    entries = [entry for entry in catalog.select(split) if entry.labelled]
    if not entries:
        raise InputError(f"no image of the split {split!r} has labels")
    return entries


def choose_splits(
    catalog: Catalog, train: str | None, test: str | None, holdout: float, seed: int, exif: bool
) -> Splits:
    """Follow the splits that are named, and choose the others so that they share no photo."""

    def divide(entries: list[Entry], *warnings: str) -> Splits:
        held = _draw(entries, _groups(catalog, entries, exif), holdout, seed)
        return Splits(_without(entries, held), held, list(warnings), is_drawn=True)

    def remainder(pool: list[Entry], taken: list[Entry]) -> tuple[list[Entry], list[Entry]]:
        """What is left of `pool` without the images taken from it, and apart, their copies."""
        rest = _without(pool, taken)
        if len(rest) in (0, len(pool)):
            return rest, []
        groups = _groups(catalog, pool, exif)
        gone = {groups[entry] for entry in _without(pool, rest)}
        copies = [entry for entry in rest if groups[entry] in gone]
        return _without(rest, copies), copies

    if test == "none":
        return Splits(labelled(catalog, train or "all"), [])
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
            testing, copies = remainder(candidates, training)
            if _has_objects(testing):
                warnings = _listed(catalog, "Copies of training images are not scored", copies)
                warnings += _listed(
                    catalog, _UNUSED, _without(everything, training + testing + copies)
                )
                return Splits(training, testing, warnings)
        return divide(training, f"data.train={train} leaves nothing to score, so part is held out")
    testing = labelled(catalog, test) if test else _own(catalog, "test") or _own(catalog, "val")
    own = _own(catalog, "trainval") or _own(catalog, "train")
    training, copies = remainder(own if _without(own, testing) else everything, testing)
    if not test and (not testing or (own and not training)):
        return divide(everything, f"With no separate test split, about {holdout:.0%} is held out")
    warnings = _listed(catalog, "Copies of test images are not trained on", copies)
    if not test:
        warnings += _listed(catalog, _UNUSED, _without(everything, training + testing + copies))
        if shared := _overlap(_own(catalog, "train"), testing):
            warnings.append(f"{shared} images are in both splits, and are only scored")
    return Splits(training, testing, warnings)


def threshold_images(dataset: Dataset, seed: int) -> list[int]:
    """The training images to choose thresholds on: about 15%, and at most 200.

    Copies of a photo go together, and added photos move few others. Each class keeps most of its
    objects outside them, and at least 3, or all if it has fewer.
    """
    members: dict[str, list[int]] = defaultdict(list)
    objects: dict[str, Counter[int]] = defaultdict(Counter)
    totals: Counter[int] = Counter()
    for index, image in enumerate(dataset):
        group, labels = image.group or image.digest, image.labels[~image.difficult].tolist()
        members[group].append(index)
        objects[group].update(labels)
        totals.update(labels)
    lots = draw_lots(members, seed, "thresholds")
    # The lots alone decide in a large set. In a small one, chance could give too few or too many.
    least, most = (min(math.ceil(s * len(dataset)), _MOST_FOR_THRESHOLDS) for s in (0.13, 0.2))
    chosen: set[int] = set()
    held: Counter[int] = Counter()

    def take(group: str, share: float, room: int) -> None:
        fits = all(
            held[label] + count <= min(share * totals[label], totals[label] - _FEWEST_KEPT)
            for label, count in objects[group].items()
        )
        if fits and members[group][0] not in chosen and len(chosen) + len(members[group]) <= room:
            chosen.update(members[group])
            held.update(objects[group])

    for group, lot in lots.items():
        if lot < _SHARE_FOR_THRESHOLDS or len(chosen) < least:
            take(group, 1 / 3, most)
    # A class needs an object here to get a threshold of its own, which is worth looser limits.
    for share in (1 / 3, 0.49):
        for group in lots:
            if any(not held[label] for label in objects[group]):
                room = most + 1 if held else len(dataset)
                take(group, share, min(room, _MOST_FOR_THRESHOLDS))
    return sorted(chosen)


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


def _listed(catalog: Catalog, cause: str, entries: Sequence[Entry]) -> list[str]:
    """A warning that names the entries, if there are any."""
    names = [catalog.name(entry.image) for entry in entries]
    return [f"{cause} ({len(names)}): {some(names, 3)}"] if names else []


def _groups(catalog: Catalog, entries: Sequence[Entry], exif: bool) -> dict[Entry, str]:
    """Each entry's group of copies. One that cannot be used has only its name to go by."""
    names = [catalog.name(entry.image) for entry in entries]
    infos = inspect_entries(entries, exif)
    digests = [i.digest if isinstance(i, ImageInfo) else name for i, name in zip(infos, names)]
    return dict(zip(entries, group_copies(names, digests)))


def draw_lots(groups: Iterable[str], seed: int, purpose: str) -> dict[str, float]:
    """A number from 0 to 1 for each group, which no other group affects. The lowest comes first."""
    hashes = {g: hashlib.sha256(ascii((purpose, seed, g)).encode()).digest() for g in groups}
    return {g: int.from_bytes(hashes[g]) / 2**256 for g in sorted(hashes, key=hashes.__getitem__)}


def _draw(
    entries: list[Entry], groups: dict[Entry, str], fraction: float, seed: int
) -> list[Entry]:
    """The entries whose lot is below `fraction`, so that added photos move no other.

    Only if that leaves a side without objects does the nearest photo cross over.
    """
    lots = draw_lots(groups.values(), seed, "holdout")
    if len(lots) == 1 and len(entries) > 1:
        raise InputError(
            f"all {len(entries)} images are copies of one photo, so none can be held out; add "
            "other photos, or set data.train=all with data.test=all to score on the same images"
        )
    held = {group for group, lot in lots.items() if lot < fraction}
    showing = {groups[e] for e in entries if e.objects and isinstance(e.info, ImageInfo)}
    ranked = [group for group in lots if group in showing or len(showing) < 2]
    held = (held - {ranked[-1]}) | {ranked[0]}
    return [entry for entry in entries if groups[entry] in held]
