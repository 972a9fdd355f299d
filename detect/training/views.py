"""Distant views: small, mirrored copies of the photos of a class that has few objects.

A few objects seldom include small ones, and a backbone sees a small object differently.
"""

from collections import Counter
from dataclasses import replace

import torch

from detect.boxes import mirror, sides
from detect.hashing import fingerprint
from detect.model.framing import SMALL_OBJECT_PX, Framing, scaled
from detect.structures import Dataset, Sample

SHRINKING = 0.5


def _view(image: Sample, framing: Framing) -> Sample:
    """An object that has become too small to learn from is difficult."""
    size = scaled(framing.size(image.size), SHRINKING / framing.zoom)
    factors = torch.tensor([size[1] / image.size[1], size[0] / image.size[0]] * 2)
    boxes = mirror(image.boxes, image.size[1]) * factors
    is_small = sides(boxes).prod(1).sqrt() * framing.zoom < SMALL_OBJECT_PX
    return replace(
        image,
        digest=fingerprint(image.digest, size),
        size=size,
        is_view=True,
        group=image.group or image.digest,
        boxes=boxes,
        difficult=image.difficult | is_small,
        masks=(None,) * len(boxes),
        keypoints=torch.zeros_like(image.keypoints),
    )


def with_views(dataset: Dataset, framing: Framing, few: int) -> Dataset:
    """Add each view that shows an object of a class that has at most `few`."""
    counts = Counter(label for one in dataset for label in one.labels[~one.difficult].tolist())
    rare = torch.tensor([label for label, count in counts.items() if count <= few])

    def shows_rare(image: Sample) -> bool:
        return bool(torch.isin(image.labels[~image.difficult], rare).any())

    views = (_view(image, framing) for image in filter(shows_rare, dataset))
    added = list(filter(shows_rare, views))
    return replace(dataset, samples=[*dataset, *added]) if added else dataset
