"""Training Adaptive Region Pooling, stage by stage in the paper's order."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from detect.arpool import layouts
from detect.arpool.detector import Exemplars, RegionPoolingDetector
from detect.arpool.exemplars import choose_exemplars
from detect.arpool.matching import Matches
from detect.arpool.parts import crop, discover_parts
from detect.arpool.pooling import Poolers, map_pooler, pool
from detect.arpool.rows import stack
from detect.arpool.svr import MOST_MATCHES, SvrTrainer
from detect.arpool.transfer import Portraits, union
from detect.boxes import mirror, sides
from detect.errors import InputError, check_choice, check_count, check_flag, check_number
from detect.features import Backbone, Extractor, Fc7, Sift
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

MOST_CLUSTERED, MOST_REGRESSION_ROWS = 1500, 4000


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
    part_overlap: float = 0.2
    whole_box: bool = True
    context: bool = True
    mirror: bool = True
    likeness: float = 0.0
    vote: bool = True
    box_regression: bool = True
    box_penalty: float = 0.3
    C: float | str = "auto"
    epsilon: float = 0.1
    nms_iou: float = 0.3

    usual_threshold = 0.4

    def __post_init__(self) -> None:
        super().__init__()
        if not isinstance(self.features, Sift | Backbone):
            raise InputError("method=arpool takes features=sift, fc7, dinov2 or timm, not hog")
        for name in ("N", "N_train", "L"):
            check_count(f"method.{name}", getattr(self, name))
        for name in ("whole_box", "context", "mirror", "vote", "box_regression"):
            check_flag(f"method.{name}", getattr(self, name))
        for name in ("part_overlap", "likeness", "epsilon", "nms_iou"):
            check_number(f"method.{name}", getattr(self, name), 0, 1)
        check_count("method.exemplars", self.exemplars, auto=True)
        check_choice("method.pooling", self.pooling, ("region", "spm"))
        check_choice("method.matching", self.matching, ("features", "sift"))
        check_number("method.box_penalty", self.box_penalty, 1e-6, 1e6)
        check_number("method.C", self.C, 1e-6, 1e6, auto=True)

    def extractors(self, dataset: Dataset, framing: Framing) -> list[Extractor]:
        needs_sift = self.matching == "sift" and not isinstance(self.features, Sift)
        return [self.features, Sift()] if needs_sift else [self.features]

    def learn(self, data: TrainingSet) -> tuple[RegionPoolingDetector, RegionPoolingDetector]:
        base, classes = (code(*METHOD_CODE), data), len(data.classes)
        chosen = self.stage(
            "exemplars", lambda label: self.cluster(data, label), classes, (base, self.exemplars)
        )
        needs = base, chosen, self.L, self.pooling, self.part_overlap, self.whole_box, self.context
        parts = self.stage(
            "parts", lambda k: self.find_parts(data, k, chosen[k][0]), classes, needs
        )
        exemplars = concatenate([parts[label] for label in range(classes)])
        needs = base, exemplars.labels, exemplars.appearance, exemplars.areas, self.N_train
        matches = self.stage("matching", lambda i: self.match(data, exemplars, i), len(data), needs)
        poses = torch.cat([chosen[label][1] for label in range(classes)])
        svrs = self.batched_stage(
            "svrs",
            lambda group: self.train_svrs(data, exemplars, poses, matches, group),
            len(exemplars),
            (base, parts, matches, self.C, self.epsilon, self.mirror, self.likeness),
            self.groups(data, exemplars),
        )
        regressors = self.stage(
            "box regression",
            lambda label: self.train_box_regressor(data, label),
            classes if self.box_regression else 0,
            (base, self.box_penalty),
        )
        final, probe = (concatenate(models) for models in zip(*svrs))
        detector = RegionPoolingDetector(
            data.classes, exemplars, final, list(regressors), self.N, self.vote, self.nms_iou
        )
        return detector, replace(detector, svrs=probe)

    def cluster(self, data: TrainingSet, label: int) -> tuple[list[tuple[int, int]], Tensor]:
        """Choose a class's exemplars, as pairs of an image and an object in it."""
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
        spread, mean = torch.std_mean(similarity[chosen], 1, keepdim=True)
        poses = torch.cat([pyramids[chosen], -mean], 1) / spread.clamp(min=1e-6)
        return [objects[index] for index in chosen.tolist()], poses

    def find_parts(self, data: TrainingSet, label: int, chosen: list[tuple[int, int]]) -> Exemplars:
        def describe(image: int, number: int) -> Exemplars:
            scene, box = data.scene(image), data.boxes(image)[number]
            parts = discover_parts(scene.regions(), box, self.L, self.part_overlap)
            layout = layouts.from_parts(parts)
            if self.whole_box or not len(parts):
                layout = torch.cat([layouts.WHOLE.to(data.device), layout])[: self.L]
            layout = F.pad(layout, (0, 0, 0, 0, 0, self.L - len(layout)))
            if self.pooling == "spm":
                layout = layouts.PYRAMID.to(data.device)
            if self.context:
                layout = torch.cat([layout, layouts.CONTEXT.to(data.device)])
            parts = F.pad(parts, (0, 0, 0, 0, 0, self.L - len(parts)))
            return Exemplars(
                torch.tensor([label]),
                pool(map_pooler(scene, -1), box[None], layouts.WHOLE).to_dense(),
                union(parts).float().mean()[None] * sides(box).prod(),
                layout[None],
                Portraits.of(data.dataset[image], number, parts, crop(scene.image(), box)),
            )

        return concatenate([describe(*exemplar) for exemplar in chosen])

    def match(self, data: TrainingSet, exemplars: Exemplars, index: int) -> list[Matches]:
        scene = data.scene(index)
        similarity, boxes = exemplars.similarities(scene, Poolers(scene)), scene.regions().boxes
        return [
            Matches.find(
                similarity[exemplars.labels == k], boxes, data.truth(index, k), self.N_train
            )
            for k in range(len(data.classes))
        ]

    def positive_images(self, data: TrainingSet, label: int) -> list[int]:
        images = data.images_with(label)
        most = MOST_MATCHES // self.N_train + 1
        return [images[i] for i in sample(len(images), most, generator(self.seed, label)).tolist()]

    def groups(self, data: TrainingSet, exemplars: Exemplars) -> list[list[int]]:
        """Split each class's exemplars into groups whose training rows fit in memory."""
        room = (
            2**30
            if data.device.type == "cpu"
            else torch.cuda.mem_get_info(data.device)[1] // (3 * self.workers)
        )
        per_part = (
            4096
            if isinstance(self.features, Fc7)
            else 1200
            if isinstance(self.features, Sift)
            else exemplars.appearance.shape[1]
        )
        groups = []
        for label in range(len(data.classes)):
            rows = 2 * self.N_train * len(self.positive_images(data, label))
            size = max(1, room // (8 * rows * per_part * exemplars.layouts.shape[1]))
            groups += [g.tolist() for g in (exemplars.labels == label).nonzero()[:, 0].split(size)]
        return groups

    def train_svrs(
        self,
        data: TrainingSet,
        exemplars: Exemplars,
        poses: Tensor,
        matches: Stage[list[Matches]],
        group: list[int],
    ) -> list[tuple[Linear, Linear]]:
        label = int(exemplars.labels[group[0]])
        within = torch.tensor(group) - int((exemplars.labels < label).sum())
        usual_c = 0.3 if isinstance(self.features, Sift) else 0.1
        trainer = SvrTrainer(
            data,
            lambda index: matches[index][label][within],
            label,
            exemplars.layouts[group],
            poses[group],
            usual_c if isinstance(self.C, str) else self.C,
            self.epsilon,
            self.mirror,
            self.likeness,
        )
        pair = trainer.train(self.positive_images(data, label), data.background_images(label))
        return [
            tuple(Linear(both.weight[[row]], both.bias[[row]]) for both in pair)
            for row in range(len(group))
        ]

    def train_box_regressor(self, data: TrainingSet, label: int) -> BoxRegressor:
        rows, pairs = [], []
        most = max(1, MOST_REGRESSION_ROWS // (2 * len(data.objects[label])))
        for index in self.positive_images(data, label):
            scene, pair = data.scene(index), torch.stack(data.near_misses(index, label, most))
            for view, boxes in (scene, pair), (scene.mirrored(), mirror(pair, scene.size[1])):
                rows.append(pool(map_pooler(view), boxes[0], layouts.EDGES))
                pairs.append(boxes)
        return BoxRegressor.fit(stack(rows), *torch.cat(pairs, 1), self.box_penalty)
