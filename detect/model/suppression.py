"""From many scored boxes to one detection per object."""

from dataclasses import replace

import torch
from torch import Tensor
from torchvision.ops import batched_nms, clip_boxes_to_image

from detect.boxes import iou, share_inside, sides
from detect.parts import Part
from detect.structures import Detections


def best_first(found: Detections) -> Detections:
    return found[found.scores.argsort(descending=True, stable=True)]


def _members(found: Detections) -> Tensor:
    """(C, N) whether each class holds each box."""
    return torch.arange(len(found.classes), device=found.labels.device)[:, None] == found.labels


def class_ranks(found: Detections) -> Tensor:
    """(N,) how many boxes of its class come before each one."""
    return _members(found).cumsum(1).gather(0, found.labels[None])[0] - 1


def class_counts(found: Detections, counted: Tensor) -> Tensor:
    """(C,) how many boxes of each class are (N,) `counted`."""
    return found.labels.new_zeros(len(found.classes)).index_add_(0, found.labels, counted.long())


def _same_class(found: Detections, labels: Tensor) -> tuple[Tensor, Tensor]:
    """For n labels, (n, M) the rows of `found` with each one, and false where they are padding."""
    members = _members(found)
    real, rows = members.byte().topk(members.sum(1).max())  # type: ignore[arg-type]
    return rows[labels], real[labels].bool()


class Suppression(Part, kind="suppression"):
    """Per-class NMS, with box voting and two adjustments of the score."""

    iou: float
    blend: float = 0.0
    """A survivor's box becomes the mean of those that overlap it by over 0.5. One that scores
    `blend` less than the survivor counts 1 / e as much."""
    support: float = 0.0
    """A score gains this times log((1 + n) / 2), for the n boxes that overlap it by over 0.7.
    Regression draws many proposals to a real object, and scatters the others."""
    nesting: float = 0.0
    """A score loses up to this much for lying inside a better detection, or around one."""

    def forward(self, found: Detections, size: tuple[int, int]) -> Detections:
        """The survivors, clipped to the image and best first."""
        found = replace(found, boxes=clip_boxes_to_image(found.boxes, size))
        found = best_first(found[(sides(found.boxes) > 0).all(1)])
        kept = found[batched_nms(found.boxes, found.scores, found.labels, self.iou).sort().values]
        if not (len(kept) and (self.blend or self.support or self.nesting)):
            return kept

        rows, real = _same_class(found, kept.labels)
        boxes, behind = found.boxes[rows], found.scores[rows] - kept.scores[:, None]

        def overlapping(bar: float) -> Tensor:
            return (iou(kept.boxes[:, None], boxes)[:, 0] > bar) & real

        if self.blend:
            weights = ((behind / self.blend).clamp(max=0).exp() * overlapping(0.5))[..., None]
            means = (weights * boxes).sum(1) / weights.sum(1)
            kept = replace(kept, boxes=clip_boxes_to_image(means, size))
        scores = kept.scores + self.support * ((1 + overlapping(0.7).sum(1)) / 2).log()
        if self.nesting:
            scores = scores - self.nesting * _nested(kept, scores)
        return best_first(replace(kept, scores=scores, adjustments=scores - kept.scores))


def _nested(found: Detections, scores: Tensor) -> Tensor:
    """(N,) the most that a box and a better one of its class share, of the smaller one's area."""
    rows, real = _same_class(found, found.labels)
    own, others = found.boxes[:, None], found.boxes[rows]
    shares = share_inside(own, others)[:, 0].maximum(share_inside(others, own)[..., 0])
    return shares.where(real & (scores[rows] > scores[:, None]), 0).amax(1)
