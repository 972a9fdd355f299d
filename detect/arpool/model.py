"""Training Adaptive Region Pooling, stage by stage in the paper's order."""

import math
from dataclasses import dataclass, replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from detect.arpool.detector import RegionPoolingDetector
from detect.arpool.exemplars import Exemplars, choose_exemplars
from detect.arpool.matching import Matches, around_objects
from detect.arpool.parts import crop, discover_parts
from detect.arpool.pooling import Poolers, map_pooler, pool
from detect.arpool.rows import stack
from detect.arpool.svr import MOST_MATCHES, SvrTrainer
from detect.arpool.transfer import Portraits, union
from detect.boxes import mirror, sides
from detect.errors import InputError, check_choice, check_count, check_flag, check_number
from detect.features import Backbone, Extractor, Fc7, Sift, layouts
from detect.linear import Linear
from detect.linear.boxes import BoxRegressor
from detect.records import concatenate
from detect.structures import Dataset
from detect.training.examples import TrainingSet
from detect.training.keys import code, generator, sample
from detect.training.method import Method
from detect.training.passes import METHOD_CODE
from detect.training.scenes import Framing
from detect.training.stages import Stage

MOST_CLUSTERED, MOST_REGRESSION_ROWS = 1500, 2500
TESTING = "vote", "rescore", "finalists", "transfer"
"""Settings that, like N, reach only the detector and no stage of training."""
MOST_TRUE_BOXES = 4
"""Of one image and class."""


def _padded(masks: Tensor, count: int) -> Tensor:
    return F.pad(masks, (0, 0, 0, 0, 0, count - len(masks)))


