"""What a run prints about its data before it starts."""

from collections import Counter
from collections.abc import Mapping

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from detect.data.copies import copies_in_training
from detect.data.text import some
from detect.structures import Dataset


def summarise(splits: Mapping[str, Dataset]) -> RenderableType:
    """A table of images and objects per class and split, followed by every warning."""
    classes = next(iter(splits.values())).classes
    table = Table("class", box=box.SIMPLE_HEAD)
    columns, totals, empty = [], [], []
    for split, dataset in splits.items():
        images, objects, ignored = _count(dataset)
        negatives = sum(not len(sample.labels) for sample in dataset)
        for title, counts, total, without in (
            ("images", images, len(dataset), negatives),
            ("objects", objects, objects.total(), ""),
            ("ignored", ignored, ignored.total(), ""),
        ):
            if total or title != "ignored":
                table.add_column(f"{split} {title}", justify="right")
                columns.append(counts)
                totals.append(total)
                empty.append(without)
    for label, name in enumerate(classes):
        table.add_row(Text(name), *(str(column[label]) for column in columns))
    if any(empty):
        table.add_row("no objects", *map(str, empty), style="italic")
    table.add_row("all", *map(str, totals), style="bold")
    lines = [f"Warning: {warning}" for warning in data_warnings(splits)]
    lines += [
        f"Left out {name}: {cause}"
        for dataset in splits.values()
        for name, cause in dataset.skipped.items()
    ]
    return Group(table, *(Text(line, "yellow") for line in dict.fromkeys(lines)))


def data_warnings(splits: Mapping[str, Dataset]) -> list[str]:
    return [warning for data in splits.values() for warning in data.warnings] + _find_gaps(splits)


def _count(dataset: Dataset) -> tuple[Counter[int], Counter[int], Counter[int]]:
    """For each label: images with an object that counts, those objects, and ignored ones."""
    images, objects, ignored = Counter[int](), Counter[int](), Counter[int]()
    for sample in dataset:
        rows = list(zip(sample.labels.tolist(), sample.difficult.tolist()))
        labels = [label for label, difficult in rows if not difficult]
        images.update(set(labels))
        objects.update(labels)
        ignored.update(label for label, difficult in rows if difficult)
    return images, objects, ignored


def _find_gaps(splits: Mapping[str, Dataset]) -> list[str]:
    """Warn of classes with nothing to learn from, and of test images that training sees."""
    if "train" not in splits:
        return []
    train, warnings = splits["train"], []
    present = {label for sample in train for label in sample.labels[~sample.difficult].tolist()}
    if absent := [name for label, name in enumerate(train.classes) if label not in present]:
        warnings.append(f"Classes have no object to train on ({len(absent)}): {some(absent)}")
    if "test" in splits and (copies := copies_in_training(train, splits["test"])):
        cause = "Test images are also trained on, or copies of them are, so scores will be too high"
        warnings.append(f"{cause} ({len(copies)}): {some(copies)}")
    return warnings
