"""The trained head: pool the elements' responses over each proposal, and classify."""

import torch
from PIL import Image
from torch import Tensor

from detect.boxes import iou
from detect.drawing.gallery import Gallery
from detect.linear import Linear
from detect.midlevel.explanation import explain
from detect.midlevel.pictures import Pictures
from detect.midlevel.pooling import Pooler
from detect.midlevel.scoring import apply
from detect.model.explanation import Explanation
from detect.model.head import Head, Scorer
from detect.scenes import Scene
from detect.structures import Detections

KEPT_PER_CLASS = 200
PROMISING_SCORE = -0.75


class MidLevelHead(Head, kind="midlevel"):
    title = "Mid-level Elements"
    exportable = True

    pooler: Pooler
    element_labels: Tensor
    """(K,) the class that each element was mined from."""
    cutoffs: Tensor | None
    """(F,) If given, the linear models see only what a pooled response exceeds this by."""
    svms: Linear
    pictures: Pictures

    def forward(self, scene: Scene) -> Scorer:
        return _Scorer(self, scene)

    def explain(self, scene: Scene, image: Image.Image, one: Detections) -> Explanation:
        svm, averages = self.svms[int(one.labels)], self.pictures.averages
        return explain(self.pooler, svm, self.cutoffs, averages, scene, image, one)

    def galleries(self) -> list[Gallery]:
        return self.pictures.galleries(self.classes, self.element_labels)


def best_proposals(scores: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """The class and the proposal of each candidate, from (C, R) scores.

    A class keeps its best proposals. In a crowd those can leave objects out, so it also keeps the
    promising ones that overlap none of them.
    """
    best, rows = scores.topk(min(len(boxes), max(KEPT_PER_CLASS, len(boxes) // 10)))
    classes = torch.arange(len(scores), device=rows.device)[:, None].expand_as(rows)
    is_crowded = best[:, -1:].sum(1, keepdim=True) > PROMISING_SCORE
    labels, others = ((scores > PROMISING_SCORE) & is_crowded).nonzero().unbind(1)
    apart = (iou(boxes[others][:, None], boxes[rows][labels])[:, 0] < 0.3).all(1)
    return torch.cat([classes.flatten(), labels[apart]]), torch.cat([rows.flatten(), others[apart]])


class _Scorer(Scorer):
    def __init__(self, head: MidLevelHead, scene: Scene) -> None:
        self.head, self.scene, self.pool = head, scene, head.pooler(scene.pyramid())
        boxes = scene.regions().boxes
        self.pooled = self.pool(boxes)
        scores = apply(head.svms, self.pooled, head.cutoffs).T
        labels, self.rows = best_proposals(scores, boxes)
        boxes = boxes[self.rows]
        self.found = Detections(boxes, scores[labels, self.rows], labels, head.classes, boxes)

    def candidates(self) -> Detections:
        return self.found

    def apply(self, model: Linear, found: Detections) -> Tensor:
        if found is self.found:  # The candidates are pooled already.
            rows, repeats = self.rows.unique(return_inverse=True)
            return apply(model, self.pooled[rows], self.head.cutoffs)[repeats]
        return apply(model, self.pool(found.boxes), self.head.cutoffs)

    def score(self, found: Detections) -> Tensor:
        return self.apply(self.head.svms, found).gather(1, found.labels[:, None])[:, 0]
