"""Training Mid-level Elements, stage by stage in the paper's order."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from detect.errors import InputError, check_choice, check_count, check_flag, check_number
from detect.features import Backbone, Extractor, Fc7, Hog
from detect.linear import Linear
from detect.linear.boxes import BoxRegressor
from detect.midlevel.averaging import MeanPooler
from detect.midlevel.classifier import Examples, Labelling, Scaling, fit_box_regressor
from detect.midlevel.detector import MidLevelDetector, Pooler
from detect.midlevel.embedding import Embedding
from detect.midlevel.examples import Budget, first_examples, gather, hard_negatives, near_objects
from detect.midlevel.mining import MINERS, fire, mine
from detect.midlevel.patches import Bags, negative_bags, positive_bags, sample_windows
from detect.midlevel.pictures import (
    AVERAGED_FIRINGS,
    Elements,
    take_pictures,
    telling_elements,
)
from detect.midlevel.pooling import MaxPooler
from detect.records import concatenate
from detect.structures import Dataset
from detect.training.examples import TrainingSet
from detect.training.keys import code, generator, sample
from detect.training.method import Method
from detect.training.passes import METHOD_CODE
from detect.training.scenes import MOST_PIXELS, Framing
from detect.training.stages import Stage

MOST_ELEMENTS, MOST_LOCALISERS = 500, 50
SCALING_IMAGES = 1000


@dataclass(eq=False)
class MidLevel(Method):
    """`conf/method/midlevel.yaml` describes each setting."""

    features: Extractor
    elements: int | str = "auto"
    localisers: int | str = "auto"
    miner: str = "means"
    regions: int = 7
    window_cells: int | str = "auto"
    dimensions: int = 256
    reach: float = 1.5
    positive_iou: float | str = "auto"
    negative_iou: float | str = "auto"
    C: float | str = "auto"
    box_regression: bool = True
    box_penalty: float = 2.0
    rescore: bool | str = "auto"
    nms_iou: float = 0.3
    blend: float | str = "auto"
    support: float | str = "auto"
    nesting: float | str = "auto"

    usual_threshold = -0.3
    usual = {
        "window_cells": (6, 1),
        "positive_iou": (0.75, 0.7),
        "negative_iou": (0.3, 0.4),
        "C": (0.3, 0.4),
        "rescore": (False, True),
        "blend": (0.5, 0.25),
        "support": (0.3, 0.25),
        "nesting": (0.0, 0.75),
    }

    def __post_init__(self) -> None:
        super().__init__()
        if not isinstance(self.features, Hog | Backbone):
            raise InputError("method=midlevel takes features=hog, fc7, dinov2 or timm, not sift")
        check_count("method.elements", self.elements, auto=True)
        check_count("method.localisers", self.localisers, 0, auto=True)
        check_choice("method.miner", self.miner, MINERS)
        check_choice("method.regions", self.regions, (5, 7))
        check_choice("method.window_cells", self.window_cells, ("auto", *range(1, 7)))
        check_count("method.dimensions", self.dimensions)
        check_number("method.reach", self.reach, 1, 3)
        check_number("method.positive_iou", self.positive_iou, 0.5, 1, auto=True)
        check_number("method.negative_iou", self.negative_iou, 0.01, 0.5, auto=True)
        check_number("method.C", self.C, 1e-6, 1e6, auto=True)
        check_flag("method.box_regression", self.box_regression)
        check_number("method.box_penalty", self.box_penalty, 1e-6, 1e6)
        self.check_suppression()
        check_choice("method.rescore", self.rescore, ("auto", True, False))

    @property
    def labelling(self) -> Labelling:
        return Labelling(*map(self.setting, ("positive_iou", "negative_iou", "C")))

    def extractors(self, dataset: Dataset, framing: Framing) -> list[Extractor]:
        features = self.features
        if isinstance(features, Fc7):
            return [replace(features, dense=True)]
        if isinstance(features, Hog) and features.upsample == "auto":
            # Up to twice, in half octaves, until most objects of each class span 64 px.
            wanted = 64 / framing.small_object_px(dataset)
            upsample = 2 ** (min(max(math.ceil(2 * math.log2(wanted)), 0), 2) / 2)
            return [
                replace(features, upsample=min(upsample, math.sqrt(MOST_PIXELS / framing.pixels)))
            ]
        return [features]

    def learn(self, data: TrainingSet) -> tuple[MidLevelDetector, MidLevelDetector]:
        classes = len(data.classes)
        embedding, elements, element_labels = self.find_elements(data)
        pooler = self.make_pooler(data, embedding, elements.weights)
        scaling, budget, first, hard = self.find_examples(data, pooler)
        both = concatenate(self.train_svms(first, hard, scaling, budget, classes))
        svms, probe = both[0::2], both[1::2]
        penalty = self.box_penalty

        def regress(label: int) -> BoxRegressor:
            near = near_objects((first[i] for i in data.images_with(label)), label, self.seed)
            return fit_box_regressor(near, label, scaling, penalty)

        regressors = self.stage(
            "box regression",
            regress,
            classes if self.box_regression else 0,
            (first, scaling, penalty),
            threaded=False,
        )
        telling = telling_elements(pooler.element_weights(svms.weight / scaling.gains))
        pictures = self.stage(
            "pictures",
            lambda _: take_pictures(data, elements, telling, embedding.size_cells),
            1,
            (first, telling),
            threaded=False,
        )[0]
        detector = MidLevelDetector(
            data.classes,
            pooler,
            element_labels,
            scaling.floors,
            svms,
            list(regressors),
            self.setting("rescore"),
            self.suppression,
            pictures,
        )
        return detector, replace(detector, svms=probe)

    def find_elements(self, data: TrainingSet) -> tuple[Embedding, Elements, Tensor]:
        """Whiten, mine, and keep each class's top elements. Also returns each one's class."""
        needs = code(*METHOD_CODE), data, self.window_cells, self.dimensions
        whitening = self.stage("whitening", lambda _: self.whiten(data), 1, needs, threaded=False)
        # Mining ranks at least the usual numbers, so asking for fewer does not repeat it.
        ranked = [
            max(usual, 0 if isinstance(given, str) else given)
            for usual, given in ((MOST_ELEMENTS, self.elements), (MOST_LOCALISERS, self.localisers))
        ]
        mined = self.stage(
            "mining",
            lambda label: self.mine(data, label, whitening[0], *ranked),
            len(data.classes),
            (whitening, self.miner, self.reach, ranked),
            threaded=False,
        )
        kept = []
        for (parts, wholes), objects in zip(mined, map(len, data.objects)):
            count = (
                min(MOST_ELEMENTS, 20 + 4 * objects)
                if isinstance(self.elements, str)
                else self.elements
            )
            extra = (
                min(MOST_LOCALISERS, objects)
                if isinstance(self.localisers, str)
                else self.localisers
            )
            kept.append(concatenate([parts[:count], wholes[:extra]]))
        counts = torch.tensor([len(own.weights) for own in kept], device=data.device)
        return whitening[0], concatenate(kept), torch.repeat_interleave(counts)

    def whiten(self, data: TrainingSet) -> Embedding:
        size = self.setting("window_cells")
        return Embedding.fit(sample_windows(data, size, 40_000), size, self.dimensions)

    def mine(
        self, data: TrainingSet, label: int, embedding: Embedding, count: int, localisers: int
    ) -> tuple[Elements, Elements]:
        """A class's ranked elements, and its ranked localisation elements."""
        random = generator(self.seed, "mining", label)
        size = 320 if embedding.size_cells > 2 else 128
        parts, wholes = positive_bags(data, label, embedding, self.reach, size, random)
        negatives = negative_bags(data, label, embedding, size, random)

        def from_bags(bags: Bags, wanted: int) -> Elements:
            seeds = wanted * min(max(len(bags) // 32, 2), 8)
            weights = mine(bags.vectors, bags.images, negatives, self.miner, seeds, wanted, random)
            top = fire(weights, bags.vectors, AVERAGED_FIRINGS).top
            top = top[:, torch.arange(AVERAGED_FIRINGS) % top.shape[1]]
            return Elements(
                weights, bags.images[top // bags.boxes.shape[1]], bags.boxes.flatten(0, 1)[top]
            )

        return from_bags(parts, count), from_bags(wholes, localisers)

    def make_pooler(self, data: TrainingSet, embedding: Embedding, elements: Tensor) -> Pooler:
        if isinstance(self.features, Hog):
            return MaxPooler(embedding, elements, self.regions, self.reach)

        def decorrelate(_: int) -> MeanPooler:
            windows = sample_windows(data, embedding.size_cells, 16_000, on_objects=0.5)
            return MeanPooler.fit(embedding, elements, self.regions, embedding.of_windows(windows))

        needs = code(*METHOD_CODE), data, embedding, elements, self.regions
        return self.stage("whitening", decorrelate, 1, needs, threaded=False)[0]

    def find_examples(
        self, data: TrainingSet, pooler: Pooler
    ) -> tuple[Scaling, Budget, Stage[Examples], Stage[Examples]]:
        """Pool the first examples, fit rough SVMs to them, and mine one round of hard negatives."""
        needs, labelling = (code(*METHOD_CODE), data, pooler), self.labelling
        first = self.stage("examples", lambda i: first_examples(data, i, pooler), len(data), needs)

        def fit_scaling(_: int) -> Scaling:
            random = generator(self.seed)
            images = sample(len(data), SCALING_IMAGES, random).tolist()
            pooled = gather((first[index] for index in images), labelling).pooled
            return pooler.scaling(pooled[sample(len(pooled), 4000, random)])

        scaling = self.stage("scaling", fit_scaling, 1, (first, labelling), threaded=False)[0]
        budget = Budget.choose(data, len(scaling.floors), self.memory)
        rough = concatenate(self.train_svms(first, None, scaling, budget, len(data.classes)))
        settings = pooler, scaling.floors, rough, labelling, budget.hard_per_image
        hard = self.stage(
            "hard negatives",
            lambda index: hard_negatives(data, index, *settings),
            len(data),
            (first, labelling, budget),
        )
        return scaling, budget, first, hard

    def train_svms(
        self,
        first: Stage[Examples],
        hard: Stage[Examples] | None,
        scaling: Scaling,
        budget: Budget,
        classes: int,
    ) -> list[Linear]:
        """Each rank solves its share of the classes in one batch. `hard` adds their probes."""
        labelling, ranks = self.labelling, min(classes, self.trainer.world_size)

        def solve(labels: list[int]) -> list[Linear]:
            examples = concatenate([gather(first, labelling, budget.stride), *(hard or [])])
            return labelling.fit(examples, scaling, labels, probe=hard is not None)

        shares = [range(rank, classes, ranks) for rank in range(ranks)]
        needs = first, hard, labelling, budget
        return list(self.batched_stage("svms", solve, classes, needs, shares, threaded=False))
