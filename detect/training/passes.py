"""The passes over images that both methods share: feature maps, proposals and detection.

Their results are stored by each image's content, so datasets and splits share them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, TypeVar

import torch
from torchvision.ops import box_iou

from detect.features import FeatureMap
from detect.hashing import fingerprint
from detect.model.detector import Detector
from detect.model.frontend import Frontend
from detect.proposals import Proposer
from detect.scenes import Photo, Scene
from detect.structures import Detections, Regions, Sample
from detect.threads import image_batches
from detect.training.stages import Runner, Stage

T = TypeVar("T")
MOST_WEAK_DETECTIONS = 100
"""A detection under its class's threshold counts only among so many best of its image."""


def photo(image: Sample) -> Photo:
    return Photo(image.size, image.name, image.id)


def _extract(scenes: list[Scene], frontend: Frontend) -> list[list[FeatureMap]]:
    frontend.extract(scenes)
    return [scene.pyramid() for scene in scenes]


def _propose(scenes: list[Scene], frontend: Frontend) -> list[Regions]:
    return [frontend.proposer(scene) for scene in scenes]


def _detect(scenes: list[Scene], detector: Detector) -> list[tuple[Detections, Detections | None]]:
    def kept(found: Detections) -> Detections:
        best = torch.arange(len(found)) < MOST_WEAK_DETECTIONS
        return found[best | detector.calibration.confident(found)]

    return [(kept(found), candidates) for found, candidates in map(detector, scenes)]


class Scenes:
    """The scenes of some images, whose maps and proposals are in the cache."""

    def __init__(self, run: Runner, frontend: Frontend, images: Sequence[Sample]) -> None:
        self.run, self.frontend, self.images = run, frontend, images
        by_size = sorted(range(len(images)), key=lambda index: images[index].size)
        self.batches = image_batches(by_size, frontend.framing.pixels, run.root_device)
        in_flight = 2 * run.workers * max(map(len, self.batches), default=0)
        self._framed = lru_cache(in_flight)(lambda index: frontend.framing.load(images[index]))

        # Each stage is given a frontend with only the parts that it needs.
        alone = [Frontend(frontend.framing, [one], Proposer()) for one in frontend.extractors]
        self.maps = [self.stage("features", _extract, own, own) for own in alone]
        proposing = frontend if frontend.proposer.reads_maps else replace(frontend, extractors=[])
        self.regions = self.stage("proposals", _propose, proposing, proposing)
        self.key = fingerprint(self.maps, self.regions)

    def __getitem__(self, index: int) -> Scene:
        return self._scene(self.frontend, index)

    def _scene(self, frontend: Frontend, index: int) -> Scene:
        framed = partial(self._framed, index)
        scene = frontend(photo(self.images[index]), framed, self.run.root_device)
        return replace(
            scene,
            propose=lambda _: self.regions[index],
            extract=lambda _, extractor: self.maps[extractor][index],
        )

    def stage(
        self,
        name: str,
        function: Callable[[list[Scene], Any], list[T]],
        frontend: Frontend,
        argument: Any,
        device: torch.device | None = None,
    ) -> Stage[T]:
        """The stage `function(scenes, argument)`, where `argument` is or holds `frontend`."""

        def compute(batch: list[int]) -> list[T]:
            return function([self._scene(frontend, index) for index in batch], argument)

        named = frontend.proposer.reads_names
        items = [fingerprint(s.digest, s.exif, named and photo(s)) for s in self.images]
        key = self.run.key(function, argument)
        return Stage(self.run, name, compute, items, key, self.batches, device)

    def fill(self, *later: Stage[Any]) -> None:
        """Compute what is missing, and any later stages, in one pass."""
        self.run.run(*self.maps, self.regions, *later)


@dataclass(frozen=True)
class Findings:
    """What a detector found in each of some images."""

    detections: list[Detections]
    candidates: list[Detections]
    """Those of matching's candidates that lie on an object. Empty for a method without them."""
    scenes: Scenes | None


def find_all(run: Runner, name: str, detector: Detector, images: Sequence[Sample]) -> Findings:
    scenes = Scenes(run, detector.frontend, images)
    results = scenes.stage(name, _detect, detector.frontend, detector, torch.device("cpu"))
    scenes.fill(results)
    detections, on_objects = [], []
    for (found, candidates), image in zip(results, images):
        detections.append(found[torch.arange(len(found))])  # A view would keep the candidates.
        if candidates is not None:
            on_objects.append(candidates[(box_iou(candidates.boxes, image.boxes) >= 0.5).any(1)])
    return Findings(detections, on_objects, scenes)
