"""The labelled objects that a model remembers, to trace a detection back to its labels."""

import io
import math

import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from torchvision.ops import roi_align

from detect.features import FeatureMap
from detect.model.explanation import Neighbour
from detect.parts import Part
from detect.scenes import Scene
from detect.structures import Detections

NEIGHBOURS, SHOWN_PX = 4, 192
LENGTH = 1536
"""About the length of a descriptor."""


def describe_boxes(level: FeatureMap, boxes: Tensor) -> Tensor:
    """(n, D) unit descriptors: a dense map's averages on a grid, or a histogram of sparse codes."""
    cells = level.to_cells(boxes)
    if level.words is None:
        grid = max(1, round(math.sqrt(LENGTH / level.values.shape[2])))
        dense = level.values.permute(2, 0, 1)[None].float()
        return F.normalize(roi_align(dense, [cells], grid, aligned=True).flatten(1))
    counts = boxes.new_zeros(len(boxes), LENGTH)
    for own, (x1, y1, x2, y2) in zip(counts, cells.clamp(min=0).long().tolist()):
        inside = slice(y1, y2 + 1), slice(x1, x2 + 1)
        bins = level.words[inside].flatten().long() % LENGTH  # Some words share a bin.
        own.index_add_(0, bins, level.values[inside].flatten().float().abs())
    return F.normalize(counts.sqrt())


class LabelledObjects(Part, kind="labelled_objects"):
    """n training objects."""

    files: list[str]
    labels: Tensor
    boxes: Tensor
    """(n, 4) in their original images."""
    descriptors: Tensor
    """(n, D) float16"""
    jpegs: Tensor
    """The bytes of a small picture of each, end to end."""
    offsets: Tensor
    """(n + 1,) where each picture starts."""

    def nearest(self, scene: Scene, one: Detections) -> tuple[Neighbour, ...]:
        """The objects of a detection's class that are most like it.

        The class's mean is taken off, so that what is unusual about the detection decides. A false
        alarm then finds the wrong labels that taught it.
        """
        own = (self.labels == int(one.labels)).nonzero()[:, 0]
        known = self.descriptors[own].float()
        query = describe_boxes(scene.pyramid()[0], (one.boxes * scene.scale).to(scene.device))
        similarities = F.cosine_similarity(known - known.mean(0), query - known.mean(0))
        best, order = similarities.topk(min(NEIGHBOURS, len(own)))
        return tuple(map(self._neighbour, own[order].tolist(), best.tolist()))

    def _neighbour(self, number: int, similarity: float) -> Neighbour:
        start, end = self.offsets[number : number + 2].tolist()
        file = io.BytesIO(self.jpegs[start:end].cpu().numpy().tobytes())
        picture = Image.open(file, formats=["JPEG"]).resize((SHOWN_PX, SHOWN_PX))
        return Neighbour(self.files[number], self.boxes[number].cpu(), similarity, picture)
