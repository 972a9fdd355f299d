"""Adaptive region pooling: features under each part of a layout that is stretched over a box.

This is the only place where the kind of feature shows. Sparse codes take a maximum, dense maps
an average, and fc7 a part's box. A pooler takes the (E, N, 4) boxes and (E, P, 18, 18) layouts of
E exemplars. It gives each exemplar N rows that join the P parts and have unit length.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from detect.arpool.rows import Rows
from detect.arpool.sparse import max_pool
from detect.boxes import around, centres, enlarge, place, sides
from detect.features import Fc7, FeatureMap, Sift
from detect.features.averages import MapPooler, join
from detect.features.layouts import REACH, bounds
from detect.training.scenes import Scene

Pooler = Callable[[Tensor, Tensor], Rows]


class CodePooler:
    """Each word's highest weight among the descriptors that are centred under a part."""

    def __init__(self, codes: FeatureMap, words: int) -> None:
        self.codes, self.words = codes, words

    def __call__(self, boxes: Tensor, layouts: Tensor) -> Rows:
        frames = self.codes.to_cells(enlarge(boxes, REACH))
        return [max_pool(self.codes, self.words, *pair) for pair in zip(frames, layouts)]


def snap(boxes: Tensor) -> Tensor:
    """Round sides to half octaves from 45 px, and centres to a third of the side."""
    size = 2 ** ((2 * sides(boxes).clamp(min=45).log2()).round() / 2)
    return around((centres(boxes) / size * 3).round() * size / 3, size)


class Fc7Pooler:
    """The fc7 of each part's box. It runs once for each distinct box of the image."""

    def __init__(self, scene: Scene, fc7: Fc7) -> None:
        self.scene, self.fc7 = scene, fc7
        self.known: dict[tuple[float, ...], Tensor] = {}

    def _describe(self, boxes: Tensor) -> Tensor:
        if self.fc7.warp:
            return torch.cat([self.fc7.warped(self.scene.image(), few) for few in boxes.split(8)])
        conv5 = self.scene.pyramid()[0]
        return torch.cat([self.fc7.pooled(conv5, some) for some in boxes.split(1024)])

    def __call__(self, boxes: Tensor, layouts: Tensor) -> Rows:
        part_boxes = place(bounds(layouts)[:, None], boxes[:, :, None])  # (E, N, P, 4)
        present = (sides(part_boxes) > 0).all(3)
        wanted = part_boxes[present] if self.fc7.warp else snap(part_boxes[present])
        distinct, which = wanted.unique(dim=0, return_inverse=True)
        keys = [tuple(box) for box in distinct.tolist()]
        if new := [key for key in keys if key not in self.known]:
            self.known.update(zip(new, self._describe(boxes.new_tensor(new))))
        table = torch.stack([boxes.new_zeros(4096), *(self.known[key] for key in keys)])
        return join(
            table[torch.zeros_like(present, dtype=torch.int64).masked_scatter(present, which + 1)]
        )


def map_pooler(scene: Scene, extractor: int = 0) -> Pooler:
    """Pools a map itself. That is cheap enough for matching and for box regression."""
    features, level = scene.extractors[extractor], scene.pyramid(extractor)[0]
    return (
        CodePooler(level, int(features.words)) if isinstance(features, Sift) else MapPooler(level)
    )


class Poolers:
    """One scene's poolers."""

    def __init__(self, scene: Scene) -> None:
        features = scene.extractors[0]
        self.map = map_pooler(scene)
        self.parts = Fc7Pooler(scene, features) if isinstance(features, Fc7) else self.map
        self.matching = map_pooler(scene, -1) if len(scene.extractors) > 1 else self.map


def pool(pooler: Pooler, boxes: Tensor, layout: Tensor) -> Tensor:
    """(N, D) rows of (N, 4) boxes under one layout."""
    return pooler(boxes[None], layout[None].to(boxes.device))[0]
