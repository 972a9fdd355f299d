"""Training photos cut into tiles, where whole photos would leave their objects too small."""

import math
from dataclasses import replace

import numpy as np
import torch
from pycocotools import mask as coco_mask
from torchvision.ops import clip_boxes_to_image

from detect.boxes import share_inside, sides
from detect.hashing import fingerprint, generator, sample
from detect.model.framing import SMALL_OBJECT_PX, Framing
from detect.model.seams import in_core
from detect.model.tiling import Tile, Tiling, large_side, object_sides
from detect.scenes import MOST_PIXELS, USUAL_PIXELS
from detect.structures import Dataset, Rle, Sample

WHOLE_SHARE = 0.8
"""An object is learned from a tile that shows at least this much of it."""
FEWEST_EMPTY = 4
"""A photo gives as many tiles without objects as with, and at least this many if it has them."""


def choose_framing(dataset: Dataset) -> tuple[Framing, Tiling]:
    """Whole photos are framed, unless tiles would show small objects over a third larger."""
    whole, close = Framing.choose(dataset), Framing.close_up(dataset)
    if close.small_object_px(dataset) <= 4 / 3 * whole.small_object_px(dataset) or (
        whole.small_object_px(dataset) >= 3 / 4 * SMALL_OBJECT_PX
    ):
        return whole, Tiling.choose(dataset, whole, in_tiles=False)
    side = 3 * large_side(object_sides(dataset, [close.zoom] * len(dataset)))
    pixels = min(USUAL_PIXELS * math.ceil(side**2 / USUAL_PIXELS), MOST_PIXELS)
    framing = Framing(close.zoom, pixels)
    return framing, Tiling.choose(dataset, framing, in_tiles=True)


def as_trained(dataset: Dataset, tiling: Tiling, seed: int) -> Dataset:
    """The images that a method learns from: the photos, or their tiles."""
    if not tiling.trained_in_tiles:
        return dataset
    return replace(dataset, samples=[t for image in dataset for t in _tiles(image, tiling, seed)])


def tiles_of(indices: list[int], photos: Dataset, trained: Dataset) -> list[int]:
    """The images that some of the photos gave: themselves or their tiles, and any views."""
    if trained is photos:
        return indices
    groups = {photos[index].group or photos[index].digest for index in indices}
    return [index for index, tile in enumerate(trained) if (tile.group or tile.digest) in groups]


def _tiles(image: Sample, tiling: Tiling, seed: int) -> list[Sample]:
    """Each object is a positive in one tile, and is difficult in any other that shows it."""
    grid = tiling.grid(image.size, tiling.usual_scale)
    windows = torch.tensor([tile.window for tile in grid]).float()
    shares = share_inside(image.boxes, windows)
    central = torch.stack([in_core(image.boxes, tile, slack=0) for tile in grid], 1)
    owners = (shares + 0.01 * central).argmax(1)
    # What is too large for the grid is learned from a tile of its own.
    for number in ((shares.amax(1) < WHOLE_SHARE) & ~image.difficult).nonzero()[:, 0].tolist():
        owners[number] = len(grid)
        grid.append(tiling.around(image.boxes[number].tolist(), image.size, tiling.usual_scale))

    used = set(owners[~image.difficult].tolist())
    order = sample(len(grid), len(grid), generator(seed, image.digest)).tolist()
    empty = [n for n in order if n not in used][: max(FEWEST_EMPTY, len(used))]
    return [_cut(image, grid[n], owners == n) for n in sorted([*used, *empty])]


def _cut(image: Sample, tile: Tile, owned: torch.Tensor) -> Sample:
    x1, y1, x2, y2 = tile.window
    boxes = clip_boxes_to_image(image.boxes - torch.tensor([x1, y1, x1, y1]), tile.extent)
    shown = (sides(boxes) > 0).all(1).nonzero()[:, 0]
    points = image.keypoints[shown] - torch.tensor([x1, y1, 0])
    inside = ((points[..., :2] >= 0) & (points[..., :2] <= torch.tensor([x2 - x1, y2 - y1]))).all(2)

    def cropped(mask: Rle | None) -> Rle | None:
        return mask and coco_mask.encode(np.asfortranarray(coco_mask.decode(mask)[y1:y2, x1:x2]))

    return replace(
        image,
        digest=fingerprint(image.digest, tile.window),
        size=tile.extent,
        window=tile.window,
        group=image.group or image.digest,
        boxes=boxes[shown],
        labels=image.labels[shown],
        difficult=(image.difficult | ~owned)[shown],
        crowd=image.crowd[shown],
        masks=tuple(cropped(image.masks[n]) if owned[n] else None for n in shown.tolist()),
        keypoints=points * (inside & (points[..., 2] > 0))[..., None],
    )
