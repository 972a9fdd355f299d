"""The training and test sets of a run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from lightning import LightningDataModule
from rich.console import RenderableType

from detect.data import challenge
from detect.data.catalog import Catalog, Entry
from detect.data.checks import build_dataset, check_losses
from detect.data.classes import ClassChoice, Classes, choose_classes, to_class_names
from detect.data.folds import Folds, usual_folds
from detect.data.formats import FORMATS, LABEL_FORMATS, read_catalog, to_text
from detect.data.roots import read_roots
from detect.data.splits import Splits, choose_splits, first_per_class
from detect.data.summary import summarise
from detect.errors import InputError, check_choice, check_count, check_flag, check_number
from detect.structures import Dataset


@dataclass(frozen=True)
class _Plan:
    catalog: Catalog
    classes: Classes
    splits: Splits


def _formats_and_roots(format: object, root: object) -> tuple[list[str], list[str]]:
    formats, given = (list(v) if isinstance(v, list | tuple) else [v] for v in (format, root))
    roots = [text for one in given if (text := to_text("data.root", one)) is not None]
    if not formats or len(formats) not in (1, len(roots)):
        raise InputError(f"data.format must be one format, or one for each of {len(roots)} roots")
    for one in formats:
        check_choice("data.format", one, LABEL_FORMATS if len(roots) > 1 else FORMATS)
    return list(map(str, formats)), roots


class DetectionData(LightningDataModule):
    """Two datasets with the same classes. Each is read when it is first used.

    Args:
        format: A label format or a dataset, as for `read_dataset`, or one for each root.
        root: The dataset's folder, or a list of folders to join.
        train: A split's name, a label file or image list relative to the root, or `all`.
        test: The same, or `holdout` for a seeded part of the training split, or `none` to
            train on every image. A split that is not named is the dataset's own, and never
            overlaps the other.
        classes: Keep only these, in this order.
        exif: Whether the labels mean each image as its EXIF orientation shows it.
        images_per_class: Train on only the first so many images with each class.
        seed: Decides which images are held out.
        holdout: Each photo's chance to be held out, on request or for want of a test split.
        images: The demo's number of training scenes. It has half as many test scenes.
        mirror: The URL of a folder with VOC's archives, in place of the official server.
        folds: For cross-validation within the training images. 1 holds out 15% of them once.
        complete: Whether a root that never names a class is known to show none of it.
    """

    def __init__(
        self,
        format: str | Sequence[str],
        root: str | Path | Sequence[str | Path] | None = None,
        train: str | None = None,
        test: str | None = None,
        classes: ClassChoice = None,
        exif: bool = True,
        images_per_class: int | None = None,
        seed: int = 0,
        holdout: float = 0.2,
        images: int | None = None,
        mirror: str | None = None,
        folds: Folds | Literal["auto"] = "auto",
        complete: bool = False,
    ) -> None:
        super().__init__()
        self.formats, self.roots = _formats_and_roots(format, root)
        format = self.formats[0]
        if folds != "quick":
            check_count("data.folds", folds, auto=True)
        check_flag("data.complete", complete)
        check_flag("data.exif", exif)
        check_count("seed", seed, least=0)
        check_number("data.holdout", holdout, 0.01, 0.99)
        if images_per_class is not None:
            check_count("data.images_per_class", images_per_class)
        if images is not None:
            check_count("data.images", images)
            if format != "demo":
                raise InputError("data.images is only for the demo; see data.images_per_class")
        self.format = format
        self.root = self.roots[0] if self.roots else None
        self.train = to_text("data.train", train)
        self.test = to_text("data.test", test)
        if format == "voc2010" and self.test in (None, "holdout"):
            self.train = self.train or "train"
        self.classes = to_class_names(classes)
        self.exif = exif
        self.images_per_class = images_per_class
        self.seed = seed
        self.holdout = holdout
        self.images = images
        self.mirror = to_text("data.mirror", mirror)
        self._folds, self.complete = folds, complete
        self._skipped: dict[str, str] = {}

    @property
    def scorable(self) -> bool:
        """False for VOC2010's test split, whose labels are not public."""
        return (self.format, self.test) != ("voc2010", "test")

    @property
    def has_test(self) -> bool:
        return self.test != "none"

    def folds(self, can_be_quick: bool) -> Folds:
        if self._folds == "auto":
            return usual_folds(len(self.train_set), self.has_test, can_be_quick)
        return self._folds

    @property
    def test_is_drawn(self) -> bool:
        """Whether the test images were held out at random, and not named by anyone."""
        return self._plan.splits.is_drawn

    @cached_property
    def train_set(self) -> Dataset:
        self._fetch(self.train or "trainval", self._test_source)
        plan = self._plan
        entries = plan.splits.train
        if not entries:
            raise InputError(
                "every labelled image is in the test split, so none is left to train on; set "
                "data.train=all with data.test=holdout, or with data.test=all to score on them too"
            )
        if self.images_per_class:
            entries = first_per_class(entries, plan.classes, self.images_per_class)
        return self._build("training", entries)

    @cached_property
    def test_set(self) -> Dataset:
        if not self.has_test:
            raise InputError("data.test=none leaves nothing to score; name a split, or all")
        self._fetch(self._test_source)
        return self._build("test", self._plan.splits.test)

    def summary(self, *splits: str) -> RenderableType:
        """Images and objects per class, and all warnings, for `train`, `test` or else both."""
        for split in splits:
            check_choice("split", split, ("train", "test"))
        names = splits or (("train", "test") if self.has_test else ("train",))
        return summarise({n: self.train_set if n == "train" else self.test_set for n in names})

    @property
    def _test_source(self) -> str:
        """The split of a VOC challenge that the test images come from."""
        if self.test in ("holdout", "none"):
            return self.train or "trainval"
        return self.test or ("val" if self.format == "voc2010" else "test")

    def _fetch(self, *splits: str) -> None:
        if self.format in challenge.YEARS and challenge.fetch(
            self.format, self.root, splits, self.mirror
        ):
            self.__dict__.pop("_plan", None)

    @cached_property
    def _plan(self) -> _Plan:
        named = [self.train] if self.test in ("holdout", "none") else [self.train, self.test]
        if len(self.roots) > 1:
            catalog = read_roots(self.formats, self.roots, self.complete, self.exif)
        else:
            catalog = read_catalog(self.format, self.root, named, self.images)
        if self.scorable:
            splits = choose_splits(
                catalog, self.train, self.test, self.holdout, self.seed, self.exif
            )
        else:
            splits = challenge.hidden_test_splits(catalog, self.train)
        return _Plan(catalog, choose_classes(catalog, self.classes), splits)

    def _build(self, role: str, entries: Sequence[Entry]) -> Dataset:
        plan = self._plan
        dataset = build_dataset(plan.catalog, entries, plan.classes, self.exif)
        self._skipped |= dataset.skipped
        check_losses(self._skipped, len({e.image for e in plan.splits.train + plan.splits.test}))
        if not dataset.samples:
            causes = "".join(f"\n  {cause}" for cause in list(dataset.skipped.values())[:20])
            raise InputError(f"the {role} split has no usable image{causes}")
        return replace(dataset, warnings=(*plan.splits.warnings, *dataset.warnings))
