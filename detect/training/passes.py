"""The passes over images that both methods share: proposals, features and detection."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torchvision.ops import box_iou

from detect.data import load_image
from detect.features import Backbone, Extractor, FeatureMap, Sift
from detect.structures import Detections, Sample
from detect.training.keys import code, fingerprint, generator, sample
from detect.training.scenes import Framing, Scene
from detect.training.stages import Stage, StagedModule
from detect.training.trained import Trained

IMAGE_CODE = (
    "data/images.py",
    "training/scenes.py",
    "training/passes.py",
    "structures.py",
    "devices.py",
)
METHOD_CODE = "arpool", "midlevel", "training", "linear", "features", "boxes.py", "devices.py"


def _names(images: Sequence[Sample]) -> list[str]:
    return [fingerprint(image.digest, image.exif) for image in images]


def _framed(image: Sample, framing: Framing) -> Tensor:
    return framing(load_image(image.source, image.exif))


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
                image = _framed(images[index], framing).to(self.root_device)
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
        names = _names(images)

        def framed(index: int) -> Tensor:
            return _framed(images[index], framing)

        def maps(extractor: Extractor) -> Stage[list[FeatureMap]]:
            by_size = sorted(range(len(images)), key=lambda index: images[index].size)
            step = 1 if self.root_device.type == "cpu" else max(1, 2**20 // framing.pixels)
            return self.batched_stage(
                "features",
                lambda batch: extractor([framed(index).to(self.root_device) for index in batch]),
                names,
                (code("features", *IMAGE_CODE), framing, extractor),
                [by_size[start : start + step] for start in range(0, len(images), step)],
            )

        needs = code("proposals", *IMAGE_CODE), framing, seed
        regions = self.stage("proposals", lambda i: framing.propose(framed(i), seed), names, needs)
        pyramids = [maps(extractor) for extractor in extractors]

        def scene(index: int) -> Scene:
            return Scene(
                framing.size(images[index].size),
                extractors,
                lambda: framed(index).to(self.root_device),
                partial(regions.__getitem__, index),
                lambda extractor: pyramids[extractor][index],
            )

        return scene, fingerprint(regions, pyramids)

    def find_all(self, name: str, model: Trained, images: Sequence[Sample]) -> Findings:
        model = model.to(self.root_device)
        scene, _ = self.scenes(images, model.framing, model.extractors, model.seed)
        needs = code("proposals", *METHOD_CODE, *IMAGE_CODE), model
        results = self.stage(
            name, lambda index: model.find(scene(index), images[index].size), _names(images), needs
        )
        detections, on_objects = [], []
        for index, image in enumerate(images):
            found, candidates = results[index]
            detections.append(found.to("cpu"))
            if candidates is not None:
                candidates = candidates.to("cpu")
                on_objects.append(
                    candidates[(box_iou(candidates.boxes, image.boxes) >= 0.5).any(1)]
                )
        return Findings(detections, on_objects, scene)
