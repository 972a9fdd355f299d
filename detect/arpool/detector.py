"""The trained detector: match, pool, score, vote, regress, suppress and transfer."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from detect.arpool.exemplars import Exemplars
from detect.arpool.matching import best_matches, size_ratio
from detect.arpool.pooling import Poolers, pool
from detect.arpool.rows import score
from detect.boxes import sides
from detect.features.layouts import FINE
from detect.linear import Linear
from detect.linear.boxes import BoxRegressor
from detect.records import concatenate
from detect.structures import Detections
from detect.training.scenes import Scene
from detect.training.suppression import Suppression
from detect.training.trained import Detector

PROMISING_SCORE = 0.35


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
    title = "Adaptive Region Pooling"

    classes: tuple[str, ...]
    exemplars: Exemplars
    svrs: Linear
    """One row per exemplar. It predicts a box's IoU with an object."""
    box_regressors: list[BoxRegressor]
    """One per class, or none."""
    candidates: int
    """The paper's N."""
    vote: bool
    rescore: bool
    finalists: int
    """The fewest boxes of a class that are rescored. Three times as many are regressed."""
    transfer: str
    suppression: Suppression

    def __call__(self, scene: Scene) -> tuple[Detections, Detections]:
        poolers, proposals = Poolers(scene), scene.regions().boxes
        chosen = best_matches(
            self.exemplars.similarities(poolers, scene.regions()), self.candidates
        )
        candidates, finalists = [], []
        for label in range(len(self.classes)):
            own = self.exemplars.of_class(label)
            scores = self._score(poolers, own, proposals[chosen[own]])
            regions, scores, best = combine(scores, chosen[own], self.vote)
            boxes, labels = proposals[regions], torch.full_like(regions, label)
            found = Detections(boxes, scores, labels, self.classes, boxes, own[best])
            candidates.append(found)
            # A class that crowds its images needs more than the usual number of boxes.
            count = max(self.finalists, int((scores > PROMISING_SCORE).sum()))
            if self.box_regressors:
                found = found[scores.argsort(descending=True, stable=True)[: 3 * count]]
                rows = pool(poolers.map, found.boxes, FINE)
                found = replace(found, boxes=self.box_regressors[label](rows, found.boxes))
            if self.rescore:
                found = self._rescore(poolers, own, Suppression(0.8)(found, scene.size)[:count])
            finalists.append(found)
        found = self.suppression(concatenate(finalists), scene.size)
        if self.transfer == "pose":
            found = self._by_pose(poolers, found)
        return self.exemplars.portraits.transfer(found), concatenate(candidates)

    def _score(self, poolers: Poolers, own: Tensor, boxes: Tensor) -> Tensor:
        """(E, N) the scores that E exemplars give to their (E, N, 4) boxes."""
        return score(poolers.parts(boxes, self.exemplars.layouts[own]), self.svrs[own])

    def _rescore(self, poolers: Poolers, own: Tensor, found: Detections) -> Detections:
        """All of the class's exemplars vote on each box, those near its size the most."""
        scores = self._score(poolers, own, found.boxes.expand(len(own), -1, 4))
        areas = sides(self.exemplars.boxes[own]).prod(1, keepdim=True)
        weights = size_ratio(areas, sides(found.boxes).prod(1)).square()
        votes = (scores * weights).sum(0) / weights.sum(0)
        return replace(found, scores=0.3 * found.scores + 0.7 * votes)

    def _by_pose(self, poolers: Poolers, found: Detections) -> Detections:
        """Give each detection the exemplar of its class that it looks most like.

        The highest score says little about pose, since each SVR learns to find every pose.
        """
        exemplars = self.exemplars
        likeness = exemplars.likeness(poolers, found.boxes, slice(None))
        has_keypoints = (exemplars.portraits.keypoints[..., 2] > 0).any(1, keepdim=True)
        likeness += 2 * has_keypoints + 4 * (exemplars.labels[:, None] == found.labels)
        return replace(found, exemplars=likeness.argmax(0))
