"""What both methods' training shares: everything around the stages that a paper describes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import torch

from detect.data.folds import Folds, assign_folds
from detect.errors import InputError, check_count, check_flag, check_number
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
from detect.training.examples import TrainingSet, trainable_without
from detect.training.heat import check_dense
from detect.training.labelled import remember_objects
from detect.training.passes import Scenes, photo
from detect.training.platt import fit_calibration, tempered
from detect.training.stages import Runner
from detect.training.tiles import as_trained, choose_framing
from detect.training.validation import Validation
from detect.training.views import with_views


@dataclass(frozen=True)
class Learned:
    head: Head
    refiners: Sequence[Refiner]
    twins: Sequence["Learned"] = ()
    """The same, with linear models that have not seen each of `TrainingSet.left_out`."""

    def inside(self, detector: Detector) -> Detector:
        return replace(detector, head=self.head, refiners=self.refiners)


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
    view_objects: int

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
        check_count("method.view_objects", self.view_objects, 0)
        check_number("method.nms_iou", self.nms_iou, 0, 1)
        for name in ("blend", "support", "nesting", "heat_weight"):
            check_number(f"method.{name}", getattr(self, name), 0, 10)

    @property
    def has_quick_folds(self) -> bool:
        """Whether it is enough for validation to solve the head's last linear models again."""
        return False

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
        self, run: Runner, dataset: Dataset, frontend: Frontend | None = None, folds: Folds = 1
    ) -> TrainingSet:
        """Fit the proposer, and compute the maps and proposals."""
        frontend = frontend or self.frontend(run, dataset)
        images = as_trained(dataset, frontend.tiling, run.seed)
        if not self.proposals.reads_names:  # A file of proposals has none for the views.
            images = with_views(images, frontend.framing, self.view_objects)
        data = TrainingSet(images, Scenes(run, frontend, images.samples), folds, dataset)
        data = data.with_proposer(self.proposals.fit(data).adapt(frontend.framing.pixels))
        data.scenes.fill()
        return data

    def fit(self, run: Runner, dataset: Dataset, folds: Folds = 1) -> Detector:
        """Train on a dataset from `trainable`."""
        return self.fit_and_validate(run, dataset, folds)[0]

    def fit_and_validate(
        self, run: Runner, dataset: Dataset, folds: Folds
    ) -> tuple[Detector, Validation]:
        """The detector, and the predictions that it is calibrated on."""
        if folds == "quick" and not self.has_quick_folds:
            raise InputError("data.folds=quick is only for method=midlevel on a backbone")
        frontend = self.frontend(run, dataset)
        data = self.prepare(run, dataset, frontend, folds)
        detector = self._detector(data, learned := self.learn(run, data))
        if folds == "quick":
            pieces = list(self._quick_folds(data, detector, learned.twins))
        elif folds == 1:
            twin = learned.twins[0].inside(detector).to(data.device)
            pieces = [Validation.of(run, twin, dataset, data.held_photos)]
        else:
            alike = replace(self, proposals=self.proposals.like(detector.frontend.proposer))
            pieces = list(alike._whole_folds(run, dataset, frontend, folds))
        validation = Validation.join(dataset, pieces)

        calibration = final = fit_calibration(validation.curves(), detector.calibration)
        if folds != 1:
            final = tempered(calibration, sum(map(len, data.labelled_objects())))
        labelled = run.once("labelled objects", remember_objects, data)
        detector = replace(detector, calibration=final, labelled=labelled).to(data.device)
        return self._with_transfer(data, detector), validation.calibrated(calibration)

    def _quick_folds(
        self, data: TrainingSet, detector: Detector, twins: Sequence[Learned]
    ) -> Iterator[Validation]:
        """Predict each fold with regressions and classifiers that have not seen it."""
        proposers = self.proposals.like(detector.frontend.proposer).by_fold(data)
        edges = learn_edges(data, self.edges, self.heat_weight)
        for held, twin, proposer, own in zip(data.photo_folds, twins, proposers, edges):
            if rest := trainable_without(data.photos, held):
                frontend = replace(detector.frontend, proposer=proposer.adapt(data.framing.pixels))
                model = replace(twin.inside(detector), frontend=frontend, edges=own).to(data.device)
                yield Validation.of(data.scenes.run, model, data.photos, held, rest.classes)

    def _whole_folds(
        self, run: Runner, dataset: Dataset, frontend: Frontend, count: int
    ) -> Iterator[Validation]:
        folds = assign_folds(dataset, count, run.seed)
        for number, held in enumerate(folds, 1):
            if rest := trainable_without(dataset, held):
                if run.trainer.is_global_zero:
                    print(f"Fold {number} of {len(folds)}")
                data = self.prepare(run, rest, frontend, count)
                detector = self._with_transfer(data, self._detector(data, self.learn(run, data)))
                yield Validation.of(run, detector, dataset, held, rest.classes)

    def _with_transfer(self, data: TrainingSet, detector: Detector) -> Detector:
        """Only for detectors that predict other images, since it holds the objects' keypoints."""
        if not self.dense_transfer:
            return detector
        dense = data.scenes.run.once("masks", fit_dense_transfer, data)
        return replace(detector, dense=dense).to(data.device)

    def _detector(self, data: TrainingSet, learned: Learned) -> Detector:
        dataset = data.photos
        return Detector(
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
            edges=learn_edges(data, self.edges, self.heat_weight)[-1],
        ).to(data.device)
