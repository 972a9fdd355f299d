"""The passes over images that both methods share: feature maps, proposals and detection.

Their results are stored by each image's content, so datasets and splits share them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import compress
from typing import Any, TypeVar

import torch
from torchvision.ops import box_iou

from detect.data.images import load_image
from detect.drawing.canvas import to_pil
from detect.features import FeatureMap
from detect.hashing import fingerprint
from detect.model.detector import Detector, Outcome
from detect.model.explanation import Explanation
from detect.model.frontend import Frontend
from detect.model.tiled import TiledPhoto
from detect.model.tiling import Scale
from detect.proposals import Proposer
from detect.scenes import Photo, Scene
from detect.structures import Detections, Regions, Sample
from detect.threads import image_batches
from detect.training.stages import Runner, Stage

T = TypeVar("T")
MOST_WEAK_DETECTIONS = 100
"""A detection under its class's threshold counts only among so many best of its image.

A tiled image may hold many more objects, so there the confident ones are not counted."""
MOST_MASKED_IMAGES = 500
"""Masks fill memory, so later images keep them only where there are labelled ones to score."""


def photo(image: Sample) -> Photo:
    return Photo(image.size, image.name, image.id, image.corner)


def _extract(scenes: list[Scene], frontend: Frontend) -> list[list[FeatureMap]]:
    frontend.extract(scenes)
    return [scene.pyramid() for scene in scenes]


def _propose(scenes: list[Scene], frontend: Frontend) -> list[Regions]:
    return frontend.proposer.batch(scenes)


def _kept(found: Detections, detector: Detector) -> Detections:
    confident = detector.calibration.confident(found)
    most = MOST_WEAK_DETECTIONS + (0 if found.tiles is None else int(confident.sum()))
    return found[confident | (torch.arange(len(found)) < most)]


def _detect(scenes: list[Scene], detector: Detector) -> list[Outcome]:
    return [(_kept(found, detector), others) for found, others in detector.batch(scenes)]


def _tiled(image: Sample, detector: Detector, device: torch.device) -> TiledPhoto:
    return TiledPhoto(detector, photo(image), load_image(image.source, image.exif), device)


def _detect_tiled(image: Sample, detector: Detector, scale: Scale, device: torch.device) -> Outcome:
    found, candidates = _tiled(image, detector, device).detect(scale)
    return _kept(found, detector), candidates


def _identities(images: Sequence[Sample], frontend: Frontend) -> list[str]:
    named = frontend.proposer.reads_names
    return [fingerprint(s.digest, s.exif, named and photo(s)) for s in images]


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
        read = frontend.extractors if frontend.proposer.reads_maps else []
        proposing = Frontend(frontend.framing, read, frontend.proposer)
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

        items, key = _identities(self.images, frontend), self.run.key(function, argument)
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
    explain: Callable[[int, Detections], Explanation] | None
    """Given the number of an image and one of its detections."""


def _find_tiled(
    run: Runner, name: str, detector: Detector, images: Sequence[Sample], scale: Scale
) -> Stage[Outcome]:
    """Only the detections are cached, since the tiles are chosen on the way."""

    def compute(batch: list[int]) -> list[Outcome]:
        return [_detect_tiled(images[n], detector, scale, run.root_device) for n in batch]

    items, key = _identities(images, detector.frontend), run.key(_detect_tiled, detector, scale)
    stage = Stage(run, name, compute, items, key, device=torch.device("cpu"))
    run.run(stage, threaded=len(images) >= 2 * run.workers)  # Or else tiles share the cores.
    return stage


def find_all(
    run: Runner, name: str, detector: Detector, images: Sequence[Sample], scale: Scale = "auto"
) -> Findings:
    tiled = [detector.frontend.tiling.applies(image.size, scale) for image in images]
    places = {index: n for n, index in enumerate(i for i, own in enumerate(tiled) if not own)}
    scenes = Scenes(run, detector.frontend, [images[index] for index in places])
    whole = scenes.stage(name, _detect, detector.frontend, detector, torch.device("cpu"))
    scenes.fill(whole)
    large = list(compress(images, tiled))
    results = iter(whole), iter(_find_tiled(run, name, detector, large, scale) if large else ())

    def explain(index: int, one: Detections) -> Explanation:
        image = images[index]
        if tiled[index]:
            return _tiled(image, detector, run.root_device).explain(one)
        picture = to_pil(load_image(image.source, image.exif))
        return detector.explain(scenes[places[index]], picture, one)

    detections: list[Detections] = []
    on_objects = []
    for image, own in zip(images, tiled):
        found, candidates = next(results[own])
        if not any(image.masks) and len(detections) >= MOST_MASKED_IMAGES:
            found = replace(found, masks=None)
        detections.append(found[torch.arange(len(found))])  # A view would keep the candidates.
        if candidates is not None:
            on_objects.append(candidates[(box_iou(candidates.boxes, image.boxes) >= 0.5).any(1)])
    return Findings(detections, on_objects, explain)