@dataclass(eq=False)
class RegionPooling(Method):
    """`conf/method/arpool.yaml` describes each setting."""

    features: Extractor
    N: int = 20
    N_train: int = 50
    L: int = 10
    exemplars: int | str = "auto"
    pooling: str = "region"
    matching: str = "features"
    matching_words: int | str = "auto"
    part_overlap: float = 0.2
    whole_box: bool = True
    context: bool = True
    true_boxes: bool = True
    near_misses: int | str = "auto"
    mirror: bool = True
    likeness: float = 0.7
    vote: bool = True
    rescore: bool = True
    finalists: int | str = "auto"
    transfer: str = "pose"
    box_regression: bool = True
    box_penalty: float = 2.0
    C: float = 0.5
    epsilon: float = 0.05
    nms_iou: float = 0.3
    blend: float | str = "auto"
    support: float | str = "auto"
    nesting: float | str = "auto"

    usual_threshold = 0.4
    usual = {
        "near_misses": (0, 16),
        "finalists": (20, 40),
        "blend": (0.1, 0.05),
        "support": (0.0, 0.05),
        "nesting": (0.0, 0.15),
    }

    def __post_init__(self) -> None:
        super().__init__()
        if not isinstance(self.features, Sift | Backbone):
            raise InputError("method=arpool takes features=sift, fc7, dinov2 or timm, not hog")
        for name in ("N", "N_train", "L"):
            check_count(f"method.{name}", getattr(self, name))
        for name in (
            "whole_box",
            "context",
            "true_boxes",
            "mirror",
            "vote",
            "rescore",
            "box_regression",
        ):
            check_flag(f"method.{name}", getattr(self, name))
        for name in ("part_overlap", "likeness", "epsilon"):
            check_number(f"method.{name}", getattr(self, name), 0, 1)
        check_count("method.exemplars", self.exemplars, auto=True)
        check_count("method.matching_words", self.matching_words, auto=True)
        check_choice("method.transfer", self.transfer, ("pose", "score"))
        check_count("method.near_misses", self.near_misses, 0, auto=True)
        self.check_suppression()
        check_count("method.finalists", self.finalists, auto=True)
        check_choice("method.pooling", self.pooling, ("region", "spm"))
        check_choice("method.matching", self.matching, ("features", "sift"))
        check_number("method.box_penalty", self.box_penalty, 1e-6, 1e6)
        check_number("method.C", self.C, 1e-6, 1e6)

    def extractors(self, dataset: Dataset, framing: Framing) -> list[Extractor]:
        needs_sift = self.matching == "sift" and not isinstance(self.features, Sift)
        return [self.features, Sift(words=self.matching_words)] if needs_sift else [self.features]

    def learn(self, data: TrainingSet) -> tuple[RegionPoolingDetector, RegionPoolingDetector]:
        base, classes = (code(*METHOD_CODE), data), len(data.classes)
        chosen = self.stage(
            "exemplars", partial(self.cluster, data), classes, (base, self.exemplars)
        )
        parts = self.stage(
            "parts",
            lambda label: concatenate([self.describe(data, *one) for one in chosen[label]]),
            classes,
            (chosen, self.L, self.pooling, self.part_overlap, self.whole_box, self.context),
        )
        exemplars = concatenate(list(parts))
        matches = self.stage(
            "matching",
            partial(self.match, data, exemplars),
            len(data),
            (chosen, exemplars.areas, self.N_train, self.true_boxes, self.setting("near_misses")),
        )
        svrs = self.batched_stage(
            "svrs",
            partial(self.train_svrs, data, exemplars, matches),
            len(exemplars),
            (parts, matches, self.C, self.epsilon, self.mirror, self.likeness),
            self.groups(data, exemplars),
        )
        regressors = self.stage(
            "box regression",
            partial(self.train_box_regressor, data),
            classes if self.box_regression else 0,
            (base, self.box_penalty),
        )
        final, probe = (concatenate(models) for models in zip(*svrs))
        detector = RegionPoolingDetector(
            data.classes,
            exemplars,
            final,
            list(regressors),
            candidates=self.N,
            suppression=self.suppression,
            **{name: self.setting(name) for name in TESTING},
        )
        return detector, replace(detector, svrs=probe)

    def cluster(self, data: TrainingSet, label: int) -> list[tuple[int, int, float, float]]:
        """Choose a class's exemplars.

        Returns:
            Each one's image, its number in it, and the mean and spread of its similarities.
        """
        objects, count = data.objects[label], self.exemplars
        if isinstance(count, int) and count > len(objects):
            raise InputError(
                f"method.exemplars is {count}, but class {data.classes[label]!r} has only "
                f"{len(objects)} training objects; lower it, or use auto"
            )
        most = max(MOST_CLUSTERED, 0 if isinstance(count, str) else count)
        kept = sample(len(objects), most, generator(self.seed, label)).sort().values
        objects = [objects[index] for index in kept.tolist()]
        boxes = torch.stack([data.boxes(image)[number] for image, number in objects])
        pyramids = torch.cat(
            [
                pool(map_pooler(data.scene(image), -1), box[None], layouts.PYRAMID).to_dense()
                for (image, _), box in zip(objects, boxes)
            ]
        )
        similarity = (pyramids @ pyramids.T).clamp(min=0)
        points = torch.tensor(
            [data.dataset[i].keypoints[n, :, 2].count_nonzero() for i, n in objects]
        )
        masked = torch.tensor([data.dataset[i].masks[n] is not None for i, n in objects])
        preferred = (points > 0) & (points >= 0.7 * points.max()) if points.any() else masked
        chosen = choose_exemplars(
            similarity, None if isinstance(count, str) else count, preferred.to(data.device)
        )
        spreads, means = torch.std_mean(similarity[chosen], 1)
        return [
            (*objects[i], *pair)
            for i, *pair in zip(chosen.tolist(), means.tolist(), spreads.tolist())
        ]

    def describe(
        self, data: TrainingSet, image: int, number: int, mean: float, spread: float
    ) -> Exemplars:
        """Discover one exemplar's parts, and record what matching and transfer need."""
        scene, box, labelled = data.scene(image), data.boxes(image)[number], data.dataset[image]
        parts = discover_parts(scene.regions(), box, self.L, self.part_overlap)
        appearance, pyramid = (
            pool(map_pooler(scene, -1), box[None], layout).to_dense()
            for layout in (layouts.WHOLE, layouts.PYRAMID)
        )
        return Exemplars(
            labels=labelled.labels[[number]],
            boxes=box[None],
            appearance=appearance,
            areas=union(parts).float().mean()[None] * sides(box).prod(),
            poses=Linear(pyramid, torch.tensor([-mean])),
            spreads=torch.tensor([max(spread, 1e-6)]),
            layouts=self.layout(parts.cpu())[None],
            portraits=Portraits.of(
                labelled, number, _padded(parts, self.L), crop(scene.image(), box)
            ),
        )

    def layout(self, parts: Tensor) -> Tensor:
        masks = layouts.from_parts(parts)
        if self.whole_box or not len(parts):
            masks = torch.cat([layouts.WHOLE, masks])
        masks = layouts.PYRAMID if self.pooling == "spm" else _padded(masks[: self.L], self.L)
        return torch.cat([masks, layouts.CONTEXT]) if self.context else masks

    def match(self, data: TrainingSet, exemplars: Exemplars, index: int) -> list[Matches]:
        """For each class, the boxes that one image gives its exemplars to learn from."""
        scene, random, matches = data.scene(index), generator(self.seed, "near", index), []
        similarity, boxes = (
            exemplars.similarities(Poolers(scene), scene.regions()),
            scene.regions().boxes,
        )
        for label in range(len(data.classes)):
            own, truth = similarity[exemplars.of_class(label)], data.truth(index, label)
            near = around_objects(boxes, truth, len(own), self.setting("near_misses"), random)
            true = truth.boxes[: MOST_TRUE_BOXES * self.true_boxes].expand(len(own), -1, 4)
            matches.append(
                Matches.find(own, boxes, truth, self.N_train, torch.cat([near, true], 1))
            )
        return matches

    def positive_images(self, data: TrainingSet, label: int) -> list[int]:
        images = data.images_with(label)
        most = MOST_MATCHES // self.N_train + 1
        return [images[i] for i in sample(len(images), most, generator(self.seed, label)).tolist()]

    def groups(self, data: TrainingSet, exemplars: Exemplars) -> list[list[int]]:
        """Split each class's exemplars into groups whose training rows fit in memory."""
        per_part = exemplars.appearance.shape[1]
        if isinstance(self.features, Sift | Fc7):  # A SIFT part has about 600 words, with indices.
            per_part = 1200 if isinstance(self.features, Sift) else 4096
        room = 2**31
        if data.device.type == "cuda":
            room = torch.cuda.mem_get_info(data.device)[1] // (2 * self.workers)
        groups = []
        for label in range(len(data.classes)):
            rows = 2 * self.N_train * len(self.positive_images(data, label))
            size = max(1, room // (2 * 4 * rows * per_part * exemplars.layouts.shape[1]))
            own = exemplars.of_class(label)
            groups += [group.tolist() for group in own.tensor_split(math.ceil(len(own) / size))]
        return groups

    def train_svrs(
        self,
        data: TrainingSet,
        exemplars: Exemplars,
        matches: Stage[list[Matches]],
        group: list[int],
    ) -> list[tuple[Linear, Linear]]:
        """Each exemplar's SVR, and its probe."""
        settings = self.C, self.epsilon, self.mirror, self.likeness
        trainer = SvrTrainer(
            data, matches, exemplars, torch.tensor(group, device=data.device), *settings
        )
        images = self.positive_images(data, trainer.label), data.background_images(trainer.label)
        final, probe = trainer.train(*images)
        return [(final[row], probe[row]) for row in range(len(group))]

    def train_box_regressor(self, data: TrainingSet, label: int) -> BoxRegressor:
        rows, pairs = [], []
        most = max(1, MOST_REGRESSION_ROWS // (2 * len(data.objects[label])))
        for index in self.positive_images(data, label):
            scene, pair = data.scene(index), torch.stack(data.near_misses(index, label, most))
            for view, boxes in (scene, pair), (scene.mirrored(), mirror(pair, scene.size[1])):
                rows.append(pool(map_pooler(view), boxes[0], layouts.FINE))
                pairs.append(boxes)
        proposals, truths = torch.cat(pairs, 1)
        return BoxRegressor.fit(stack(rows), proposals, truths, self.box_penalty)
