"""Transferred masks: stretched over their boxes, and compared with the labelled ones."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from pycocotools import mask as rle
from torch import Tensor

from detect.evaluation.matching import Matches, percent
from detect.structures import Dataset, Detections, Rle

_FILLED = torch.ones(1, 1, dtype=torch.bool)


def stretch_mask(mask: Tensor, box: Sequence[float], size: tuple[int, int]) -> np.ndarray:
    """Stretch an (S, S) mask bilinearly over a box, as an (H, W) bool mask of the image."""
    rows, columns, inside = _stretched_over_box(mask, box, size)
    stretched = np.zeros(size, bool)
    stretched[rows, columns] = inside
    return stretched


def encode_mask(mask: Tensor, box: Sequence[float], size: tuple[int, int]) -> Rle:
    """The stretched mask in COCO's run-length form, ready for JSON. Only its box is visited."""
    rows, columns, inside = _stretched_over_box(mask, box, size)
    x, y = np.diff(inside.T, prepend=False, append=False).nonzero()
    # Runs go down the columns. One that ends where the next starts is not an end.
    changes, times = np.unique((x + columns.start) * size[0] + y + rows.start, return_counts=True)
    changes = changes[(times == 1) & (changes < math.prod(size))]
    runs = np.diff(changes, prepend=0, append=math.prod(size)).tolist()
    encoded = rle.frPyObjects({"size": list(size), "counts": runs}, *size)
    return {"size": list(size), "counts": encoded["counts"].decode("ascii")}


def mask_metrics(
    dataset: Dataset, detections: Sequence[Detections], matches: Matches
) -> dict[str, Any]:
    """Mean mask IoU over the detected objects that have a mask, beside that of the filled box."""
    objects, ious = matches.objects, []
    for index in np.flatnonzero(objects.counted & (matches.covered_by >= 0)):
        sample, found = dataset[objects.images[index]], detections[objects.images[index]]
        truth = sample.masks[objects.rows[index]]
        if truth is not None and found.masks is not None:
            row = matches.detections.rows[matches.covered_by[index]]
            box = found.boxes[row].tolist()
            masks = [encode_mask(mask, box, sample.size) for mask in (found.masks[row], _FILLED)]
            ious.append(rle.iou(masks, [truth], [False])[:, 0])
    if not ious:
        return {}
    transferred, filled = np.transpose(ious)
    return {
        "mask_iou": percent(transferred),
        "mask_iou_baseline": percent(filled),
        "mask_objects": len(ious),
    }


def _stretched_over_box(
    mask: Tensor, box: Sequence[float], size: tuple[int, int]
) -> tuple[slice, slice, np.ndarray]:
    """The rows and columns of the image that a box holds, and the mask on them."""
    x1, y1, x2, y2 = box
    rows, row_weights = _samples(y1, y2, size[0], mask.shape[0])
    columns, column_weights = _samples(x1, x2, size[1], mask.shape[1])
    return rows, columns, row_weights @ mask.cpu().numpy() @ column_weights.T >= 0.5


def _samples(low: float, high: float, pixels: int, cells: int) -> tuple[slice, np.ndarray]:
    """The P pixels whose centres lie in [low, high), and their (P, cells) linear weights."""
    first, end = (min(max(math.ceil(edge - 0.5), 0), pixels) for edge in (low, high))
    positions = (np.arange(first, end) + 0.5 - low) / (high - low) * cells - 0.5
    distances = np.abs(positions.clip(0, cells - 1)[:, None] - np.arange(cells))
    return slice(first, end), (1 - distances).clip(0).astype(np.float32)
