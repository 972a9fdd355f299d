"""The trained detector: match, pool, score, vote, regress, suppress and transfer."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from detect.arpool.layouts import EDGES
from detect.arpool.matching import best_matches, similarities
from detect.arpool.pooling import Poolers, pool
from detect.arpool.rows import score
from detect.arpool.transfer import Portraits
from detect.linear import Linear
from detect.linear.boxes import BoxRegressor
from detect.records import Record
from detect.structures import Detections
from detect.training.scenes import Scene
from detect.training.trained import Detector, suppress

REGRESSED_PER_CLASS = 150


@dataclass(frozen=True, eq=False)
class Exemplars(Record):
    """The E exemplars of all classes, in class order."""

    labels: Tensor
    """(E,)"""
    appearance: Tensor
    """(E, C) the feature of the whole box, for matching."""
    areas: Tensor
    """(E,) pixels in the mask, for matching."""
    layouts: Tensor
    """(E, P, 18, 18) the masks to pool under. Unused parts are empty."""
    portraits: Portraits

    def __len__(self) -> int:
        return len(self.labels)

    def similarities(self, scene: Scene, poolers: Poolers) -> Tensor:
        """(E, R) equation 1 for each proposal."""
        return similarities(poolers.matching, scene.regions(), self.appearance, self.areas)


def combine(scores: Tensor, chosen: Tensor, vote: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Merge the (E, N) scores that a class's exemplars gave to their (E, N) chosen regions.

    Returns:
        The distinct regions, each one's score, and the exemplar that scored it highest. The
        score is that exemplar's, or with `vote` the mean of all that chose the region.
    """
    regions, which = chosen.unique(return_inverse=True)
    table = scores.new_full((len(scores), len(regions)), torch.nan).scatter_(1, which, scores)
    best, exemplars = table.nan_to_num(-torch.inf).max(0)
    return regions, table.nanmean(0) if vote else best, exemplars


@dataclass(frozen=True, eq=False)
class RegionPoolingDetector(Detector):
    classes: tuple[str, ...]
    exemplars: Exemplars
    svrs: Linear
    """One row per exemplar. It predicts a box's IoU with an object."""
    box_regressors: list[BoxRegressor]
    """One per class, or none."""
    candidates: int
    """The paper's N."""
    vote: bool
    nms_iou: float

    def __call__(self, scene: Scene) -> tuple[Detections, Detections]:
        poolers, boxes = Poolers(scene), scene.regions().boxes
        if not len(boxes):
            none = self.exemplars.labels[:0]
            nothing = Detections(boxes, boxes[:, 0], none, self.classes, boxes, none)
            return self.exemplars.portraits.transfer(nothing), nothing
        chosen = best_matches(self.exemplars.similarities(scene, poolers), self.candidates)
        per_class = [self._score(k, poolers, boxes, chosen) for k in range(len(self.classes))]
        regions, scores, exemplars = map(torch.cat, zip(*per_class))
        labels = self.exemplars.labels[exemplars]
        candidates = Detections(boxes[regions], scores, labels, self.classes)
        found = replace(candidates, proposals=candidates.boxes, exemplars=exemplars)
        if self.box_regressors:
            found = self._regress(found, poolers)
        found = suppress(found, scene.size, self.nms_iou)
        return self.exemplars.portraits.transfer(found), candidates

    def _score(
        self, label: int, poolers: Poolers, boxes: Tensor, chosen: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        own = (self.exemplars.labels == label).nonzero()[:, 0]
        rows = poolers.parts(boxes[chosen[own]], self.exemplars.layouts[own])
        scores = score(rows, Linear(self.svrs.weight[own], self.svrs.bias[own]))
        regions, scores, exemplars = combine(scores, chosen[own], self.vote)
        return regions, scores, own[exemplars]

    def _regress(self, found: Detections, poolers: Poolers) -> Detections:
        order = found.scores.argsort(descending=True, stable=True)
        best = [
            order[found.labels[order] == k][:REGRESSED_PER_CLASS] for k in range(len(self.classes))
        ]
        moved = [
            regress(pool(poolers.map, found.boxes[rows], EDGES), found.boxes[rows])
            for regress, rows in zip(self.box_regressors, best)
        ]
        return replace(found[torch.cat(best)], boxes=torch.cat(moved))
