"""The trained detector: pool element responses, classify, regress and suppress."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from detect.linear import Linear
from detect.linear.boxes import BoxRegressor, move
from detect.midlevel.averaging import MeanPooler
from detect.midlevel.classifier import apply
from detect.midlevel.pictures import Pictures
from detect.midlevel.pooling import MaxPooler
from detect.records import concatenate
from detect.structures import Detections
from detect.training.scenes import Scene
from detect.training.suppression import Suppression
from detect.training.trained import Detector

Pooler = MaxPooler | MeanPooler

KEPT_PER_CLASS = 200
"""The best proposals of each class go on to box regression and suppression."""


@dataclass(frozen=True, eq=False)
class MidLevelDetector(Detector):
    title = "Mid-level Elements"

    classes: tuple[str, ...]
    pooler: Pooler
    element_labels: Tensor
    """(K,) the class that each element was mined from."""
    floors: Tensor
    """(D,) The linear models see only what a pooled response exceeds this by."""
    svms: Linear
    box_regressors: list[BoxRegressor]
    """One per class, or none."""
    rescore: bool
    suppression: Suppression
    pictures: Pictures

    def __call__(self, scene: Scene) -> tuple[Detections, None]:
        boxes, pool = scene.regions().boxes, self.pooler.over(scene.pyramid())
        found = self.classify(pool(boxes), boxes)
        if self.rescore and self.box_regressors:
            scores = apply(self.svms, pool(found.boxes), self.floors).gather(
                1, found.labels[:, None]
            )
            found = replace(found, scores=scores[:, 0], proposals=found.boxes)
        return self.suppression(found, scene.size), None

    @cached_property
    def _all_models(self) -> Linear:
        """The C SVMs, then each class's four outputs of box regression."""
        return concatenate([self.svms, *(own.linear for own in self.box_regressors)])

    def classify(self, pooled: Tensor, boxes: Tensor) -> Detections:
        """Each class's best of (R, 4) proposals, regressed, from their (R, D) pooled responses."""
        kept, classes = min(len(boxes), max(KEPT_PER_CLASS, len(boxes) // 10)), len(self.classes)
        outputs = apply(self._all_models, pooled, self.floors)
        scores, best = outputs[:, :classes].T.topk(kept)
        labels = torch.arange(classes, device=boxes.device)[:, None].expand_as(best).flatten()
        moved = proposals = boxes[best.flatten()]
        if self.box_regressors:
            deltas = outputs[:, classes:].unflatten(1, (classes, 4))
            moved = move(proposals, deltas[best.flatten(), labels])
        return Detections(moved, scores.flatten(), labels, self.classes, proposals)
