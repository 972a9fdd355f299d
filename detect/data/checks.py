"""The checks that all formats share, which turn entries into a `Dataset`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain

import numpy as np
import torch

from detect.data import conventions, masks
from detect.data.catalog import SWAPPED, Annotation, Catalog, Entry
from detect.data.classes import Classes
from detect.data.copies import group_copies
from detect.data.images import ImageInfo, inspect_image
from detect.data.progress import shown
from detect.data.text import located, some
from detect.errors import InputError
from detect.structures import Dataset, Rle, Sample

SMALL_BOX_PX = 8
SMALL_IMAGE_PX = 16
_MOSTLY_OUTSIDE = f"Boxes lie mostly outside their image; {conventions.WRONG_FRAME}"
_NO_AREA = "Boxes with no area inside the image were dropped"
_IMAGES_PER_TASK = 8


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
    turned = conventions.find_turned_labels(entries, infos)
    outside = []
    for entry, identifier, info in zip(entries, _unique_ids(catalog, entries), infos):
        name = catalog.name(entry.image)
        try:
            if isinstance(info, InputError):
                raise info
            with located(entry.origin):
                if info.sideways and not entry.stated_size and entry.origin in turned:
                    cause = f"the boxes of {turned[entry.origin]} only fit it when it is turned"
                    raise InputError(f"{cause}; {conventions.advise_on_exif(exif)}")
                sample, causes = _build_sample(entry, info, classes, keypoints, exif)
        except InputError as error:
            skipped[name] = str(error)
            continue
        samples.append(replace(sample, id=identifier, name=sample.name or name))
        place = name if entry.origin == name else f"{name} in {entry.origin}"
        notes += [*entry.notes, *((cause, place) for cause in causes)]
        outside += [place] * (causes.count(_MOSTLY_OUTSIDE) + causes.count(_NO_AREA))
    conventions.check_outside(outside, sum(len(entry.objects) for entry in entries))
    conventions.check_corners(samples, {place for cause, place in notes if cause == SWAPPED})
    groups = group_copies([s.name for s in samples], [s.digest for s in samples])
    samples = [replace(sample, group=group) for sample, group in zip(samples, groups)]
    warnings = (*catalog.warnings, *classes.warnings, *_group_notes(notes))
    return Dataset(samples, classes.names, classes.ids, keypoint_names, warnings, skipped)


def inspect_entries(entries: Sequence[Entry], exif: bool) -> list[ImageInfo | InputError]:
    """What each entry's image is, or why the entry cannot be used. Each is decoded only once."""
    unseen = [entry for entry in entries if entry.info is None]

    def inspect_from(start: int) -> list[ImageInfo | InputError]:
        return [_inspect(entry, exif) for entry in unseen[start : start + _IMAGES_PER_TASK]]

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        infos = chain.from_iterable(pool.map(inspect_from, range(0, len(unseen), _IMAGES_PER_TASK)))
        for info, entry in zip(shown(infos, len(unseen), "images"), unseen):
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
    labels = [classes.position(item.name) for item in entry.objects]
    rows = [row for row, label in enumerate(labels) if label is not None]
    stated = np.array([entry.objects[row].box for row in rows], float).reshape(-1, 2, 2) * scale
    boxes = np.minimum(np.maximum(stated, 0), (width, height)).astype(np.float32)
    extents = boxes[:, 1] - boxes[:, 0]
    areas = zip(extents.prod(1).tolist(), (stated[:, 1] - stated[:, 0]).prod(1).tolist())
    sides = extents.min(1).tolist()
    # VOC's corner at 0 puts half of a 2 px box outside, so a few pixels do not count.
    outside = sum(
        0 < inside <= whole / 2 and whole - inside > SMALL_BOX_PX**2 for inside, whole in areas
    )
    kept = [index for index, side in enumerate(sides) if side > 0]
    rows = [rows[index] for index in kept]
    objects = [entry.objects[row] for row in rows]
    warnings = {
        f"Boxes under {SMALL_BOX_PX} px on a side are kept, but may be too small to learn": (
            any(0 < side < SMALL_BOX_PX for side in sides)
        ),
        f"Images under {SMALL_IMAGE_PX} px on a side are too small to learn from": (
            min(info.size) < SMALL_IMAGE_PX
        ),
        "Images of more than 8 bits are nearly black once scaled": info.nearly_black,
    }
    causes = [cause for cause, applies in warnings.items() if applies]
    causes += [_NO_AREA] * (len(sides) - len(kept)) + [_MOSTLY_OUTSIDE] * outside
    rles = [_mask(item, info.size, scale) if item.mask else None for item in objects]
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
        boxes=torch.from_numpy(boxes[kept].reshape(-1, 4)),
        labels=torch.from_numpy(np.array([labels[row] for row in rows], np.int64)),
        difficult=torch.from_numpy(np.array([o.difficult or o.crowd for o in objects], bool)),
        crowd=torch.from_numpy(np.array([item.crowd for item in objects], bool)),
        masks=tuple(rles),
        keypoints=torch.from_numpy(_keypoints(objects, keypoints, scale)),
        exif=exif,
        name=entry.drawn.name if entry.drawn else "",
        unlabelled=classes.among(entry.unlabelled),
    )
    return sample, causes


def _check_size(entry: Entry, info: ImageInfo, exif: bool) -> None:
    height, width = entry.stated_size or info.size
    if abs(height - info.size[0]) < 1 and abs(width - info.size[1]) < 1:
        return
    message = (
        f"the labels state the size {width:g}x{height:g}, "
        f"but {entry.image.name} is {info.size[1]}x{info.size[0]}"
    )
    if info.sideways and (width, height) == info.size:
        message += f"; {conventions.advise_on_exif(exif)}"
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
    for row, item in zip(points, objects) if most else ():
        if item.keypoints:
            row[: len(item.keypoints)] = np.reshape(item.keypoints, (-1, 3)) * (*scale, 1)
    return points
