"""The base of both methods: everything around the stages that a paper describes."""

from dataclasses import replace
from typing import Any, ClassVar

from detect.errors import check_number
from detect.evaluation import best_thresholds, mean_keypoints
from detect.features import Backbone, Extractor
from detect.structures import Dataset
from detect.training.examples import TrainingSet
from detect.training.passes import Passes
from detect.training.scenes import Framing
from detect.training.suppression import Suppression
from detect.training.trained import Detector, Trained


class Method(Passes):
    features: Extractor
    nms_iou: float
    usual: ClassVar[dict[str, tuple[Any, Any]]]
    """What `auto` means for some settings: with the paper's features, and with a backbone."""
    usual_threshold: ClassVar[float]
    """Stands in for a class's display threshold where no held-out object was found."""

    def setting(self, name: str) -> Any:
        """A setting whose `auto` depends on the kind of feature."""
        given = getattr(self, name)
        return self.usual[name][isinstance(self.features, Backbone)] if given == "auto" else given

    @property
    def suppression(self) -> Suppression:
        return Suppression(*map(self.setting, ("nms_iou", "blend", "support", "nesting")))

    def check_suppression(self) -> None:
        check_number("method.nms_iou", self.nms_iou, 0, 1)
        for name in ("blend", "support", "nesting"):
            check_number(f"method.{name}", getattr(self, name), 0, 10, auto=True)

    def extractors(self, dataset: Dataset, framing: Framing) -> list[Extractor]:
        """The features that the method will ask scenes for."""
        raise NotImplementedError

    def learn(self, data: TrainingSet) -> tuple[Detector, Detector]:
        """The detector, and a probe whose linear models have not seen `data.held_out`."""
        raise NotImplementedError

    def prepare(self, dataset: Dataset) -> TrainingSet:
        framing = Framing.choose(dataset)
        extractors = [
            self.fit_extractor(extractor, dataset.samples, framing)
            for extractor in self.extractors(dataset, framing)
        ]
        scene, key = self.scenes(dataset.samples, framing, extractors, self.seed)
        return TrainingSet(dataset, framing, extractors, scene, key, self.seed, self.root_device)

    def fit(self, dataset: Dataset) -> Trained:
        """Train on a dataset from `trainable`."""
        data = self.prepare(dataset)
        detector, probe = self.learn(data)
        model = Trained(
            probe,
            data.framing,
            [extractor.for_testing() for extractor in data.extractors],
            self.seed,
            dict(zip(dataset.classes, dataset.category_ids)),
            dict.fromkeys(dataset.classes, self.usual_threshold),
            dataset.keypoint_names,
            mean_keypoints(dataset),
        )
        held_out = replace(dataset, samples=[dataset[index] for index in data.held_out])
        found = self.find_all("thresholds", model, held_out.samples).detections
        thresholds = model.thresholds | (best_thresholds(held_out, found) if found else {})
        return replace(model, detector=detector, thresholds=thresholds)
