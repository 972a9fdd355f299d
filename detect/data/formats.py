"""From a format's name and a root to a dataset."""

import gc
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from detect.data import challenge, coco, csv, cvat, labelme, labelstudio, voc, yolo
from detect.data.catalog import Annotation, Catalog, Entry
from detect.data.checks import build_dataset, check_losses
from detect.data.classes import ClassChoice, choose_classes, to_class_names
from detect.data.demo import demo_dataset
from detect.data.folder import Folder, to_path
from detect.data.recognise import suggest_format
from detect.data.split_names import suggests_test
from detect.data.splits import labelled
from detect.data.text import some
from detect.errors import InputError, check_choice, check_flag
from detect.structures import Dataset

_LABELS = {
    "voc": "an XML file with an <annotation> for each image",
    "coco": "a JSON file with images, annotations and categories",
    "yolo": "a label file such as labels/a.txt for images/a.jpg",
    "csv": f"a CSV file with {csv.EXPECTED}",
    "cvat": 'the annotations.xml of an export as "CVAT for images", with boxes or outlines',
    "labelme": "a JSON file for each image, with boxes or outlines",
    "labelstudio": "a JSON export with annotated tasks, with boxes or outlines",
}
"""What each format looks like."""
_FILE_PER_IMAGE = {"voc": voc, "yolo": yolo, "labelme": labelme}
_FILE_PER_SET = {"coco": coco, "csv": csv, "cvat": cvat, "labelstudio": labelstudio}
LABEL_FORMATS = tuple(_LABELS)
FORMATS = ("demo", *LABEL_FORMATS, *challenge.YEARS)


def read_dataset(
    format: str,
    root: str | Path | None = None,
    split: str | None = None,
    classes: ClassChoice = None,
    exif: bool = True,
) -> Dataset:
    """Read a dataset's labels and verify its images.

    Args:
        format: `voc`, `coco`, `yolo`, `csv`, `cvat`, `labelme` or `labelstudio`, or a dataset:
            `demo`, `voc2007` or `voc2010`.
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
    folder = Folder(check_root(format, root))
    named = []
    if reader := _FILE_PER_SET.get(format):
        paths = [folder.root / to_path(split or "") for split in splits]
        named = [path for path in paths if reader.is_label_file(path)]
    search = not named or len(named) < len(splits)
    try:
        with _without_garbage_collection():
            if reader:
                catalog = reader.read(folder, list(dict.fromkeys(named)), search)
            else:
                catalog = _FILE_PER_IMAGE[format].read(folder)
        if not any(entry.labelled for entry in catalog.entries):
            cause = f"no image in {folder.root} has {format.upper()} labels"
            raise InputError(f"{cause}: expected {_LABELS[format]}")
    except InputError as error:
        raise InputError(
            "; ".join(filter(None, [str(error), suggest_format(folder, format)]))
        ) from None
    errors = [entry.error for entry in catalog.entries if entry.error]
    is_empty = not any(entry.objects and not entry.error for entry in catalog.entries)
    if errors and is_empty and (advice := suggest_format(folder, format)):
        raise InputError(f"{errors[0]}; {advice}")
    catalog.warnings += _find_gaps(catalog, folder, search)
    if not any(splits):
        catalog.warnings += _find_doubtful_splits(catalog, folder)
    return catalog


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Python would scan millions of new records again and again, though none is garbage."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _find_gaps(catalog: Catalog, folder: Folder, search: bool) -> list[str]:
    """Warn of images that no label describes, and of a set that seems only partly labelled."""
    known = {entry.image: entry for entry in catalog.entries if entry.labelled}
    strays = [image for image in folder.images if image not in known]
    if not search:  # Label files that were not opened may describe the other folders.
        homes = {image.parent for image in known}
        strays = [image for image in strays if image.parent in homes]
    warnings = []
    if names := list(map(folder.name, strays)):
        warnings.append(
            f"Images with no labels are not part of the set ({len(names)}): {some(names)}"
        )
    empty = [folder.name(image) for image, e in known.items() if not (e.objects or e.error)]
    if len(empty) >= 5 and len(empty) * 2 > len(known):
        warnings.append(
            f"{len(empty)} of {len(known)} images have no objects, and count as background; "
            f"remove any that are only not labelled yet: {some(empty)}"
        )
    return warnings


def _find_doubtful_splits(catalog: Catalog, folder: Folder) -> list[str]:
    """Say how to score on a folder or file such as `test_track`, in case that was meant."""
    if catalog.splits.keys() & {"val", "test"}:
        return []
    paths = {entry.image.parent for entry in catalog.entries} | catalog.label_files.keys()
    names = {
        "/".join(parts[: depth + 1])
        for parts in map(folder.parts, paths)
        for depth, part in enumerate(parts)
        if suggests_test(part)
    }
    return [
        f"{name} is not taken for the test split; if it is one, set data.test={name}"
        for name in sorted(names)[:1]
    ]


def check_root(format: str, root: str | None) -> Path:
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
        raise InputError("the demo has no data.root; name its format too: data=coco, for example")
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
