"""Which images are copies of one photo."""

import re
from collections.abc import Sequence

from detect.structures import Dataset


def group_copies(names: Sequence[str], digests: Sequence[str]) -> list[str]:
    """A string for each image, which its copies share and which other photos do not change.

    Copies have the same digest. Or, in any folder, they are Roboflow's variants of one photo, such
    as `a_jpg.rf.1.jpg`, or that photo itself, `a.jpg`.

    >>> group_copies(["a_jpg.rf.1.jpg", "b/a_jpg.rf.2.jpg", "c.jpg", "d.jpg", "a.jpg"], "12234")
    ['.rf.a_jpg', '.rf.a_jpg', '.rf.a_jpg', '3', '.rf.a_jpg']
    """
    files = [name.rpartition("/")[2].partition(".rf.") for name in names]
    augmented = {photo for photo, is_variant, _ in files if is_variant}
    parents: dict[str, str] = {}

    def root(key: str) -> str:
        while key in parents:
            key = parents[key]
        return key

    for (file, is_variant, _), digest in zip(files, digests, strict=True):
        photo = file if is_variant else re.sub(r"\.(?=\w+$)", "_", file)
        if photo in augmented:
            # The dot sorts before any digest, so a new variant never renames its group.
            first, second = sorted((root(f".rf.{photo}"), root(digest)))
            if first != second:
                parents[second] = first
    return [root(digest) for digest in digests]


def copies_in_training(train: Dataset, test: Dataset) -> list[str]:
    """The names of the test images that are, or have a copy, among the training images."""
    samples = [*train, *test]
    groups = group_copies([s.name for s in samples], [s.digest for s in samples])
    trained = set(groups[: len(train)])
    return [sample.name for sample, group in zip(test, groups[len(train) :]) if group in trained]
