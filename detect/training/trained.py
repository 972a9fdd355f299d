"""What training leaves: all that prediction needs."""

from dataclasses import dataclass, replace
from functools import cache
from typing import ClassVar

import torch
from torch import Tensor
from torchvision.ops import batched_nms, box_iou, clip_boxes_to_image

from detect.boxes import sides
from detect.features import Extractor
from detect.records import Record
from detect.structures import Detections
from detect.training.scenes import Framing, Scene

MOST_PER_CLASS = 100


class Detector(Record):
    """The part of a model that is particular to its method."""

    title: ClassVar[str]

    def __call__(self, scene: Scene) -> tuple[Detections, Detections | None]:
        """Detections in framed pixels, best first, and any candidates that matching chose."""
        raise NotImplementedError


def suppress(found: Detections, size: tuple[int, int], iou: float, blend: float = 0) -> Detections:
    """Clip the boxes, and keep the best of each class that survive non-maximum suppression.

    With `blend`, a survivor's box becomes the mean of the boxes of its class that overlap it by
    over 0.5. One that scores `blend` less than the survivor counts 1 / e as much.
    """
    found = replace(found, boxes=clip_boxes_to_image(found.boxes, size))
    found = found[(sides(found.boxes) > 0).all(1)]
    found = found[found.scores.argsort(descending=True, stable=True)]
    kept = found[batched_nms(found.boxes, found.scores, found.labels, iou).sort().values]
    classes = torch.arange(len(kept.classes), device=kept.labels.device)
    own = kept.labels[:, None] == classes
    kept = kept[own.cumsum(0)[own] <= MOST_PER_CLASS]
    if not blend:
        return kept
    members = found.labels == classes[:, None]
    present, rivals = (v[kept.labels] for v in members.byte().topk(int(members.sum(1).max())))
    boxes, behind = found.boxes[rivals], found.scores[rivals] - kept.scores[:, None]
    alike = (box_iou(kept.boxes[:, None], boxes)[:, 0] > 0.5) * present
    weights = ((behind / blend).clamp(max=0).exp() * alike)[..., None]
    return replace(kept, boxes=clip_boxes_to_image((weights * boxes).sum(1) / weights.sum(1), size))


def _unframe(found: Detections, scale: Tensor, size: tuple[int, int]) -> Detections:
    found = found.to("cpu")
    keypoints = found.keypoints
    return replace(
        found,
        boxes=clip_boxes_to_image(found.boxes / scale, size),
        proposals=None if found.proposals is None else found.proposals / scale,
        keypoints=None if keypoints is None else keypoints / torch.cat([scale[:2], torch.ones(1)]),
    )


@dataclass(frozen=True, eq=False)
class Trained(Record):
    """A detector, the way its images are prepared, and the names of what it finds."""

    detector: Detector
    framing: Framing
    extractors: list[Extractor]
    seed: int
    category_ids: dict[str, int]
    """The classes in order, with their ids in result files."""
    thresholds: dict[str, float]
    """For each class, the score from which a detection is worth showing."""
    keypoint_names: dict[str, tuple[str, ...]]
    mean_keypoints: dict[str, Tensor]

    def scene(self, image: Tensor, device: torch.device) -> Scene:
        """Frame a (3, H, W) uint8 image."""
        framed = self.framing(image)
        moved = cache(lambda: framed.to(device))
        return Scene(
            self.framing.size(image.shape[1:]),
            self.extractors,
            moved,
            lambda: self.framing.propose(framed, self.seed).to(device),
            lambda index: self.extractors[index]([moved()])[0],
        )

    def find(self, scene: Scene, size: tuple[int, int]) -> tuple[Detections, Detections | None]:
        """Run the detector, and return its results in the pixels of the original image."""
        scale = self.framing.scale(size)
        found, candidates = self.detector(scene)
        if candidates is not None:
            candidates = _unframe(candidates, scale, size)
        return _unframe(found, scale, size), candidates
