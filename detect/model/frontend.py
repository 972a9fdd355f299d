"""From an image to a scene: the parts that come before the head."""

from collections.abc import Callable, Sequence
from dataclasses import field
from functools import cache

import torch
from torch import Tensor

from detect.features import Extractor, FeatureMap
from detect.model.framing import Framing
from detect.model.tiling import Tiling
from detect.parts import Part
from detect.proposals import Proposer
from detect.scenes import Photo, Scene
from detect.structures import Regions
from detect.threads import on_device


class Frontend(Part, kind="frontend"):
    framing: Framing
    extractors: Sequence[Extractor]
    """The features to pool, and after them any others that the head uses."""
    proposer: Proposer
    tiling: Tiling = field(default_factory=Tiling)
    """For `detect.model.tiled`, which makes a scene of each tile of a large photo."""

    def forward(self, photo: Photo, framed: Callable[[], Tensor], device: torch.device) -> Scene:
        """The scene of a photo, given a function that loads and frames it."""
        size, pixels = self.framing.size(photo.size), cache(framed)
        return Scene(photo, size, device, self.extractors, pixels, self._propose, self._extract)

    def _propose(self, scene: Scene) -> Regions:
        return self.proposer(scene).to(scene.device)

    def _extract(self, scene: Scene, extractor: int) -> list[FeatureMap]:
        return on_device(scene.device, self.extractors[extractor], [scene.image()])[0]

    def extract(self, scenes: Sequence[Scene]) -> None:
        """Compute the maps of several scenes together."""
        images = [scene.image() for scene in scenes]
        for number, extractor in enumerate(self.extractors if scenes else []):
            for scene, pyramid in zip(scenes, on_device(scenes[0].device, extractor, images)):
                scene.pyramids[number] = pyramid

    def load(self, scenes: Sequence[Scene]) -> None:
        """Compute the maps and then the proposals of several scenes together."""
        self.extract(scenes)
        for scene, regions in zip(scenes, self.proposer.batch(scenes) if scenes else []):
            scene.proposed = regions.to(scene.device)
