"""The patches that elements are mined from, in bags of equal size: one per object or image."""

from dataclasses import dataclass, replace
from itertools import groupby

import torch
from torch import Tensor

from detect.boxes import centres, enlarge, iou, share_inside, sides
from detect.devices import send
from detect.features import FeatureMap
from detect.hashing import generator, sample
from detect.midlevel.embedding import Embedding, gather_windows, window_boxes, window_grids
from detect.midlevel.pooling import ACROSS_CELLS, cells_across, usable_levels
from detect.records import Record, concatenate
from detect.training.examples import TrainingSet

MOST_OBJECTS, NEGATIVE_BAGS = 400, 300
LOCALISING_PATCHES = 16


@dataclass(frozen=True, eq=False)
class Bags(Record):
    vectors: Tensor
    """(B, P, D) embedded windows."""
    boxes: Tensor
    """(B, P, 4) where they are in the framed image. x1 > x2 means that they are mirrored."""
    images: Tensor
    """(B,)"""

    def __len__(self) -> int:
        return len(self.images)


def sample_windows(data: TrainingSet, size_cells: int, count: int, on_objects: float = 0) -> Tensor:
    """About `count` random windows, as from `gather_windows`, with a share drawn around objects."""
    random, windows = generator(data.seed, "windows"), []
    images = sample(len(data), 300, random).tolist()
    each, near_each = (round(share * count / len(images)) for share in (1 - on_objects, on_objects))
    for index in images:
        pyramid = data.scenes[index].pyramid()
        boxes, _ = window_boxes(pyramid, size_cells)
        objects = enlarge(data.truth(index).boxes, 1.25)
        near = (share_inside(boxes, objects) > 0).any(1).nonzero()[:, 0]
        anywhere, chosen = sample(len(boxes), each, random), sample(len(near), near_each, random)
        picks = torch.cat([send(anywhere, data.device), near[send(chosen, data.device)]])
        windows.append(gather_windows(pyramid, size_cells, picks))
    return torch.cat(windows)


def _spread(odds: Tensor, count: int, random: torch.Generator) -> Tensor:
    """(B, count) picks by (B, n) odds, evenly spaced, so that none repeats more than it must."""
    ends = odds.cumsum(1, dtype=torch.float64)
    points = (torch.arange(count) + torch.rand(len(odds), 1, generator=random)).double() / count
    picks = torch.searchsorted(ends, send(points, odds.device) * ends[:, -1:])
    return picks.clamp(max=odds.shape[1] - 1)


@dataclass(frozen=True)
class MiningFrame:
    """Where an object's patches lie: in its dilated box, on the levels that will pool it."""

    dilation: float
    overhang: float
    """The share of a patch that may lie outside."""
    reach: float
    all_levels: bool

    def odds(
        self, pyramid: list[FeatureMap], windows: Tensor, levels: Tensor, boxes: Tensor
    ) -> Tensor:
        """(m, n) of drawing each window. A box too small for any takes those most nearly inside."""
        frames = enlarge(boxes, self.reach)
        usable = usable_levels(pyramid, frames, self.all_levels)[:, levels]
        share = share_inside(windows, enlarge(boxes, self.dilation)).T * usable
        inside = share >= (1 - self.overhang) * share.amax(1, keepdim=True) - 1e-5
        # The many windows of a large object's finest levels would crowd out all others.
        thinning = (ACROSS_CELLS[1] / cells_across(pyramid, frames)).clamp(max=1).square()
        return inside * thinning[:, levels]


def _localising(windows: Tensor, boxes: Tensor, size_cells: int) -> Tensor:
    """(m, n) the windows that best overlap each box, or where they are single cells, its outline.

    A square window cannot reach the paper's IoU of 0.8 with a long box, so 0.8 is taken relative
    to the best window.
    """
    if size_cells < 4:
        boxes = boxes[:, None]
        beyond = ((centres(windows) - centres(boxes)).abs() - sides(boxes) / 2).amax(2).abs()
        return beyond <= beyond.amin(1, keepdim=True) + sides(windows[0]).mean()
    ious = iou(boxes, enlarge(windows, 1 + 2 / size_cells))
    best = ious.topk(min(LOCALISING_PATCHES, len(windows))).values
    return ious >= best[:, -1:].maximum(0.8 * best[:, :1])


