"""The steps between a head's candidates and suppression."""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from detect.boxes import to_fractions
from detect.linear import Linear
from detect.linear.boxes import move
from detect.model.head import Scorer
from detect.model.suppression import Suppression, best_first, class_counts, class_ranks
from detect.parts import Part
from detect.scenes import Scene
from detect.structures import Detections


class Refiner(Part):
    def forward(self, found: Detections, scorer: Scorer) -> Detections:
        raise NotImplementedError

    def batch(self, found: Sequence[Detections], scorers: Sequence[Scorer]) -> list[Detections]:
        """`forward` for each image. Override it to share work between them."""
        return list(map(self, found, scorers))

    def cells(self, scene: Scene, one: Detections) -> Tensor | None:
        """(H, W) what it added to a detection's score for each cell of the map, if anything."""
        return None


class Shortlist(Refiner, kind="shortlist"):
    """Keep each class's best boxes, to bound the cost of the next step."""

    fewest: int
    promising: float
    """A class that has more than `fewest` boxes over this score gets that many."""
    factor: int = 1
    """Multiplies the count."""
    iou: float | None = None
    """Of an NMS that first removes near duplicates."""

    def forward(self, found: Detections, scorer: Scorer) -> Detections:
        counts = class_counts(found, found.scores > self.promising).clamp(min=self.fewest)
        found = Suppression(self.iou)(found, scorer.scene.size) if self.iou else best_first(found)
        return found[class_ranks(found) < self.factor * counts[found.labels]]


class BoxRegression(Refiner, kind="box_regression"):
    linear: Linear
    """Four outputs for each class in turn."""

    def forward(self, found: Detections, scorer: Scorer) -> Detections:
        deltas = scorer.apply(self.linear, found).unflatten(1, (-1, 4))
        own = deltas[torch.arange(len(found), device=deltas.device), found.labels]
        return replace(found, boxes=move(found.boxes, own))


class Rescoring(Refiner, kind="rescoring"):
    """Score each box again, where it now is."""

    weight: float = 1.0
    """Of the new score. The old one has the rest."""

    def forward(self, found: Detections, scorer: Scorer) -> Detections:
        scores = found.scores.lerp(scorer.score(found), self.weight)
        earlier = None
        if self.weight < 1 and found.proposals is not None:
            box = to_fractions(found.proposals, found.boxes)
            earlier = F.pad(box, (0, 1), value=1 - self.weight)
        return replace(found, scores=scores, proposals=found.boxes, earlier=earlier)
