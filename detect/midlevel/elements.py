"""A class's elements from its training objects, and the pictures that a model keeps of them."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torchvision.ops import roi_align

from detect.boxes import around, centres, sides
from detect.hashing import generator
from detect.midlevel.embedding import Embedding, support
from detect.midlevel.mining import fire, mine
from detect.midlevel.patches import Bags, MiningFrame, negative_bags, positive_bags, sample_windows
from detect.midlevel.pictures import Pictures
from detect.midlevel.pooling import Pooler
from detect.records import Table, concatenate
from detect.threads import on_threads
from detect.training.examples import TrainingSet
from detect.training.stages import Stage

MOST_LOCALISERS = 50
AVERAGE_PX, FIRING_PX = 32, 64
AVERAGED_FIRINGS, SHOWN_FIRINGS = 10, 3


@dataclass(frozen=True, eq=False)
class Elements(Table):
    """K mined elements and their M best firings on training objects."""

    weights: Tensor
    """(K, D)"""
    labels: Tensor
    """(K,) the class that each was mined from."""
    images: Tensor
    """(K, M)"""
    boxes: Tensor
    """(K, M, 4), as in `Bags`."""


def whiten(data: TrainingSet, size_cells: int, dimensions: int) -> Embedding:
    return Embedding.fit(sample_windows(data, size_cells, 40_000), size_cells, dimensions)


def to_rank(elements: int | None, localisers: int | None, usual: int) -> tuple[int, int]:
    """Mining ranks at least the usual numbers, so that asking for fewer does not repeat it."""
    return max(usual, elements or 0), max(MOST_LOCALISERS, localisers or 0)


def mine_class(
    label: int,
    data: TrainingSet,
    embedding: Embedding,
    miner: str,
    frame: MiningFrame,
    counts: tuple[int, int],
) -> tuple[Elements, Elements]:
    """A class's ranked elements, and its ranked localisation elements."""
    random, size = generator(data.seed, "mining", label), 320 if embedding.size_cells > 2 else 128
    parts, wholes = positive_bags(data, label, embedding, frame, size, random)
    negatives = negative_bags(data, label, embedding, size, random)

    def from_bags(bags: Bags, count: int) -> Elements:
        seeds = count * min(max(len(bags) // 32, 2), 8)
        weights = mine(bags.vectors, bags.images, negatives, miner, seeds, count, random)
        top = fire(weights, bags.vectors, AVERAGED_FIRINGS).top
        top = top[:, torch.arange(AVERAGED_FIRINGS) % top.shape[1]]
        images, boxes = bags.images[top // bags.boxes.shape[1]], bags.boxes.flatten(0, 1)[top]
        return Elements(weights, images.new_full((len(weights),), label), images, boxes)

    return from_bags(parts, counts[0]), from_bags(wholes, counts[1])


def top_elements(
    data: TrainingSet,
    mined: Stage[tuple[Elements, Elements]],
    elements: int | None,
    localisers: int | None,
) -> Elements:
    """The best of each class. A count of None follows the class's number of objects."""
    kept = []
    for (parts, wholes), objects in zip(mined, map(len, data.objects)):
        kept.append(parts[: elements or 20 + 4 * objects])
        kept.append(wholes[: min(MOST_LOCALISERS, objects) if localisers is None else localisers])
    return concatenate(kept)


def fit_pooler(data: TrainingSet, pooler: Pooler) -> Pooler:
    embedding = pooler.embedding
    return pooler.fit(
        lambda: embedding.of_windows(sample_windows(data, embedding.size_cells, 16_000, 0.5))
    )


def crops(data: TrainingSet, elements: Elements, size_cells: int, size_px: int) -> Tensor:
    """(K, M, 3, size_px, size_px) uint8 pixels of each firing."""
    images, order = elements.images.cpu().flatten().sort(stable=True)
    boxes = elements.boxes.cpu().flatten(0, 1)[order]
    frames = support(around(centres(boxes), sides(boxes).abs()), size_cells)
    distinct, counts = images.unique_consecutive(return_counts=True)

    def cut(task: tuple[int, Tensor]) -> Tensor:
        centred = data.scenes[task[0]].pixels()[None] - 128.0  # Beyond it is grey.
        return (
            roi_align(centred, [task[1]], size_px, sampling_ratio=2, aligned=True).add_(128).byte()
        )

    tasks = list(zip(distinct.tolist(), frames.split(counts.tolist())))
    pixels, flipped = torch.cat(list(on_threads(cut, tasks))), boxes[:, 0] > boxes[:, 2]
    pixels[flipped] = pixels[flipped].flip(3)
    return pixels[order.argsort()].unflatten(0, elements.images.shape)


def take_pictures(
    data: TrainingSet, elements: Elements, weights: Tensor, size_cells: int
) -> Pictures:
    """`weights` is (C, K): how much each element counts in each class's SVM."""
    averages = crops(data, elements, size_cells, AVERAGE_PX).sum(1, dtype=torch.int16)
    order = weights.argsort(descending=True, stable=True)
    shown = order[:, [0, min(1, order.shape[1] - 1), -1]]
    own = elements[shown.flatten()]
    own = replace(own, images=own.images[:, :SHOWN_FIRINGS], boxes=own.boxes[:, :SHOWN_FIRINGS])
    firings = crops(data, own, size_cells, FIRING_PX).unflatten(0, shown.shape)
    return Pictures((averages // AVERAGED_FIRINGS).byte(), shown, firings)
