"""Which images are copies of one photo."""

from collections.abc import Sequence
from pathlib import PurePosixPath


def group_copies(names: Sequence[str], digests: Sequence[str]) -> list[str]:
    """A string for each image, which its copies share and which other photos do not change.

    Copies have the same digest, or the same name before Roboflow's `.rf.`, in any folder.

    >>> group_copies(["a_jpg.rf.1.jpg", "b/a_jpg.rf.2.jpg", "c.jpg", "d.jpg"], "1223")
    ['.rf.a_jpg', '.rf.a_jpg', '.rf.a_jpg', '3']
    """
    parents: dict[str, str] = {}

    def root(key: str) -> str:
        while key in parents:
            key = parents[key]
        return key

    for name, digest in zip(names, digests, strict=True):
        photo, is_variant, _ = PurePosixPath(name).name.partition(".rf.")
        if is_variant:
            # The dot sorts before any digest, so a new variant never renames its group.
            first, second = sorted((root(f".rf.{photo}"), root(digest)))
            if first != second:
                parents[second] = first
    return [root(digest) for digest in digests]
