"""The passes over images that both methods share: proposals, features and detection."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import torch
from torch import Tensor
from torchvision.ops import box_iou

from detect.features import Backbone, Extractor, FeatureMap, Sift
from detect.structures import Detections, Regions, Sample
from detect.training.keys import code, fingerprint, generator, sample
from detect.training.scenes import Framing, Scene
from detect.training.stages import Stage, StagedModule
from detect.training.threads import image_batches, on_device
from detect.training.trained import Trained

IMAGE_CODE = (
    "data/images.py",
    "training/scenes.py",
    "training/passes.py",
    "structures.py",
    "devices.py",
)
METHOD_CODE = "arpool", "midlevel", "training", "linear", "features", "boxes.py", "devices.py"
MOST_WEAK_DETECTIONS = 100
"""A detection under its class's threshold counts only among so many best of its image."""


def _names(images: Sequence[Sample]) -> list[str]:
    return [fingerprint(image.digest, image.exif) for image in images]


@dataclass(frozen=True)
class Findings:
    """What a model found in each of some images."""

    detections: list[Detections]
    candidates: list[Detections]
    """Those of matching's candidates that lie on an object. Empty for a method without them."""
    scene: Callable[[int], Scene] | None


class Passes(StagedModule):
    """Results are stored by the image's content, so datasets and splits share them."""

    def fit_extractor(
        self, extractor: Extractor, images: Sequence[Sample], framing: Framing
    ) -> Extractor:
        """Give SIFT its codebook, or note which weights a backbone has."""
        if isinstance(extractor, Backbone):
            return extractor.pinned(self.root_device)
        if not isinstance(extractor, Sift):
            return extractor

        def learn(_: int) -> Sift:
            random = generator(self.seed, "codebook")
            words = extractor.words
            if isinstance(words, str):
                pixels = sum(torch.Size(framing.size(image.size)).numel() for image in images)
                words = 2 * min(2048, max(8, int(pixels**0.5) // 4))
            chosen = sample(len(images), 200, random).tolist()
            pool = []
            for index in chosen:
                image = framing.load(images[index]).to(self.root_device)
                descriptors = extractor.describe(image[None] / 255).flatten(0, 3)
                descriptors = descriptors[descriptors.any(1)]
                pool.append(
                    descriptors[sample(len(descriptors), 40 * words // len(chosen) + 1, random)]
                )
            points = torch.cat(pool)
            return extractor.with_codebook(points[sample(len(points), len(points), random)], words)

        needs = code("features", *IMAGE_CODE), extractor, _names(images), framing, self.seed
        return self.stage("codebook", learn, 1, needs, threaded=False)[0]

    def scenes(
        self, images: Sequence[Sample], framing: Framing, extractors: list[Extractor], seed: int
    ) -> tuple[Callable[[int], Scene], str]:
        """Find each image's proposals and maps. Returns a reader of scenes, and a key for them."""
        scene, stages = self._scene_stages(images, framing, extractors, seed)
        self.run(*stages)
        return scene, fingerprint(stages)

    def _scene_stages(
        self, images: Sequence[Sample], framing: Framing, extractors: list[Extractor], seed: int
    ) -> tuple[Callable[[int], Scene], list[Stage]]:
        names, device = _names(images), self.root_device
        by_size = sorted(range(len(images)), key=lambda index: images[index].size)
        batches = image_batches(by_size, framing.pixels, device)

        @lru_cache(2 * self.workers * max(map(len, batches), default=0))
        def framed(index: int) -> Tensor:
            return framing.load(images[index])

        def propose(batch: list[int]) -> list[Regions]:
            return [framing.propose(framed(index), seed) for index in batch]

        def maps(extractor: Extractor) -> Stage[list[FeatureMap]]:
            def extract(batch: list[int]) -> list[list[FeatureMap]]:
                pixels = [framed(index).to(device, non_blocking=True) for index in batch]
                return on_device(device, extractor, pixels)

            needs = code("features", *IMAGE_CODE), framing, extractor
            return Stage(self, "features", extract, names, needs, batches)

        needs = code("proposals", *IMAGE_CODE), framing, seed
        regions = Stage(self, "proposals", propose, names, needs, batches)
        pyramids = [maps(extractor) for extractor in extractors]

        def scene(index: int) -> Scene:
            return Scene(
                framing.size(images[index].size),
                extractors,
                lambda: framed(index).to(device),
                partial(regions.__getitem__, index),
                lambda extractor: pyramids[extractor][index],
            )

        return scene, [regions, *pyramids]

    def find_all(self, name: str, model: Trained, images: Sequence[Sample]) -> Findings:
        model, device = model.to(self.root_device), self.root_device
        scene, stages = self._scene_stages(images, model.framing, model.extractors, model.seed)

        def find(index: int) -> tuple[Detections, Detections | None]:
            found, candidates = model.find(scene(index).loaded(), images[index].size, device)
            best = torch.arange(len(found)) < MOST_WEAK_DETECTIONS
            return found[best | model.confident(found)], candidates

        results = Stage(
            self,
            name,
            lambda batch: [find(index) for index in batch],
            _names(images),
            (code("proposals", *METHOD_CODE, *IMAGE_CODE), model),
            stages[0].batches,
            torch.device("cpu"),
        )
        self.run(*stages, results)
        detections, on_objects = [], []
        for (found, candidates), image in zip(results, images):
            detections.append(found[torch.arange(len(found))])  # A view would keep the candidates.
            if candidates is not None:
                on_object = (box_iou(candidates.boxes, image.boxes) >= 0.5).any(1)
                on_objects.append(candidates[on_object])
        return Findings(detections, on_objects, scene)
