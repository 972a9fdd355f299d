"""What training leaves: all that prediction needs."""

from dataclasses import dataclass, replace
from functools import cache
from typing import ClassVar

import torch
from torch import Tensor
from torchvision.ops import clip_boxes_to_image

from detect.features import Extractor
from detect.records import Record
from detect.structures import Detections
from detect.training.scenes import Framing, Scene


class Detector(Record):
    """The part of a model that is particular to its method."""

    title: ClassVar[str]

    def __call__(self, scene: Scene) -> tuple[Detections, Detections | None]:
        """Detections in framed pixels, best first, and any candidates that matching chose."""
        raise NotImplementedError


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
