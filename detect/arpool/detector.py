"""The trained detector: match, pool, score, vote, regress, suppress and transfer."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from detect.arpool.exemplars import Exemplars
from detect.arpool.matching import best_matches, size_ratio
from detect.arpool.pooling import Poolers, pool
from detect.boxes import sides
from detect.features.layouts import FINE
from detect.linear import Linear
from detect.linear.boxes import BoxRegressor, move
from detect.records import concatenate
from detect.structures import Detections, Regions
from detect.training.scenes import Scene
from detect.training.suppression import Suppression, class_ranks
from detect.training.trained import Detector

PROMISING_SCORE = 0.35


def combine(scores: Tensor, chosen: Tensor, vote: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Merge the (E, N) scores that exemplars gave to their (E, N) chosen regions.

    Returns:
        The distinct regions, each one's score, and the exemplar that scored it highest. The
        score is that exemplar's, or with `vote` the mean of all that chose the region.
    """
    regions, which = chosen.unique(return_inverse=True)

    def merge(values: Tensor, how: str) -> Tensor:
        merged = values.new_empty(len(regions))
        return merged.scatter_reduce_(0, which.flatten(), values.flatten(), how, include_self=False)

    best, numbers = merge(scores, "amax"), torch.arange(len(scores), device=scores.device)
    exemplars = merge(numbers[:, None].where(scores == best[which], len(scores) - 1), "amin")
    # In float64, so that the order in which a GPU adds does not show.
    return regions, merge(scores.double(), "mean").float() if vote else best, exemplars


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
        poolers = Poolers([scene])
        found = candidates = self._candidates(poolers, scene.regions())
        # A class that crowds its images needs more than the usual number of boxes.
        counts = self._count(found, found.scores > PROMISING_SCORE).clamp(min=self.finalists)
        if self.box_regressors:
            found = found[found.scores.argsort(descending=True, stable=True)]
            found = self._regress(poolers, found[class_ranks(found) < 3 * counts[found.labels]])
        if self.rescore:
            found = Suppression(0.8)(found, scene.size)
            found = self._rescore(poolers, found[class_ranks(found) < counts[found.labels]])
        found = self.suppression(found, scene.size)
        if self.transfer == "pose":
            found = self._by_pose(poolers, found)
        return self.exemplars.portraits.transfer(found), candidates

    def _count(self, found: Detections, counted: Tensor) -> Tensor:
        """(C,) how many boxes of each class are counted."""
        return found.labels.new_zeros(len(self.classes)).index_add_(0, found.labels, counted.long())

    def _candidates(self, poolers: Poolers, regions: Regions) -> Detections:
        """Each exemplar scores its best matches."""
        exemplars, count = self.exemplars, max(1, len(regions))
        chosen = best_matches(exemplars.similarities(poolers, regions), self.candidates)
        scores = poolers.parts.scores(regions.boxes[chosen], exemplars.layouts, self.svrs)
        slots, scores, best = combine(scores, chosen + count * exemplars.labels[:, None], self.vote)
        boxes = regions.boxes[slots % count]
        return Detections(boxes, scores, slots // count, self.classes, boxes, best)

    @cached_property
    def _regressors(self) -> Linear:
        return concatenate(self.box_regressors).linear

    def _regress(self, poolers: Poolers, found: Detections) -> Detections:
        deltas = self._regressors(pool(poolers.map, found.boxes, FINE)).unflatten(1, (-1, 4))
        own = deltas[torch.arange(len(found), device=deltas.device), found.labels]
        return replace(found, boxes=move(found.boxes, own))

    def _rescore(self, poolers: Poolers, found: Detections) -> Detections:
        """All of a class's exemplars vote on each of its boxes, those near its size the most."""
        exemplars, ranks = self.exemplars, class_ranks(found)
        counts = self._count(found, ranks >= 0)
        table = found.boxes.new_zeros(len(counts), most := int(counts.max()), 4)
        table[found.labels, ranks] = found.boxes
        boxes = table[exemplars.labels]
        scores = boxes.new_zeros(boxes.shape[:2])
        usual, extra = slice(self.finalists), slice(self.finalists, None)
        scores[:, usual] = poolers.parts.scores(boxes[:, usual], exemplars.layouts, self.svrs)
        if most > self.finalists:
            own = (counts[exemplars.labels] > self.finalists).nonzero()[:, 0]
            crowded = boxes[own, extra], exemplars.layouts[own], self.svrs[own]
            scores[own, extra] = poolers.parts.scores(*crowded)
        areas = sides(exemplars.boxes).prod(1, keepdim=True)
        weights = size_ratio(areas, sides(found.boxes).prod(1)).square()
        weights *= exemplars.labels[:, None] == found.labels
        votes = (scores[:, ranks] * weights).sum(0) / weights.sum(0)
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
