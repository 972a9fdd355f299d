"""What training leaves: all that prediction needs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import ClassVar

import torch
from torch import Tensor
from torchvision.ops import clip_boxes_to_image

from detect.features import Extractor, FeatureMap
from detect.records import Record
from detect.structures import Detections
from detect.training.scenes import Framing, Scene
from detect.training.threads import on_device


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

    def scenes(self, framed: Sequence[Tensor], device: torch.device) -> list[Scene]:
        """The scenes of framed images, whose maps are computed together."""
        moved = [image.to(device, non_blocking=True) for image in framed]

        @cache
        def pyramids(extractor: int) -> list[list[FeatureMap]]:
            return on_device(device, self.extractors[extractor], moved)

        def scene(index: int) -> Scene:
            return Scene(
                (framed[index].shape[1], framed[index].shape[2]),
                self.extractors,
                lambda: moved[index],
                lambda: self.framing.propose(framed[index], self.seed).to(device),
                lambda extractor: pyramids(extractor)[index],
            )

        return [scene(index) for index in range(len(framed))]

    def confident(self, found: Detections) -> Tensor:
        """Whether each detection reaches its class's threshold."""
        bars = torch.tensor([self.thresholds[name] for name in self.category_ids])
        return found.scores >= bars[found.labels]

    def find(
        self, scene: Scene, size: tuple[int, int], device: torch.device
    ) -> tuple[Detections, Detections | None]:
        """Run the detector. Its results are on the CPU, in the pixels of the original image."""
        scale = self.framing.scale(size)
        found, candidates = on_device(device, self.detector, scene)
        if candidates is not None:
            candidates = _unframe(candidates, scale, size)
        return _unframe(found, scale, size), candidates
