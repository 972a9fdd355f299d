"""Dividing the training images for cross-validation."""

from collections import Counter, defaultdict
from typing import Literal

from detect.data.splits import draw_lots
from detect.structures import Dataset

Folds = int | Literal["quick"]
"""A number of trainings, each without a fold, where 1 holds out 15% of the images instead.
`quick` trains once, and solves only the last models again without each of `QUICK_FOLDS`."""
USUAL_FOLDS, QUICK_FOLDS = 3, 5
FEW_IMAGES, MOST_QUICK_IMAGES = 100, 1000
"""Up to the first, 15% of the images are too few to calibrate on."""


def usual_folds(images: int, has_test: bool, can_be_quick: bool) -> Folds:
    """`data.folds=auto`. Whole trainings are repeated only where one held-out set won't do.

    >>> [usual_folds(n, True, quick) for quick in (False, True) for n in (50, 500, 5000)]
    [3, 1, 1, 'quick', 'quick', 1]
    """
    if has_test and images > (MOST_QUICK_IMAGES if can_be_quick else FEW_IMAGES):
        return 1
    return "quick" if can_be_quick else USUAL_FOLDS


def assign_folds(dataset: Dataset, count: int, seed: int) -> list[list[int]]:
    """The images of each of at most `count` folds.

    Copies of a photo go together. Photos of the rarest classes are dealt first, each to the fold
    that has the fewest objects of that class.
    """
    members: dict[str, list[int]] = defaultdict(list)
    objects: dict[str, Counter[int]] = defaultdict(Counter)
    for index, image in enumerate(dataset):
        members[image.group or image.digest].append(index)
        objects[image.group or image.digest].update(image.labels[~image.difficult].tolist())
    photos = Counter(label for counts in objects.values() for label in counts)
    rarest = {group: min(objects[group], key=photos.__getitem__, default=-1) for group in members}
    folds: list[list[int]] = [[] for _ in range(count)]
    held = [Counter[int]() for _ in folds]
    lots = draw_lots(members, seed, "folds")
    for group in sorted(lots, key=lambda group: photos.get(rarest[group], len(dataset))):
        *_, fold = min((held[n][rarest[group]], len(folds[n]), n) for n in range(count))
        folds[fold] += members[group]
        held[fold].update(objects[group])
    return [sorted(fold) for fold in folds if fold]
