"""The trained head: match, pool, score, vote and transfer."""

from dataclasses import replace

import torch
from PIL import Image
from torch import Tensor
from torchvision.ops import batched_nms

from detect.arpool import explanation, pictures
from detect.arpool.exemplars import Exemplars, best_matches
from detect.arpool.pooling import Pooler, Poolings, pool
from detect.drawing.gallery import Gallery
from detect.features.layouts import FINE
from detect.linear import Linear
from detect.model.explanation import Explanation
from detect.model.head import Head, Scorer
from detect.model.suppression import class_counts, class_ranks
from detect.scenes import Scene
from detect.structures import Detections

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


class RegionPoolingHead(Head, kind="arpool"):
    title = "Adaptive Region Pooling"
    matches = transfers = True

    pooler: Pooler
    matcher: Pooler
    exemplars: Exemplars
    svrs: Linear
    """One row per exemplar. It predicts a box's IoU with an object."""
    candidates: int
    """The paper's N."""
    crowds: bool
    """Whether N grows in an image that has more objects than N matches can cover."""
    vote: bool
    finalists: int
    """The usual number of a class's boxes that are rescored."""
    transfer: str

    def forward(self, scene: Scene) -> Scorer:
        return _Scorer(self, scene)

    def explain(self, scene: Scene, image: Image.Image, one: Detections) -> Explanation:
        return explanation.explain(self.pooler, self.exemplars, self.svrs, scene, image, one)

    def galleries(self) -> list[Gallery]:
        footprints = self.pooler.footprints(self.exemplars.layouts)
        return [pictures.gallery(self.exemplars, footprints, self.classes)]

    def exemplar_counts(self) -> list[int]:
        return self.exemplars.labels.bincount().tolist()


def _most_objects(found: Detections) -> int:
    """The number of separate promising boxes in the class that has most."""
    found = found[found.scores > PROMISING_SCORE]
    kept = batched_nms(found.boxes, found.scores, found.labels, 0.1)
    return int(found.labels[kept].bincount(minlength=1).max())


class _Scorer(Scorer):
    def __init__(self, head: RegionPoolingHead, scene: Scene) -> None:
        self.head, self.scene = head, scene
        self.poolings = Poolings([scene], head.pooler, head.matcher)

    def candidates(self) -> Detections:
        """Each exemplar scores its best matches."""
        head, regions = self.head, self.scene.regions()
        similarity = head.exemplars.similarities(self.poolings.matching, regions)
        chosen = best_matches(similarity, count := head.candidates)
        found = self._merge(chosen, scores := self._score_matches(chosen))
        while head.crowds and count < min(len(regions), 3 * _most_objects(found)):
            rest = similarity.scatter(1, chosen, -1)
            more = best_matches(rest, min(3 * count, len(regions) - count))
            chosen, count = torch.cat([chosen, more], 1), 4 * count
            found = self._merge(chosen, scores := torch.cat([scores, self._score_matches(more)], 1))
        return found

    def _score_matches(self, chosen: Tensor) -> Tensor:
        boxes = self.scene.regions().boxes[chosen]
        return self.poolings.parts.scores(boxes, self.head.exemplars.layouts, self.head.svrs)

    def _merge(self, chosen: Tensor, scores: Tensor) -> Detections:
        head, exemplars, proposals = self.head, self.head.exemplars, self.scene.regions().boxes
        count = max(1, len(proposals))
        picks = chosen + count * exemplars.labels[:, None]
        slots, scores, best = combine(scores, picks, head.vote)
        boxes, ranks = proposals[slots % count], exemplars.ranks
        voters = boxes.new_zeros(len(slots), exemplars.most_of_a_class, dtype=torch.bool)
        if head.vote:
            voters[torch.searchsorted(slots, picks), ranks[:, None]] = True
        else:
            voters.scatter_(1, ranks[best, None], True)
        return Detections(boxes, scores, slots // count, head.classes, boxes, best, voters=voters)

    def apply(self, model: Linear, found: Detections) -> Tensor:
        return model(pool(self.poolings.coarse, found.boxes, FINE))

    def score(self, found: Detections) -> Tensor:
        """All of a class's exemplars vote on each of its boxes, those near its size the most."""
        head = self.head
        exemplars, ranks = head.exemplars, class_ranks(found)
        counts = class_counts(found, ranks >= 0)
        table = found.boxes.new_zeros(len(counts), most := int(counts.max()), 4)
        table[found.labels, ranks] = found.boxes
        boxes = table[exemplars.labels]
        scores = boxes.new_zeros(boxes.shape[:2])
        usual, extra = slice(head.finalists), slice(head.finalists, None)
        scores[:, usual] = self.poolings.parts.scores(boxes[:, usual], exemplars.layouts, head.svrs)
        if most > head.finalists:
            own = (counts[exemplars.labels] > head.finalists).nonzero()[:, 0]
            crowded = boxes[own, extra], exemplars.layouts[own], head.svrs[own]
            scores[own, extra] = self.poolings.parts.scores(*crowded)
        weights = exemplars.size_votes(found.boxes)
        weights *= exemplars.labels[:, None] == found.labels
        return (scores[:, ranks] * weights).sum(0) / weights.sum(0)

    def annotate(self, found: Detections) -> Detections:
        """Transfer the mask and keypoints of the highest-scoring exemplar, or of the most alike.

        The highest score says little about pose, since each SVR learns to find every pose.
        """
        exemplars = self.head.exemplars
        if self.head.transfer == "pose":
            likeness = exemplars.likeness(self.poolings.matching, found.boxes)
            has_keypoints = (exemplars.shapes.keypoints[..., 2] > 0).any(1, keepdim=True)
            likeness += 2 * has_keypoints + 4 * (exemplars.labels[:, None] == found.labels)
            found = replace(found, exemplars=likeness.argmax(0))
        return exemplars.shapes.transfer(found)
