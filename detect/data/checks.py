"""The checks that all formats share, which turn entries into a `Dataset`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import torch

from detect.data import masks
from detect.data.catalog import Annotation, Catalog, Entry
from detect.data.classes import Classes
from detect.data.copies import group_copies
from detect.data.images import ImageInfo, inspect_image
from detect.data.text import located, some
from detect.errors import InputError
from detect.structures import Dataset, Rle, Sample

SMALL_BOX_PX = 8
SMALL_IMAGE_PX = 16


def build_dataset(
    catalog: Catalog, entries: Sequence[Entry], classes: Classes, exif: bool
) -> Dataset:
    """Verify each entry's image, and leave out those whose image or labels are at fault."""
    keypoint_names = {
        classes.names[position]: names
        for name, names in catalog.keypoint_names.items()
        if (position := classes.position(name)) is not None
    }
    keypoints = max(map(len, keypoint_names.values()), default=0)
    samples, skipped, notes = [], {}, []
    infos = inspect_entries(entries, exif)
    for entry, identifier, info in zip(entries, _unique_ids(catalog, entries), infos):
        name = catalog.name(entry.image)
        try:
            if isinstance(info, InputError):
                raise info
            with located(entry.origin):
                sample, causes = _build_sample(entry, info, classes, keypoints, exif)
        except InputError as error:
            skipped[name] = str(error)
            continue
        samples.append(replace(sample, id=identifier, name=sample.name or name))
        place = name if entry.origin == name else f"{name} in {entry.origin}"
        notes += [*entry.notes, *((cause, place) for cause in causes)]
    groups = group_copies([s.name for s in samples], [s.digest for s in samples])
    samples = [replace(sample, group=group) for sample, group in zip(samples, groups)]
    warnings = (*catalog.warnings, *classes.warnings, *_group_notes(notes))
    return Dataset(samples, classes.names, classes.ids, keypoint_names, warnings, skipped)


def inspect_entries(entries: Sequence[Entry], exif: bool) -> list[ImageInfo | InputError]:
    """What each entry's image is, or why the entry cannot be used. Each is decoded only once."""
    unseen = [entry for entry in entries if entry.info is None]
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for entry, info in zip(unseen, pool.map(lambda entry: _inspect(entry, exif), unseen)):
            entry.info = info
    return [entry.info for entry in entries if entry.info is not None]


def check_losses(skipped: dict[str, str], images: int) -> None:
    """Stop if more than a tenth of the images were left out."""
    if len(skipped) * 10 > images:
        causes = some(list(skipped.values()), 20, "\n  ")
        raise InputError(
            f"{len(skipped)} of {images} images cannot be used, which is over a tenth:\n  {causes}"
        )


def _group_notes(notes: Iterable[tuple[str, str]]) -> list[str]:
    places: dict[str, dict[str, None]] = defaultdict(dict)
    for cause, place in notes:
        places[cause][place] = None
    return [f"{cause} ({len(where)}): {some(list(where))}" for cause, where in places.items()]


def _unique_ids(catalog: Catalog, entries: Sequence[Entry]) -> list[str | int]:
    """The dataset's own ids if they differ, or else stems, or paths where stems repeat."""
    own = [entry.id for entry in entries if entry.id is not None]
    if len(set(map(str, own))) == len(own) > 0:
        return [catalog.name(entry.image) if entry.id is None else entry.id for entry in entries]
    stems = Counter(entry.image.stem for entry in entries)
    return [
        entry.image.stem if stems[entry.image.stem] == 1 else catalog.name(entry.image)
        for entry in entries
    ]


def _inspect(entry: Entry, exif: bool) -> ImageInfo | InputError:
    if entry.error:
        return InputError(entry.error)
    if entry.drawn:
        return ImageInfo(entry.drawn.size, entry.drawn.digest)
    try:
        return inspect_image(entry.image, exif)
    except InputError as error:
        return error