def _with_mirrors(
    data: TrainingSet, image: int, embedding: Embedding, boxes: Tensor, picks: Tensor
) -> Bags:
    """The bags of (m, 2, P) windows, with the second of each pair mirrored."""
    pyramid, size = data.scenes[image].pyramid(), embedding.size_cells
    cells = gather_windows(pyramid, size, picks.flatten()).view(*picks.shape, size, size, -1)
    # Windows that lie one below another form a map, which the extractor can mirror.
    column = replace(pyramid[0], values=cells[:, 1].flatten(0, 2))
    cells[:, 1] = data.extractors[0].mirror(column).values.view_as(cells[:, 1])
    boxes[:, 1, :, ::2] = boxes[:, 1, :, ::2].flip(2)
    vectors = embedding.of_windows(cells.view(picks.numel(), -1)).view(
        -1, picks.shape[2], len(embedding.offsets)
    )
    return Bags(vectors, boxes.flatten(0, 1), picks.new_full((len(vectors),), image))


def positive_bags(
    data: TrainingSet,
    label: int,
    embedding: Embedding,
    frame: MiningFrame,
    size: int,
    random: torch.Generator,
) -> tuple[Bags, Bags]:
    """A bag for each object and for its mirror image: of any patches, and of localising ones."""
    objects = [pair for pair in data.objects[label] if pair[0] not in data.held_out]
    objects = [
        objects[i] for i in sample(len(objects), MOST_OBJECTS, random).sort().values.tolist()
    ]
    found, cells = [], embedding.size_cells
    for image, pairs in groupby(objects, lambda pair: pair[0]):
        pyramid, boxes = data.scenes[image].pyramid(), data.boxes(image, [n for _, n in pairs])
        windows, levels = window_boxes(pyramid, cells)
        on = _spread(frame.odds(pyramid, windows, levels, boxes), 2 * size, random)
        around = _spread(_localising(windows, boxes, cells), 2 * LOCALISING_PATCHES, random)
        picks = torch.cat([on, around], 1).unflatten(1, (-1, 2)).mT
        found.append(_with_mirrors(data, image, embedding, windows[picks], picks))
    bags = concatenate(found)
    parts, wholes = (
        Bags(bags.vectors[:, own].contiguous(), bags.boxes[:, own], bags.images)
        for own in (slice(size), slice(size, None))
    )
    return parts, wholes


def negative_bags(
    data: TrainingSet, label: int, embedding: Embedding, size: int, random: torch.Generator
) -> Tensor:
    """(B, P, D) patches from images without the class or, if those are few, from off its boxes."""
    images = [index for index in data.background_images(label) if index not in data.held_out]
    images, bags = images[:NEGATIVE_BAGS], []
    repeats = min(4, NEGATIVE_BAGS // max(1, len(images)))
    for image in images:
        pyramid, truth = data.scenes[image].pyramid(), data.truth(image)
        windows, levels = window_boxes(pyramid, embedding.size_cells)
        if not len(windows):
            continue
        on = (share_inside(windows, truth.boxes) > 0.3) | (iou(windows, truth.boxes) > 0.2)
        free = ~(on & (truth.positives[:, label] | truth.difficult[:, label])).any(1)
        # Objects mostly show on coarse levels, which have few windows: favour those.
        odds = window_grids(pyramid, embedding.size_cells)[0].prod(1).rsqrt()[levels] * free
        picks = _spread(odds[None], size * repeats, random).view(size, repeats).T.flatten()
        vectors = embedding.of_picks(pyramid, picks)
        bags.append(vectors.view(repeats, size, -1) * free.any())
    # Objects can fill every image. Zero vectors then stand for the average window.
    return torch.cat([*bags, embedding.offsets.new_zeros(2, size, len(embedding.offsets))])
