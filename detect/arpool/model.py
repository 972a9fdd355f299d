"""Training Adaptive Region Pooling, stage by stage in the paper's order."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import torch
import torch.nn.functional as F
from torch import Tensor

from detect.arpool.detector import RegionPoolingDetector
from detect.arpool.exemplars import Exemplars, choose_exemplars
from detect.arpool.groups import Grouping
from detect.arpool.matching import Matches, Samples, around_objects, best_matches, best_outside
from detect.arpool.parts import crop, discover_parts
from detect.arpool.pooling import Poolers, map_pooler, pool, pool_each
from detect.arpool.svr import MOST_MATCHES, SvrTrainer
from detect.arpool.transfer import Portraits, union
from detect.boxes import mirror, sides
from detect.errors import InputError, check_choice, check_count, check_flag, check_number
from detect.features import Backbone, Extractor, Sift, layouts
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
        svrs = self.train_svrs(data, exemplars, matches, parts)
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
        boxes = [data.boxes(image, [number]) for image, number in objects]
        scenes = (data.scene(image) for image, _ in objects)
        pyramids = pool_each(scenes, boxes, layouts.PYRAMID, -1).to_dense().float()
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
        scene, labelled = data.scene(image), data.dataset[image]
        (box,) = data.boxes(image, [number])
        parts = discover_parts(scene.regions(), box, self.L, self.part_overlap)
        appearance, pyramid = (
            pool(map_pooler([scene], -1), box[None], layout).to_dense().float()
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

    def match(self, data: TrainingSet, exemplars: Exemplars, index: int) -> Matches:
        """The boxes that one image gives the exemplars to learn from."""
        scene, truth = data.scene(index), data.truth(index)
        random = generator(self.seed, "near", index)
        similarity = exemplars.similarities(Poolers([scene]), scene.regions())
        proposals, labels, samples = scene.regions().boxes, data.labels[index], {}
        ious, owners = truth.overlap(proposals)
        for label in sorted(set(labels.values())):
            best = best_matches(similarity[exemplars.of_class(label)], self.N_train)
            near = around_objects(
                ious[:, label], owners[:, label], len(best), self.setting("near_misses"), random
            )
            numbers = [number for number, own in labels.items() if own == label]
            true = data.boxes(index, numbers[: MOST_TRUE_BOXES * self.true_boxes])
            boxes = proposals[near], true.expand(len(best), -1, 4), proposals[best]
            samples[label] = Samples.of(torch.cat(boxes, 1), truth, label)
        free = (ious < 0.1) & ~truth.unsure(proposals, ious)
        return Matches(samples, best_outside(similarity, free.T[exemplars.labels], self.N_train))

    def positive_images(self, data: TrainingSet, label: int) -> list[int]:
        images = data.images_with(label)
        most = MOST_MATCHES // self.N_train + 1
        return [images[i] for i in sample(len(images), most, generator(self.seed, label)).tolist()]

    def train_svrs(
        self, data: TrainingSet, exemplars: Exemplars, matches: Stage[Matches], parts: Stage
    ) -> Stage[tuple[Linear, Linear]]:
        """Each exemplar's SVR and its probe, a group of one class's exemplars at a time."""
        boxes = self.N_train + self.setting("near_misses") + MOST_TRUE_BOXES
        grouping = Grouping(exemplars, self.features, boxes, self.memory)
        images = [self.positive_images(data, label) for label in range(len(data.classes))]
        settings = self.C, self.epsilon, self.mirror, self.likeness

        def train(group: list[int]) -> list[tuple[Linear, Linear]]:
            label, own = int(exemplars.labels[group[0]]), slice(group[0], group[-1] + 1)
            step = grouping.images_at_once(group)
            trainer = SvrTrainer(data, matches, exemplars, label, own, *settings, step)
            svrs = trainer.train(images[label], data.background_images(label))
            return [(svrs[2 * row], svrs[2 * row + 1]) for row in range(len(group))]

        groups = [g for label, own in enumerate(images) for g in grouping.split(label, len(own))]
        needs, fills_gpu = (parts, matches, settings), self.memory > 0
        return self.batched_stage(
            "svrs", train, len(exemplars), needs, groups, threaded=not fills_gpu
        )

    def train_box_regressor(self, data: TrainingSet, label: int) -> BoxRegressor:
        images = self.positive_images(data, label)
        pairs = [torch.stack(data.near_misses(i, MOST_REGRESSION_ROWS // 2, label)) for i in images]
        pairs += [mirror(pair, data.scene(i).size[1]) for i, pair in zip(images, pairs)]
        scenes = chain(map(data.scene, images), (data.scene(i).mirrored() for i in images))
        rows = pool_each(scenes, [pair[0] for pair in pairs], layouts.FINE)
        proposals, truths = torch.cat(pairs, 1)
        return BoxRegressor.fit(rows, proposals, truths, self.box_penalty)
