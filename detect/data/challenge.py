"""The PASCAL VOC challenges of 2007 and 2010: where they are, and how to get them."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from detect.data import voc
from detect.data.catalog import Catalog, Entry
from detect.data.download import check_md5, download, unpack
from detect.data.folder import Folder
from detect.data.splits import Splits, choose_training
from detect.errors import InputError

OFFICIAL_URL = "https://thor.robots.ox.ac.uk/pascal/VOC"
CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"),
    *("train", "tvmonitor"),
)


@dataclass(frozen=True)
class Archive:
    split: str
    name: str
    md5: str | None
    """None for an archive that only registered users can download."""


YEARS = {
    "voc2007": (
        Archive("trainval", "VOCtrainval_06-Nov-2007.tar", "c52e279531787c972589f7e41ab4ae64"),
        Archive("test", "VOCtest_06-Nov-2007.tar", "b6e924de25625d8de591ea690078ad9f"),
    ),
    "voc2010": (
        Archive("trainval", "VOCtrainval_03-May-2010.tar", "da459979d0c395079b5c75ee67908abb"),
        Archive("test", "VOC2010test.tar", None),
    ),
}


def fetch(year: str, root: str | None, splits: Sequence[str], mirror: str | None = None) -> bool:
    """Unpack the archives that `splits` need, downloading them if need be. True if any was."""
    home = _home(root)
    words = {word for split in splits for word in re.findall("all|test|train|val", split)}
    needed = {"trainval": words != {"test"}, "test": not words or bool(words & {"all", "test"})}
    changed = False
    for archive in YEARS[year]:
        folder = _folder(year, home)
        marker = folder / "ImageSets" / "Main" / f"{archive.split}.txt"
        if not needed[archive.split] or marker.exists():
            continue
        path = home / archive.name
        if archive.md5 and path.exists():
            check_md5(path, archive.md5)
        elif archive.md5:
            base = mirror.rstrip("/") if mirror else f"{OFFICIAL_URL}/{year}"
            download(f"{base}/{archive.name}", path, archive.md5)
        if path.exists():
            unpack(path, f"VOCdevkit/{year.upper()}", folder, last=marker)
            changed = True
    return changed


def read(year: str, root: str | None) -> Catalog:
    folder = _folder(year, _home(root))
    catalog = voc.read(Folder(folder)) if folder.is_dir() else Catalog(None)
    catalog.declared = {name: number for number, name in enumerate(CLASSES, 1)}
    if year == "voc2010" and "test" in catalog.splits:
        # The few XML files that come with these images belong to other tasks.
        hidden = {entry.image for entry in catalog.splits["test"]}
        catalog.entries = [entry for entry in catalog.entries if entry.image not in hidden]
        catalog.splits["test"] = [
            Entry(entry.image, entry.origin, labelled=False) for entry in catalog.splits["test"]
        ]
    return catalog


def hidden_test_splits(catalog: Catalog, train: str | None) -> Splits:
    """A training split, if it is there, and VOC2010's unlabelled test images."""
    if "test" not in catalog.splits:
        raise InputError(
            "VOC2010's test images need an account on the PASCAL VOC evaluation server. "
            "Download them there, and put them in data.root as VOC2010test.tar"
        )
    training = choose_training(catalog, train) if catalog.entries else []
    return Splits(training, catalog.splits["test"], ["VOC2010's test labels are not public"])


def _home(root: str | None) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(root or cache / "detect" / "datasets").expanduser().resolve()


def _folder(year: str, home: Path) -> Path:
    """The folder with `JPEGImages`, whether the root is that one or lies one or two above it."""
    usual = home / "VOCdevkit" / year.upper()
    candidates = (usual, home / year.upper(), home)
    return next((path for path in candidates if (path / "JPEGImages").is_dir()), usual)
