"""What every layer shares: labelled images, proposals and detections.

Boxes are float32 `(x1, y1, x2, y2)` in pixels, zero-based, with width `x2 - x1`.
Sizes are `(height, width)`. Images are `(3, H, W)` uint8 RGB tensors.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from detect.boxes import areas
from detect.records import Record, Table

Rle = dict[str, Any]
"""A mask over the whole image, in pycocotools' compressed run-length form."""
Window = tuple[int, int, int, int]
"""A box in whole pixels."""


@dataclass(frozen=True, eq=False)
class Sample:
    """One image and its N labelled objects."""

    id: str | int
    """COCO's image id, or else the file's stem."""
    source: Path | Tensor
    """The file, or the pixels of a drawn image. `detect.data.load_image` takes either."""
    digest: str
    """A hash of the image's content, as it is decoded. Labels do not reach it."""
    size: tuple[int, int]
    boxes: Tensor
    """(N, 4)"""
    labels: Tensor
    """(N,) int64 positions in the dataset's `classes`."""
    difficult: Tensor
    """(N,) bool. Neither a positive nor background. True for crowds too."""
    crowd: Tensor
    """(N,) bool"""
    masks: tuple[Rle | None, ...]
    """One per object; None where it has no mask."""
    keypoints: Tensor
    """(N, K, 3) as x, y and visibility, which is 0 where unlabelled. K is the dataset's most."""
    exif: bool = True
    """Whether the labels mean the image as its EXIF orientation shows it."""
    name: str = ""
    """The file's path below the dataset's root, or the id of a drawn image."""
    group: str = ""
    """Shared by copies of one photo, such as identical files and Roboflow's variants."""
    unlabelled: tuple[str, ...] = ()
    """The classes that nobody looked for here, so that the image gives no negatives for them."""
    window: Window | None = None
    """For a training tile, the part of `source` that it is. Its size and labels are that part's."""
    is_view: bool = False
    """For training: whether it is that image mirrored and shrunk to `size`, as its labels are."""

    @property
    def corner(self) -> tuple[int, int]:
        """The x and y in `source` from which its labels count."""
        return self.window[:2] if self.window else (0, 0)

    def with_objects(self, kept: Tensor) -> Self:
        """The image with only the objects where (N,) `kept` is true."""
        keys = "boxes", "labels", "difficult", "crowd", "keypoints"
        rows = {key: getattr(self, key)[kept] for key in keys}
        return replace(self, masks=tuple(compress(self.masks, kept)), **rows)

    def without(self, names: Sequence[str], classes: Sequence[str]) -> Self:
        """The image as if nobody had looked for some of the dataset's `classes`."""
        if not names:
            return self
        gone = torch.isin(self.labels, torch.tensor([classes.index(name) for name in names]))
        return replace(self.with_objects(~gone), unlabelled=(*self.unlabelled, *names))


@dataclass(frozen=True, eq=False)
class Dataset:
    """Samples and the names that their labels stand for."""

    samples: Sequence[Sample]
    classes: tuple[str, ...]
    category_ids: tuple[int, ...]
    """Each class's id in result files: COCO's own, or else its position from 1."""
    keypoint_names: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For each class that has keypoints, the names of the first rows of `Sample.keypoints`."""
    warnings: tuple[str, ...] = ()
    skipped: dict[str, str] = field(default_factory=dict)
    """The cause for each file that was left out."""

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> Sample:
        return self.samples[index]

    def __iter__(self) -> Iterator[Sample]:
        return iter(self.samples)


@dataclass(frozen=True, eq=False)
class Regions(Record):
    """R ranked proposals and, if they have masks, the merge trees that hold those.

    Each hierarchy's leaves are numbered so that a region is a run of consecutive leaves.
    """

    size: tuple[int, int]
    """The image's height and width."""
    boxes: Tensor
    """(R, 4), best first."""
    areas: Tensor
    """(R,) float32 pixels in each region's mask."""
    segments: Tensor | None = None
    """(S, h, w) segment of each pixel, for each initial segmentation, possibly at reduced size."""
    segmentation: Tensor | None = None
    """(T,) the segmentation that each hierarchy starts from."""
    leaf_order: Tensor | None = None
    """(T, most segments) each segment's place among the leaves of each hierarchy."""
    spans: Tensor | None = None
    """(R, 3) each region's hierarchy, first leaf, and last leaf plus one."""

    @classmethod
    def from_boxes(cls, size: tuple[int, int], boxes: Tensor) -> Self:
        """Regions without masks."""
        return cls(size, boxes, areas(boxes))

    @property
    def has_masks(self) -> bool:
        return self.spans is not None

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, index: slice | Tensor) -> Self:
        spans = None if self.spans is None else self.spans[index]
        return replace(self, boxes=self.boxes[index], areas=self.areas[index], spans=spans)

    def masks(self) -> Tensor:
        """(R, H, W) bool. Select regions first to bound memory: `regions[:20].masks()`."""
        if self.spans is None:
            raise ValueError("these regions are boxes, without masks")
        assert not (self.segments is None or self.segmentation is None or self.leaf_order is None)
        rows, columns = (
            ((torch.arange(full, device=self.boxes.device) + 0.5) * (reduced / full)).long()
            for full, reduced in zip(self.size, self.segments.shape[1:])
        )
        segments = self.segments[self.segmentation.long()].long()
        leaves = self.leaf_order.gather(1, segments.flatten(1)).view_as(segments)
        hierarchy, first, end = self.spans.long().unbind(1)
        leaves = leaves[hierarchy]
        inside = (leaves >= first[:, None, None]) & (leaves < end[:, None, None])
        return inside[:, rows[:, None], columns]


@dataclass(frozen=True, eq=False)
class Detections(Table):
    """N detections in one image. Zero rows is a valid value."""

    boxes: Tensor
    """(N, 4)"""
    scores: Tensor
    """(N,) float32"""
    labels: Tensor
    """(N,) int64 positions in `classes`."""
    classes: tuple[str, ...]
    proposals: Tensor | None = None
    """(N, 4) the boxes that the head scored. Box regression and voting may have moved them."""
    exemplars: Tensor | None = None
    """(N,) int64, `arpool` only: the exemplar whose shape each detection inherits."""
    masks: Tensor | None = None
    """(N, S, S) bool, from `arpool` or a backbone: the object's mask, to stretch over the box."""
    keypoints: Tensor | None = None
    """(N, K, 3), likewise: x, y and visibility, which is 0 where there is none."""
    adjustments: Tensor | None = None
    """(N,) the part of each score that came from the boxes around it, and from its heat."""
    earlier: Tensor | None = None
    """(N, 5) if a score keeps some of the one before rescoring: the box that had that score, in
    fractions of `proposals`, and its weight."""
    voters: Tensor | None = None
    """(N, V) bool, `arpool` only: which of its class's exemplars gave a box its first score."""
    confidences: Tensor | None = None
    """(N,) the chance that each detection is correct. Every model gives it; a file may not."""
    tiles: Tensor | None = None
    """(N, 6) int64, in a tiled image: the box of each one's tile, then the tile's scaled size."""

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def names(self) -> list[str]:
        """The class name of each detection."""
        return [self.classes[label] for label in self.labels.tolist()]
