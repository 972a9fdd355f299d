"""Noticing that a whole set's boxes mean another frame or other corners than were read."""

from collections.abc import Sequence

import numpy as np
import torch

from detect.data.catalog import Entry
from detect.data.images import ImageInfo
from detect.data.text import some
from detect.errors import InputError
from detect.structures import Sample

WRONG_FRAME = "check what the four values mean, and that the images were not resized"


def check_outside(places: list[str], boxes: int) -> None:
    """A few objects may reach far beyond the border. Many show that every box is misread."""
    images = list(dict.fromkeys(places))
    if len(images) >= 5 and len(places) * 5 > boxes:
        raise InputError(
            f"{len(places)} of {boxes} boxes lie mostly outside their image or have no area; "
            f"{WRONG_FRAME}: {some(images)}"
        )


def check_corners(samples: Sequence[Sample], swapped: set[str]) -> None:
    """A width and height that are read as the far corner often look like swapped corners.

    Then the two "corners" of every box add up to a point in the image, as real ones do not.
    """
    if len(swapped) < 5 or len(swapped) * 5 <= len(samples):
        return
    sums = torch.cat(
        [(s.boxes[:, :2] + s.boxes[:, 2:]) / torch.tensor(s.size[::-1]) for s in samples]
    )
    if len(sums.unique(dim=0)) >= 10 and sums.max() <= 1.02:
        raise InputError(
            "many boxes have swapped corners, and all would fit as x, y, width and height; a CSV "
            f"says so with a header such as path,x,y,width,height,class: {some(sorted(swapped))}"
        )


def find_turned_labels(
    entries: Sequence[Entry], infos: Sequence[ImageInfo | InputError]
) -> dict[str, str]:
    """Label files that mean the other frame of turned photos, each with an image that shows it.

    Their other turned photos are as wrong, even where the boxes happen to fit.
    """
    turned: dict[str, str] = {}
    for entry, info in zip(entries, infos):
        if isinstance(info, ImageInfo) and info.sideways and entry.objects:
            reach = np.max([item.box[2:] for item in entry.objects], 0)
            frame = np.multiply(info.size[::-1], 1.02)
            if (reach > frame).any() and (reach <= frame[::-1]).all() and not entry.stated_size:
                turned.setdefault(entry.origin, entry.image.name)
    return turned


def advise_on_exif(exif: bool) -> str:
    if exif:
        return "the labels may ignore its EXIF orientation, so try data.exif=false"
    return "the labels may follow its EXIF orientation, so try data.exif=true"
