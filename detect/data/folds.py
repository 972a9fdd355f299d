"""Dividing the training images for cross-validation."""

from collections import Counter, defaultdict

from detect.data.splits import draw_lots
from detect.structures import Dataset

FEW_IMAGES, USUAL_FOLDS = 100, 3
"""Up to this many images, 15% of them are too few to calibrate on."""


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
