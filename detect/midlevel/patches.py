"""The patches that elements are mined from, in bags of equal size: one per object or image."""

from dataclasses import dataclass
from itertools import groupby

import torch
from torch import Tensor
from torchvision.ops import box_iou

from detect.boxes import centres, enlarge, mirror, share_inside, sides
from detect.features import FeatureMap
from detect.midlevel.embedding import Embedding, gather_windows, window_boxes
from detect.midlevel.pooling import usable_levels
from detect.records import Record, concatenate
from detect.training.examples import TrainingSet
from detect.training.keys import generator, sample

DILATION = 1.25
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
        pyramid = data.scene(index).pyramid()
        boxes, _ = window_boxes(pyramid, size_cells)
        near = (
            (share_inside(boxes, enlarge(data.boxes(index), DILATION)) > 0).any(1).nonzero()[:, 0]
        )
        anywhere = sample(len(boxes), each, random).to(data.device)
        picks = torch.cat([anywhere, near[sample(len(near), near_each, random)]])
        windows.append(gather_windows(pyramid, size_cells, picks))
    return torch.cat(windows)


def _spread(choices: Tensor, count: int, random: torch.Generator) -> Tensor:
    """Exactly `count` of the choices, repeating them if there are too few."""
    return choices[sample(len(choices), count, random)].repeat(count // len(choices) + 1)[:count]


def _bag(
    pyramid: list[FeatureMap], embedding: Embedding, boxes: Tensor, picks: Tensor, image: int
) -> Bags:
    vectors = embedding.of_windows(gather_windows(pyramid, embedding.size_cells, picks))
    return Bags(vectors[None], boxes[picks][None], picks.new_tensor([image]))


def _on_object(windows: Tensor, usable: Tensor, box: Tensor) -> Tensor:
    """The windows inside the dilated box, or for a small object the ones most nearly so."""
    share = share_inside(windows, enlarge(box, DILATION)[None])[:, 0] * usable
    return (share >= 0.85 * share.max()).nonzero()[:, 0]


def _localising(windows: Tensor, box: Tensor, size_cells: int) -> Tensor:
    """The windows that best overlap the box, or where windows are single cells, its outline.

    A square window cannot reach the paper's IoU of 0.8 with a long box, so 0.8 is taken relative
    to the best window.
    """
    if size_cells < 4:
        beyond = ((centres(windows) - centres(box)).abs() - sides(box) / 2).amax(1).abs()
        return (beyond <= beyond.min() + sides(windows[0]).mean()).nonzero()[:, 0]
    ious = box_iou(enlarge(windows, 1 + 2 / size_cells), box[None])[:, 0]
    best = ious.topk(min(LOCALISING_PATCHES, len(ious)))
    return best.indices[best.values >= 0.8 * best.values[0]]


def positive_bags(
    data: TrainingSet,
    label: int,
    embedding: Embedding,
    reach: float,
    size: int,
    random: torch.Generator,
) -> tuple[Bags, Bags]:
    """A bag for each object and for its mirror image: of any patches, and of localising ones."""
    objects = [pair for pair in data.objects[label] if pair[0] not in data.held_out]
    objects = [
        objects[i] for i in sample(len(objects), MOST_OBJECTS, random).sort().values.tolist()
    ]
    parts, wholes = [], []
    for image, pairs in groupby(objects, lambda pair: pair[0]):
        scene = data.scene(image)
        pyramid, flipped, width = scene.pyramid(), scene.mirrored().pyramid(), scene.size[1]
        windows, levels = window_boxes(pyramid, embedding.size_cells)
        unflipped = mirror(windows, width)[:, [2, 1, 0, 3]]
        for _, number in pairs:
            box = data.boxes(image)[number]
            usable = usable_levels(pyramid, enlarge(box, reach)[None])[0, levels]
            for maps, own, places in (
                (pyramid, box, windows),
                (flipped, mirror(box, width), unflipped),
            ):
                picks = _spread(_on_object(windows, usable, own), size, random)
                parts.append(_bag(maps, embedding, places, picks, image))
                picks = _localising(windows, own, embedding.size_cells)
                picks = _spread(picks, LOCALISING_PATCHES, random)
                wholes.append(_bag(maps, embedding, places, picks, image))
    return concatenate(parts), concatenate(wholes)


def negative_bags(
    data: TrainingSet, label: int, embedding: Embedding, size: int, random: torch.Generator
) -> Tensor:
    """(B, P, D) patches from images without the class or, if those are few, from off its boxes."""
    images = [index for index in data.background_images(label) if index not in data.held_out]
    images, bags = images[:NEGATIVE_BAGS], []
    repeats = min(4, NEGATIVE_BAGS // max(1, len(images)))
    for image in images:
        pyramid, truth = data.scene(image).pyramid(), data.truth(image, label)
        windows, levels = window_boxes(pyramid, embedding.size_cells)
        objects = torch.cat([truth.boxes, truth.difficult])
        on_object = (share_inside(windows, objects) > 0.3).any(1) | (
            box_iou(windows, objects) > 0.2
        ).any(1)
        free = (~on_object).nonzero()[:, 0]
        if len(free):
            # Objects mostly show on coarse levels, which have few windows: favour those.
            odds = levels.bincount()[levels[free]].float().rsqrt().cpu()
            picks = free[
                odds.multinomial(size * repeats, len(free) < size * repeats, generator=random)
            ]
            vectors = _bag(pyramid, embedding, windows, picks, image).vectors
            bags.append(vectors.view(repeats, size, -1))
    # Objects can fill every image. Zero vectors then stand for the average window.
    return torch.cat([*bags, embedding.offsets.new_zeros(2, size, len(embedding.offsets))])
