"""Telling names of splits, such as `val2017`, from names that only hold a split's word."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
    "trainval": "trainval",
}
# Words that say what kind of file or folder it is, and nothing of what the images show.
_FILLERS = frozenset(
    re.findall(
        r"\w+",
        "set sets split subset data dataset dev v and image images img imgs photos pictures frames "
        "label labels annotation annotations ann anno annot gt box boxes bbox bboxes obj instances "
        "person keypoints info coco voc yolo cvat labelme json xml csv tsv txt oidv",
    )
)
_HAS_SPLIT_WORD = re.compile("train|val|test", re.IGNORECASE)


class SplitNames:
    """The splits that a dataset's folders and label files name.

    `test` and `test_images` always name one. A name with other words needs a sibling that shows
    the data to be split: `cats_test` beside `cats_train`, or beside `train` with no plain `test`.

    >>> names = SplitNames([("cats_train",), ("cats_val",), ("test_track",)])
    >>> names.split_of("cats_val", "images"), names.split_of("test_track")
    ('val', None)
    """

    def __init__(self, paths: Iterable[tuple[str, ...]]) -> None:
        siblings = defaultdict(set)
        for parts in paths:
            for depth, name in enumerate(parts):
                if _parse(name)[0]:
                    siblings[parts[:depth]].add(name)
        self._confirmed: set[str] = set()
        for names in siblings.values():
            splits = defaultdict(set)
            for split, subject in map(_parse, names):
                splits[subject].add(split)
            plain = splits[()]
            for name in names:
                split, subject = _parse(name)
                if len(splits[subject]) > 1 or ("train" in plain and split not in plain):
                    self._confirmed.add(name)

    def split_of(self, *parts: str) -> str | None:
        """The split that the last telling part of a path names."""
        for name in reversed(parts):
            split, subject = _parse(name)
            if split and (not subject or name in self._confirmed):
                return split
        return None


def suggests_test(name: str) -> bool:
    return _parse(name)[0] in ("val", "test")


@lru_cache(maxsize=4096)
def _parse(name: str) -> tuple[str | None, tuple[str, ...]]:
    """The split whose word is in a name, and the name's other words."""
    if not _HAS_SPLIT_WORD.search(name):
        return None, ()
    words = re.findall(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+(?![a-z])", name)
    words = [word.lower() for word in words]
    splits = {SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS}
    subject = tuple(word for word in words if word not in SPLIT_WORDS and word not in _FILLERS)
    if splits == {"train", "val"}:
        return "trainval", subject
    return (splits.pop() if len(splits) == 1 else None), subject