def _build_sample(
    entry: Entry, info: ImageInfo, classes: Classes, keypoints: int, exif: bool
) -> tuple[Sample, list[str]]:
    """The entry's sample, and the causes for warnings about it."""
    _check_size(entry, info, exif)
    _check_units(entry)
    height, width = info.size
    scale = np.array((width, height) if entry.normalised else (1, 1), float)
    rows = [i for i, item in enumerate(entry.objects) if classes.position(item.name) is not None]
    boxes = np.reshape([entry.objects[row].box for row in rows], (-1, 2, 2))
    boxes = (boxes * scale).clip(0, (width, height)).astype(np.float32)
    sides = (boxes[:, 1] - boxes[:, 0]).min(1)
    rows = [row for row, side in zip(rows, sides) if side > 0]
    objects = [entry.objects[row] for row in rows]
    warnings = {
        "Boxes with no area inside the image were dropped": (sides <= 0).any(),
        f"Boxes under {SMALL_BOX_PX} px on a side are kept, but may be too small to learn": (
            (sides > 0) & (sides < SMALL_BOX_PX)
        ).any(),
        f"Images under {SMALL_IMAGE_PX} px on a side are too small to learn from": (
            min(info.size) < SMALL_IMAGE_PX
        ),
        "Images of more than 8 bits are nearly black once scaled": info.nearly_black,
    }
    causes = [cause for cause, applies in warnings.items() if applies]
    rles = [_mask(item, info.size, scale) for item in objects]
    if entry.instance_map and rows:
        try:
            instances = masks.from_instance_map(entry.instance_map, info.size, len(entry.objects))
            rles = [instances[row] for row in rows]
        except InputError as error:
            causes.append(f"Masks are not used: {error}")
    sample = Sample(
        id=entry.image.stem,
        source=entry.drawn.source if entry.drawn else entry.image,
        digest=info.digest,
        size=info.size,
        boxes=torch.from_numpy(boxes[sides > 0].reshape(-1, 4)),
        labels=torch.tensor([classes.position(item.name) for item in objects], dtype=torch.int64),
        difficult=torch.tensor([o.difficult or o.crowd for o in objects], dtype=torch.bool),
        crowd=torch.tensor([item.crowd for item in objects], dtype=torch.bool),
        masks=tuple(rles),
        keypoints=torch.from_numpy(_keypoints(objects, keypoints, scale)),
        exif=exif,
        name=entry.drawn.name if entry.drawn else "",
    )
    return sample, causes


def _check_size(entry: Entry, info: ImageInfo, exif: bool) -> None:
    if entry.stated_size is None or np.abs(np.subtract(entry.stated_size, info.size)).max() < 1:
        return
    height, width = entry.stated_size
    message = (
        f"the labels state the size {width:g}x{height:g}, "
        f"but {entry.image.name} is {info.size[1]}x{info.size[0]}"
    )
    if info.sideways and (width, height) == info.size:
        message += (
            "; the labels may ignore its EXIF orientation, so try data.exif=false"
            if exif
            else "; the labels may follow its EXIF orientation, so try data.exif=true"
        )
    raise InputError(message)


def _check_units(entry: Entry) -> None:
    far_corners = [value for item in entry.objects for value in item.box[2:]]
    if not entry.normalised and any(0 < v < 1 for v in far_corners) and max(far_corners) <= 1:
        raise InputError(f"the boxes of {entry.image.name} are fractions; expected pixels")


def _mask(item: Annotation, size: tuple[int, int], scale: np.ndarray) -> Rle | None:
    if isinstance(item.mask, dict):
        return masks.from_run_lengths(item.mask, size)
    return masks.from_polygons(item.mask, size, scale) if item.mask else None


def _keypoints(objects: Sequence[Annotation], most: int, scale: np.ndarray) -> np.ndarray:
    points = np.zeros((len(objects), most, 3), np.float32)
    for row, item in zip(points, objects):
        row[: len(item.keypoints)] = np.reshape(item.keypoints, (-1, 3)) * (*scale, 1)
    return points
