"""A detector: frontend → head → refiners → suppression → edges → calibration."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self

import torch
from PIL import Image
from torch import Tensor
from torchvision.ops import clip_boxes_to_image

from detect.model.calibration import Calibration, Confidence
from detect.model.dense import DenseTransfer
from detect.model.exclusion import Exclusion
from detect.model.explanation import Explanation
from detect.model.frontend import Frontend
from detect.model.head import Head, Scorer
from detect.model.labelled import LabelledObjects
from detect.model.refiners import Refiner
from detect.model.suppression import Suppression
from detect.parts import Part
from detect.scenes import Scene
from detect.structures import Detections, Sample
from detect.threads import on_device

Outcome = tuple[Detections, Detections | None]
"""The detections, best first, and the head's candidates if it found them by matching.

Both are on the CPU, in the pixels of the original photo."""


def _in_photo(found: Detections, scene: Scene) -> Detections:
    found, scale = found.to("cpu"), scene.scale
    keypoints = found.keypoints
    return replace(
        found,
        boxes=clip_boxes_to_image(found.boxes / scale, scene.photo.size),
        proposals=None if found.proposals is None else found.proposals / scale,
        keypoints=None if keypoints is None else keypoints / torch.cat([scale[:2], torch.ones(1)]),
    )


def image_hashes(images: Sequence[Sample]) -> Tensor:
    """(n,) int64, from each image's content."""
    return torch.tensor([int(image.digest[:15], 16) for image in images], dtype=torch.int64)


class Detector(Part, kind="detector"):
    frontend: Frontend
    head: Head
    refiners: Sequence[Refiner]
    suppression: Suppression
    calibration: Calibration
    category_ids: dict[str, int]
    """The classes in order, with their ids in result files."""
    keypoint_names: dict[str, tuple[str, ...]]
    mean_keypoints: dict[str, list[list[float]]]
    """Each class's mean pose: the baseline that transferred keypoints are compared with."""
    training_images: Tensor
    """From `image_hashes`. It is empty in a model of format 1."""
    exclusion: Exclusion | None = None
    """A model of format 1 has none."""
    labelled: LabelledObjects | None = None
    """What explanations cite. A model of format 1 has none."""
    learned_masks: bool = False
    """Whether any training object had a mask. If not, transferred masks are only guesses."""
    dense: DenseTransfer | None = None
    """Masks and keypoints, on a backbone. A model of format 1 has none."""
    edges: Refiner | None = None
    """Tightens the boxes that suppression keeps."""

    def forward(self, scene: Scene) -> Outcome:
        return self.batch([scene])[0]

    def batch(self, scenes: Sequence[Scene]) -> list[Outcome]:
        """`forward` for each of some scenes on one device. Parts may share work between them."""
        loaded = [scene.loaded() for scene in scenes]
        return on_device(scenes[0].device, self._detect, loaded) if scenes else []

    def _detect(self, scenes: list[Scene]) -> list[Outcome]:
        scorers = list(map(self.head, scenes))
        found = candidates = [scorer.candidates() for scorer in scorers]
        for refiner in self.refiners:
            found = refiner.batch(found, scorers)
        found = [self.suppression(own, scene.size) for own, scene in zip(found, scenes)]
        if self.edges is not None:
            found = self.edges.batch(found, scorers)
        return list(map(self._finish, found, candidates, scorers))

    def _finish(self, found: Detections, candidates: Detections, scorer: Scorer) -> Outcome:
        found, scene = self.calibration(scorer.annotate(found)), scorer.scene
        if self.dense is not None:
            found = self.dense(found, scene, self.calibration.confident(found))
        return _in_photo(found, scene), _in_photo(candidates, scene) if self.head.matches else None

    def selector(
        self, threshold: float | None = None, confidence: Confidence = None
    ) -> Callable[[Detections], Detections]:
        """A function that keeps the detections within a user's limits, one class to an object."""
        select, exclude = self.calibration.selector(threshold, confidence), self.exclusion
        if exclude is None or threshold == -math.inf:
            return select
        return lambda found: exclude(select(found))

    def explain(self, scene: Scene, image: Image.Image, one: Detections) -> Explanation:
        """Why one detection, in the pixels of the original `image`, was made."""
        why = self.head.explain(scene, image, one)
        if why.cells is not None and self.edges is not None:
            framed = replace(one, boxes=one.boxes * scene.scale).to(scene.device)
            why = why.with_terms(self.edges.cells(scene, framed), image, one)
        return why if self.labelled is None else why.citing(self.labelled.nearest(scene, one))

    def has_seen(self, images: Sequence[Sample]) -> Tensor:
        """(n,) whether it was trained on each image."""
        return torch.isin(image_hashes(images), self.training_images.cpu())

    def open(self, device: torch.device, weights: str | None, proposals: str | None) -> Self:
        """A stored detector on a device, with the files that it names but does not hold."""
        frontend = self.to(device).frontend
        extractors = [extractor.open(weights, device) for extractor in frontend.extractors]
        proposer = frontend.proposer.open(proposals)
        return replace(self, frontend=replace(frontend, extractors=extractors, proposer=proposer))
