"""What both methods' training shares: everything around the stages that a paper describes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import torch

from detect.data.folds import assign_folds
from detect.errors import InputError, check_flag, check_number
from detect.evaluation import mean_keypoints
from detect.features import Extractor
from detect.hashing import fingerprint
from detect.model.calibration import Calibration
from detect.model.detector import Detector, image_hashes
from detect.model.exclusion import Exclusion
from detect.model.frontend import Frontend
from detect.model.head import Head
from detect.model.refiners import Refiner
from detect.model.suppression import Suppression
from detect.proposals import Proposer
from detect.structures import Dataset, Sample
from detect.training.dense import fit_dense_transfer
from detect.training.edges import learn_edges
from detect.training.examples import TrainingSet, can_train, trainable
from detect.training.heat import check_dense
from detect.training.labelled import remember_objects
from detect.training.passes import Scenes, photo
from detect.training.platt import fit_calibration, tempered
from detect.training.stages import Runner
from detect.training.tiles import as_trained, choose_framing, tiles_of
from detect.training.validation import Validation

REVIEW_FOLDS = 5
Refit = Callable[[list[list[int]]], list[Head]]


@dataclass(frozen=True)
class Learned:
    head: Head
    validation_head: Head
    """The same, with linear models that have not seen the held-out images."""
    refiners: Sequence[Refiner]
    without: Refit | None = None
    """Solves the linear models again without each of some lists of images, where that is cheap."""


class _Unlabelled:
    """Images without their labels, so that editing those does not repeat a stage."""

    def __init__(self, images: Sequence[Sample], device: torch.device) -> None:
        self.images, self.device = images, device
        self.key = fingerprint([(image.digest, image.exif) for image in images])


def steady_count(images: int) -> int:
    """How many of the first images the extractors learn from: at least two thirds of them.

    It grows in steps, so that a few more photos leave a codebook, and so every map, as it was.

    >>> [steady_count(n) for n in (11, 15, 16, 50, 63, 64)]
    [11, 12, 16, 48, 48, 64]
    """
    step = 1 if images < 12 else 2 ** (images.bit_length() - 2)
    return images // step * step


def _fit_extractors(data: _Unlabelled, frontend: Frontend, seed: int) -> list[Extractor]:
    load = frontend.framing.load
    scenes = [frontend(photo(one), partial(load, one), data.device) for one in data.images]
    return [extractor.fit(scenes, seed) for extractor in frontend.extractors]


def _review(run: Runner, data: TrainingSet, detector: Detector, without: Refit) -> Validation:
    """Predict the photos that are not held out, each by linear models that have not seen it."""
    photos, held = data.photos, set(data.held_photos)
    folds = assign_folds(photos, REVIEW_FOLDS, run.seed)
    heads, pieces = without([tiles_of(fold, photos, data.dataset) for fold in folds]), []
    for head, fold in zip(heads, folds):
        own = replace(detector, head=head, dense=None).to(data.device)
        pieces.append(Validation.of(run, own, photos, sorted(set(fold) - held), "review"))
    return Validation.join(photos, pieces)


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
    edges: bool | str
    heat_weight: float
    nms_iou: float
    blend: float
    support: float
    nesting: float
    dense_transfer: bool

    def check(self, needs: str, choices: str) -> None:
        """Check the shared settings, and that the features provide what the pooler `needs`."""
        if needs not in self.features.provides:
            raise InputError(
                f"the pooler cannot read features={self.features.kind}. This method takes "
                f"features={choices}; others need a pooler= that suits them"
            )
        check_flag("method.box_regression", self.box_regression)
        check_flag("method.rescore", self.rescore)
        check_flag("method.dense_transfer", self.dense_transfer)
        if self.dense_transfer and "map" not in self.features.provides:
            raise InputError(
                f"features={self.features.kind} has no dense map to cut masks from; "
                "set method.dense_transfer=false"
            )
        if self.edges != "auto":
            check_flag("method.edges", self.edges)
        if self.edges is True:
            check_dense("method.edges=true", self.features)
        check_number("method.box_penalty", self.box_penalty, 1e-6, 1e6)
        check_number("method.nms_iou", self.nms_iou, 0, 1)
        for name in ("blend", "support", "nesting", "heat_weight"):
            check_number(f"method.{name}", getattr(self, name), 0, 10)

    def extractors(self) -> list[Extractor]:
        """The features that the method will ask scenes for."""
        return [self.features]

    def learn(self, run: Runner, data: TrainingSet) -> Learned:
        """The paper's stages."""
        raise NotImplementedError

    def frontend(self, run: Runner, dataset: Dataset) -> Frontend:
        """Choose the framing, and fit the extractors to the images. It has no proposer yet."""
        framing, tiling = choose_framing(dataset)
        dataset, device = as_trained(dataset, tiling, run.seed), run.root_device
        object_px = framing.small_object_px(dataset)
        adapted = [one.adapt(object_px, framing.pixels, device) for one in self.extractors()]
        unfitted = Frontend(framing, adapted, Proposer()).to(device)
        images = _Unlabelled(dataset.samples[: steady_count(len(dataset))], device)
        extractors = run.once("extractors", _fit_extractors, images, unfitted, run.seed)
        return Frontend(framing, extractors, Proposer(), tiling).to(device)

    def prepare(
        self, run: Runner, dataset: Dataset, frontend: Frontend | None = None, hold_out: bool = True
    ) -> TrainingSet:
        """Fit the proposer, and compute the maps and proposals."""
        frontend = frontend or self.frontend(run, dataset)
        images = as_trained(dataset, frontend.tiling, run.seed)
        data = TrainingSet(images, Scenes(run, frontend, images.samples), hold_out, dataset)
        data = data.with_proposer(self.proposals.fit(data).adapt(frontend.framing.pixels))
        data.scenes.fill()
        return data

    def fit(self, run: Runner, dataset: Dataset, folds: int = 1) -> Detector:
        """Train on a dataset from `trainable`."""
        return self.fit_and_validate(run, dataset, folds)[0]

    def fit_and_validate(
        self, run: Runner, dataset: Dataset, folds: int
    ) -> tuple[Detector, Validation]:
        """The detector, and the predictions that it is calibrated on.

        With one fold, they come from its own linear models, solved again without 15% of the images.
        With more, the whole method is trained again without each fold.
        """
        frontend = self.frontend(run, dataset)
        data = self.prepare(run, dataset, frontend, hold_out=folds == 1)
        detector, twin = self._detectors(data, learned := self.learn(run, data))
        if folds == 1:
            validation = Validation.of(run, twin, dataset, data.held_photos)
        else:
            alike = replace(self, proposals=self.proposals.like(detector.frontend.proposer))
            validation = Validation.join(dataset, list(alike._folds(run, dataset, frontend, folds)))
        calibration = fit_calibration(validation.curves(), detector.calibration)
        labelled = run.once("labelled objects", remember_objects, data)
        objects = sum(map(len, data.objects))
        final = calibration if folds == 1 else tempered(calibration, objects)
        detector = replace(detector, calibration=final, labelled=labelled).to(data.device)
        if folds == 1 and learned.without:
            validation = replace(validation, others=_review(run, data, detector, learned.without))
        return detector, validation.calibrated(calibration)

    def _folds(
        self, run: Runner, dataset: Dataset, frontend: Frontend, count: int
    ) -> Iterator[Validation]:
        folds = assign_folds(dataset, count, run.seed)
        for number, held in enumerate(folds, 1):
            others = sorted(set(range(len(dataset))) - set(held))
            rest = replace(dataset, samples=[dataset[index] for index in others])
            if can_train(rest):
                if run.trainer.is_global_zero:
                    print(f"Fold {number} of {len(folds)}")
                data = self.prepare(run, trainable(rest)[0], frontend, hold_out=False)
                detector, _ = self._detectors(data, self.learn(run, data))
                yield Validation.of(run, detector, dataset, held)

    def _detectors(self, data: TrainingSet, learned: Learned) -> tuple[Detector, Detector]:
        """The detector before calibration, and its twin with the validation head."""
        run, dataset = data.scenes.run, data.photos
        detector = Detector(
            replace(data.scenes.frontend, extractors=[e.for_testing() for e in data.extractors]),
            learned.head,
            learned.refiners,
            Suppression(self.nms_iou, self.blend, self.support, self.nesting),
            Calibration(dict.fromkeys(dataset.classes, self.default_threshold)),
            dict(zip(dataset.classes, dataset.category_ids)),
            dataset.keypoint_names,
            {name: mean.tolist() for name, mean in mean_keypoints(dataset).items()},
            image_hashes(dataset.samples),
            exclusion=Exclusion.fit(dataset),
            learned_masks=any(mask for image in dataset for mask in image.masks),
            edges=learn_edges(data, self.edges, self.heat_weight),
        ).to(data.device)
        twin = replace(detector, head=learned.validation_head).to(data.device)
        if self.dense_transfer:  # Not for the twin, since it holds keypoints of held-out objects.
            detector = replace(detector, dense=run.once("masks", fit_dense_transfer, data))
        return detector.to(data.device), twin
