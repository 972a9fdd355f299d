"""What both methods' training shares: everything around the stages that a paper describes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import torch

from detect.errors import InputError, check_flag, check_number
from detect.evaluation import best_thresholds, mean_keypoints
from detect.features import Extractor
from detect.hashing import fingerprint
from detect.model.calibration import Calibration
from detect.model.detector import Detector, image_hashes
from detect.model.exclusion import Exclusion
from detect.model.framing import Framing
from detect.model.frontend import Frontend
from detect.model.head import Head
from detect.model.refiners import Refiner
from detect.model.suppression import Suppression
from detect.proposals import Proposer
from detect.structures import Dataset, Sample
from detect.training.examples import TrainingSet
from detect.training.passes import Scenes, find_all, photo
from detect.training.stages import Runner


@dataclass(frozen=True)
class Learned:
    head: Head
    validation_head: Head
    """The same, with linear models that have not seen the held-out images."""
    refiners: Sequence[Refiner]


class _Unlabelled:
    """Images without their labels, so that editing those does not repeat a stage."""

    def __init__(self, images: Sequence[Sample], device: torch.device) -> None:
        self.images, self.device = images, device
        self.key = fingerprint([(image.digest, image.exif) for image in images])


def _fit_extractors(data: _Unlabelled, frontend: Frontend, seed: int) -> list[Extractor]:
    load = frontend.framing.load
    scenes = [frontend(photo(one), partial(load, one), data.device) for one in data.images]
    return [extractor.fit(scenes, seed) for extractor in frontend.extractors]


@dataclass
class Method:
    """A method's settings, which `conf/method/` describes, and its training."""

    default_threshold: ClassVar[float]
    """A class's threshold if none of its held-out objects was found."""

    features: Extractor
    proposals: Proposer
    box_regression: bool
    box_penalty: float
    rescore: bool
    nms_iou: float
    blend: float
    support: float
    nesting: float

    def check(self, needs: str, choices: str) -> None:
        """Check the shared settings, and that the features provide what the pooler `needs`."""
        if needs not in self.features.provides:
            raise InputError(
                f"the pooler cannot read features={self.features.kind}. This method takes "
                f"features={choices}; others need a pooler= that suits them"
            )
        check_flag("method.box_regression", self.box_regression)
        check_flag("method.rescore", self.rescore)
        check_number("method.box_penalty", self.box_penalty, 1e-6, 1e6)
        check_number("method.nms_iou", self.nms_iou, 0, 1)
        for name in ("blend", "support", "nesting"):
            check_number(f"method.{name}", getattr(self, name), 0, 10)

    def extractors(self) -> list[Extractor]:
        """The features that the method will ask scenes for."""
        return [self.features]

    def learn(self, run: Runner, data: TrainingSet) -> Learned:
        """The paper's stages."""
        raise NotImplementedError

    def prepare(self, run: Runner, dataset: Dataset) -> TrainingSet:
        """Fit the frontend to the data, and compute the maps and proposals."""
        framing, device = Framing.choose(dataset), run.root_device
        object_px = framing.small_object_px(dataset)
        adapted = [one.adapt(object_px, framing.pixels, device) for one in self.extractors()]
        unfitted = Frontend(framing, adapted, Proposer()).to(device)
        images = _Unlabelled(dataset.samples, device)
        extractors = run.once("extractors", _fit_extractors, images, unfitted, run.seed)
        frontend = Frontend(framing, extractors, self.proposals.adapt(framing.pixels)).to(device)
        scenes = Scenes(run, frontend, dataset.samples)
        scenes.fill()
        return TrainingSet(dataset, scenes)

    def fit(self, run: Runner, dataset: Dataset) -> Detector:
        """Train on a dataset from `trainable`."""
        data = self.prepare(run, dataset)
        learned = self.learn(run, data)
        thresholds = dict.fromkeys(dataset.classes, self.default_threshold)
        detector = Detector(
            replace(data.scenes.frontend, extractors=[e.for_testing() for e in data.extractors]),
            learned.validation_head,
            learned.refiners,
            Suppression(self.nms_iou, self.blend, self.support, self.nesting),
            Calibration(thresholds),
            dict(zip(dataset.classes, dataset.category_ids)),
            dataset.keypoint_names,
            {name: mean.tolist() for name, mean in mean_keypoints(dataset).items()},
            image_hashes(dataset.samples),
            exclusion=Exclusion.fit(dataset),
        ).to(data.device)
        held_out = replace(dataset, samples=[dataset[index] for index in data.held_out])
        found = find_all(run, "thresholds", detector, held_out.samples).detections
        calibration = Calibration(thresholds | (best_thresholds(held_out, found) if found else {}))
        return replace(detector, head=learned.head, calibration=calibration).to(data.device)
