"""From a format's name and a root to a dataset."""

import os
from collections.abc import Sequence
from pathlib import Path

from detect.data import challenge, coco, csv, voc, yolo
from detect.data.catalog import Annotation, Catalog, Entry
from detect.data.checks import build_dataset, check_losses
from detect.data.classes import ClassChoice, choose_classes, to_class_names
from detect.data.demo import demo_dataset
from detect.data.folder import Folder, to_path
from detect.data.splits import labelled
from detect.data.text import some
from detect.errors import InputError, check_choice, check_flag
from detect.structures import Dataset

_LABELS = {
    "voc": (".xml", "an XML file with an <annotation> for each image"),
    "coco": (".json", "a JSON file with images, annotations and categories"),
    "yolo": (".txt", "a label file such as labels/a.txt for images/a.jpg"),
    "csv": (".csv", f"a CSV file with {csv.EXPECTED}"),
}
"""Each format's suffix, and what it looks like."""
FORMATS = ("demo", *_LABELS, *challenge.YEARS)


def read_dataset(
    format: str,
    root: str | Path | None = None,
    split: str | None = None,
    classes: ClassChoice = None,
    exif: bool = True,
) -> Dataset:
    """Read a dataset's labels and verify its images.

    Args:
        format: `voc`, `coco`, `yolo` or `csv`, or a dataset: `demo`, `voc2007` or `voc2010`.
        root: The dataset's folder. VOC2007 and VOC2010 are downloaded into it if need be.
        split: A split's name, or a label file or image list relative to the root. All by default.
        classes: Keep only these, in this order. Images without them stay, as negatives.
        exif: Whether the labels mean each image as its EXIF orientation shows it.

    Returns:
        The usable images. `skipped` gives the cause for each of the others.

    Raises:
        InputError: A file that describes many images is unreadable, or over a tenth of the
            images cannot be used.
    """
    check_choice("format", format, FORMATS)
    check_flag("exif", exif)
    wanted = to_class_names(classes)
    root = to_text("root", root)
    split = to_text("split", split) or "all"
    if format in challenge.YEARS:
        challenge.fetch(format, root, [split])
    catalog = read_catalog(format, root, [split])
    entries = labelled(catalog, split)
    dataset = build_dataset(catalog, entries, choose_classes(catalog, wanted), exif)
    check_losses(dataset.skipped, len(entries))
    return dataset


def to_text(name: str, value: object) -> str | None:
    """Check a name or a path, which a command line may give as a number."""
    if value is not None and (isinstance(value, bool) or not isinstance(value, str | int | Path)):
        raise InputError(f"{name} must be a name or a path; got {value!r}")
    return None if value is None else str(value)


def read_catalog(
    format: str, root: str | None, splits: Sequence[str | None], images: int | None = None
) -> Catalog:
    """Read a dataset's labels. If every one of `splits` is a label file, no other is opened."""
    if format == "demo":
        return _draw_demo(root, images)
    if format in challenge.YEARS:
        return challenge.read(format, root)
    folder = Folder(_check_root(format, root))
    if format in ("voc", "yolo"):
        catalog = voc.read(folder) if format == "voc" else yolo.read(folder)
    else:
        reader = coco if format == "coco" else csv
        paths = [folder.root / to_path(split or "") for split in splits]
        named = [path for path in paths if reader.is_label_file(path)]
        catalog = reader.read(folder, list(dict.fromkeys(named)), search=len(named) < len(paths))
    if not any(entry.labelled for entry in catalog.entries):
        raise InputError(_explain_no_labels(format, folder))
    known = {entry.image for entry in catalog.entries if entry.labelled}
    strays = [entry.image for entry in catalog.entries if entry.image not in known]
    if names := list(dict.fromkeys(map(folder.name, strays))):
        catalog.warnings.append(
            f"Images with no labels are not part of the set ({len(names)}): {some(names)}"
        )
    return catalog


def _explain_no_labels(format: str, folder: Folder) -> str:
    others = [
        f"data={name}"
        for name, (suffix, _) in _LABELS.items()
        if name != format and folder.with_suffix(suffix)
    ]
    hint = f"; its files may suit {' or '.join(others)}" if others else ""
    expected = _LABELS[format][1]
    return f"no image in {folder.root} has {format.upper()} labels: expected {expected}{hint}"


def _check_root(format: str, root: str | None) -> Path:
    if not root:
        raise InputError(f"data={format} needs the dataset's folder: add data.root=FOLDER")
    path = Path(os.path.abspath(Path(root).expanduser()))  # noqa: PTH100
    if path.is_file():
        raise InputError(f"data.root must be the dataset's folder, unpacked; {path} is a file")
    if not path.is_dir():
        raise InputError(f"data.root: there is no folder {path}")
    return path


def _draw_demo(root: str | None, images: int | None) -> Catalog:
    if root is not None:
        raise InputError("the demo has no data.root; name its format too: data=voc|coco|yolo|csv")
    train = demo_dataset("train", images)
    test = demo_dataset("test", images and max(1, images // 2))
    declared = dict(zip(train.classes, train.category_ids))
    catalog = Catalog(None, declared=declared, keypoint_names=train.keypoint_names)
    for split, dataset in (("train", train), ("test", test)):
        for sample in dataset:
            entry = Entry(Path(split, str(sample.id)), "the demo", id=sample.id, drawn=sample)
            for row, label in enumerate(sample.labels.tolist()):
                name = dataset.classes[label]
                points = sample.keypoints[row, : len(dataset.keypoint_names.get(name, ()))]
                entry.objects.append(
                    Annotation(
                        name,
                        tuple(sample.boxes[row].tolist()),
                        bool(sample.difficult[row]),
                        bool(sample.crowd[row]),
                        sample.masks[row],
                        points.tolist(),
                    )
                )
            catalog.add(entry, split)
    return catalog
