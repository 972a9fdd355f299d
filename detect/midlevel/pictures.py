"""What elements look like. A model keeps these, so that it can explain itself anywhere."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torchvision.ops import roi_align

from detect.boxes import around, centres, sides
from detect.records import Record, Table
from detect.training.examples import TrainingSet
from detect.training.threads import on_threads

AVERAGE_PX, FIRING_PX = 32, 64
AVERAGED_FIRINGS, SHOWN_FIRINGS = 10, 3


@dataclass(frozen=True, eq=False)
class Elements(Table):
    """K mined elements and their M best firings on training objects."""

    weights: Tensor
    """(K, D)"""
    images: Tensor
    """(K, M)"""
    boxes: Tensor
    """(K, M, 4), as in `Bags`."""


@dataclass(frozen=True, eq=False)
class Pictures(Record):
    averages: Tensor
    """(K, 3, 32, 32) uint8, the mean of each element's top ten firings."""
    telling: Tensor
    """(C, 3) each class's two most positive elements and its most negative one."""
    firings: Tensor
    """(C, 3, M, 3, 64, 64) uint8, the top firings of those elements."""


def support(windows: Tensor, size_cells: int) -> Tensor:
    """The pixels that shape a window's features: a cell more on each side, and at least five."""
    return around(centres(windows), sides(windows) * max(size_cells + 2, 5) / size_cells)


def crops(data: TrainingSet, elements: Elements, size_cells: int, size_px: int) -> Tensor:
    """(K, M, 3, size_px, size_px) uint8 pixels of each firing."""
    images, order = elements.images.cpu().flatten().sort(stable=True)
    boxes = elements.boxes.cpu().flatten(0, 1)[order]
    frames = support(around(centres(boxes), sides(boxes).abs()), size_cells)
    distinct, counts = images.unique_consecutive(return_counts=True)

    def cut(task: tuple[int, Tensor]) -> Tensor:
        centred = data.framing.load(data.dataset[task[0]])[None] - 128.0  # Beyond it is grey.
        return (
            roi_align(centred, [task[1]], size_px, sampling_ratio=2, aligned=True).add_(128).byte()
        )

    tasks = list(zip(distinct.tolist(), frames.split(counts.tolist())))
    pixels, flipped = torch.cat(list(on_threads(cut, tasks))), boxes[:, 0] > boxes[:, 2]
    pixels[flipped] = pixels[flipped].flip(3)
    return pixels[order.argsort()].unflatten(0, elements.images.shape)


def telling_elements(weights: Tensor) -> Tensor:
    """(C, 3) from the (C, K) weights of elements in the SVMs, as in Figure 3."""
    order = weights.argsort(descending=True, stable=True)
    return order[:, [0, min(1, order.shape[1] - 1), -1]]


def take_pictures(
    data: TrainingSet, elements: Elements, telling: Tensor, size_cells: int
) -> Pictures:
    averages = crops(data, elements, size_cells, AVERAGE_PX).sum(1, dtype=torch.int16)
    shown = elements[telling.flatten()]
    shown = Elements(shown.weights, shown.images[:, :SHOWN_FIRINGS], shown.boxes[:, :SHOWN_FIRINGS])
    firings = crops(data, shown, size_cells, FIRING_PX).unflatten(0, telling.shape)
    return Pictures((averages // AVERAGED_FIRINGS).byte(), telling, firings)
