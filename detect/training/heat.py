"""Learning heat, and choosing the objects that heat, votes and edges learn from.

None of the three sees any held-out images, so one fit serves both the model that thresholds are
chosen with and the final one. Each is also solved without each fold, from the same sums.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from detect.boxes import areas, enlarge, share_inside, sides
from detect.devices import product, send
from detect.errors import InputError
from detect.features import Extractor, FeatureMap
from detect.features.heat import Heat, cell_centres, looks_of
from detect.features.subspace import top_directions
from detect.hashing import generator, sample
from detect.linear import Linear
from detect.linear.rectified import products, solve_folds
from detect.scenes import Scene
from detect.threads import on_device, on_threads
from detect.training.examples import TrainingSet

MOST_OBJECTS = 4000
"""Over all classes. Images are taken until each class has its share."""
CELLS, CELLS_PER_OBJECT = 80_000, 250
DIMENSIONS, CLUSTERS, CLUSTERED_CELLS = 256, 1024, 16_000
LEAST_COSINE = 0.14
"""From which a cell responds to the centre of a cluster."""
PENALTY = 0.04
LEAST_COMPLETE = 0.3
"""If a smaller share of the images is labelled for every class, all of them give background."""


@dataclass(frozen=True, eq=False)
class Lesson:
    """One training image and its n objects."""

    scene: Scene
    boxes: Tensor
    """(n, 4) in pixels."""
    labels: Tensor
    unsure: Tensor
    """(m, 4) difficult objects and crowds."""
    fold: int
    random: torch.Generator

    @property
    def level(self) -> FeatureMap:
        return self.scene.pyramid()[0]

    def coverage(self, boxes: Tensor) -> Tensor:
        """(cells, n) the share of each cell that lies in each of some boxes."""
        points = self.points()
        return share_inside(torch.cat([points - 0.5, points + 0.5], 1), self.level.to_cells(boxes))

    def points(self) -> Tensor:
        """(cells, 2) their centres."""
        x, y = cell_centres(self.level.values[..., 0])
        return torch.cartesian_prod(y, x).flip(1)

    def owned(self) -> Tensor:
        """(cells, n) `coverage` of the objects, less what smaller objects cover."""
        order = areas(self.boxes).argsort(stable=True)
        covered = self.coverage(self.boxes[order]).cumsum(1).clamp(max=1)
        return F.pad(covered, (1, 0)).diff(dim=1)[:, order.argsort()]

    def distances(self, points: Tensor, boxes: Tensor) -> Tensor:
        """(..., 4) in cells, from points to the left, top, right and bottom of boxes in pixels."""
        low, high = self.level.to_cells(boxes).chunk(2, -1)
        return torch.cat([points - low, high - points], -1)

    def draw(self, weights: Tensor, count: int) -> Tensor:
        """(count,) places in (m,) weights, by systematic sampling."""
        totals = (weights + 1e-9).cumsum(0)
        steps = (torch.arange(count) + torch.rand(1, generator=self.random)) / count
        places = torch.searchsorted(totals, send(steps, weights.device) * totals[-1])
        return places.clamp(max=len(weights) - 1)


class Lessons:
    """The images to learn from: enough for each class, and some that show nothing."""

    def __init__(self, data: TrainingSet) -> None:
        self.data, self.images = data, []
        counts, held_out = [0] * len(data.classes), set(data.held_out)
        share, empty = max(50, MOST_OBJECTS // len(counts)), 0
        for index in sample(len(data), len(data), generator(data.seed, "lessons")).tolist():
            labels = data.labels[index].values()
            wanted = any(counts[n] < share for n in labels) if labels else empty < 200
            if wanted and index not in held_out:
                self.images.append(index)
                empty += not labels
                for label in labels:
                    counts[label] += 1
        self.objects = sum(counts)
        self.folds = {index: n for n, fold in enumerate(data.image_folds) for index in fold}
        complete = sum(not data.dataset[index].unlabelled for index in self.images)
        self.needs_background = complete < LEAST_COMPLETE * len(self.images)

    def each(self, total: int, most: int) -> int:
        """How many rows an object gives, for about `total` in all."""
        return min(most, math.ceil(total / self.objects))

    def width(self, most: int) -> int:
        """How many projections a regression gets. Few objects gain nothing from many."""
        return min(most, max(256, 4 * self.objects))

    def gather(
        self,
        name: str,
        rows: Callable[[Lesson], tuple[Tensor, ...]],
        empty: bool = False,
        most: int | None = None,
    ) -> list[Tensor]:
        """The joined `rows` of the images with objects, and if `empty` of the others too.

        Last comes (n, folds) whether each row is in each fold.
        """
        data = self.data

        def one(index: int) -> tuple[Tensor, ...]:
            truth, own = data.truth(index), data.labels[index]
            # After an image's own objects comes the crowd that stands for its unlabelled classes.
            known = len(data.dataset[index].boxes) if self.needs_background else None
            unsure = truth.boxes[:known][truth.difficult[:known].any(1)]
            labels = send(list(own.values()), data.device, torch.int64)
            boxes, random = data.boxes(index, list(own)), generator(data.seed, name, index)
            lesson = Lesson(data.scenes[index], boxes, labels, unsure, self.folds[index], random)
            columns = on_device(data.device, rows, lesson)
            fold = torch.arange(len(data.image_folds), device=data.device) == lesson.fold
            return *columns, fold.expand(len(columns[0]), -1)

        images = [index for index in self.images if empty or data.labels[index]]
        return [torch.cat(pieces) for pieces in zip(*on_threads(one, images[:most]))]


def _cells(lesson: Lesson, per_image: int, per_object: int, classes: int) -> tuple[Tensor, ...]:
    """Cells from all over, and as many around each object of any size, and their heat."""
    owned, around = lesson.owned(), lesson.coverage(enlarge(lesson.boxes, 1.4))
    weights = per_image / len(owned) + per_object * (around / (around.sum(0) + 1e-6)).sum(1)
    sure = (lesson.coverage(lesson.unsure).sum(1) < 0.5) | (owned.sum(1) > 0.5)
    chosen = lesson.draw(weights * sure, per_image + per_object * len(lesson.boxes))

    owned = owned[chosen]
    distances = lesson.distances(lesson.points()[chosen, None], lesson.boxes).relu()
    depths = distances / sides(lesson.level.to_cells(lesson.boxes)).clamp(min=1e-3).repeat(1, 2)
    centre = (4 * depths[..., :2] * depths[..., 2:]).prod(2, keepdim=True)
    own_class = F.one_hot(lesson.labels, classes).expand(len(chosen), -1, -1)
    channels = torch.ones_like(centre), centre, (1 - 3 * depths).relu(), distances.log1p()
    heat = (owned[:, None] @ torch.cat([*channels, own_class], 2))[:, 0]
    return lesson.level.values.flatten(0, 1)[chosen], heat


def _whitening(values: Tensor) -> tuple[Linear, Tensor]:
    rows = F.normalize(values.float(), dim=1)
    mean = rows.mean(0)
    basis = top_directions(rows.sub_(mean), min(DIMENSIONS, *rows.shape))
    variances, directions = torch.linalg.eigh((rows @ basis).T @ (rows @ basis) / len(rows))
    weight = (basis @ directions).T.contiguous()
    return Linear(weight, -weight @ mean), (variances + 0.1 * variances.mean() + 1e-9).rsqrt()


def _cluster_centres(vectors: Tensor, count: int) -> Tensor:
    """Spherical k-means of shuffled unit vectors."""
    centres = vectors[:count]
    for _ in range(3):
        nearest = product(vectors, centres.T).argmax(1)
        centres = F.normalize(centres.index_add(0, nearest, vectors), dim=1)
    return centres


def fit_heat(data: TrainingSet) -> list[Heat]:
    """One without each fold of the images, and last the one from all of them.

    Heat is cleaner on the images that it was fitted to. Votes and edges would trust it too much,
    so they learn from each image through the heat that has not seen it.
    """
    lessons = Lessons(data)
    per_object = lessons.each(CELLS // 2, CELLS_PER_OBJECT // 2)
    per_image = min(3 * CELLS_PER_OBJECT, math.ceil(CELLS / 2 / len(lessons.images)))
    values, heat, folds = lessons.gather(
        "heat", lambda one: _cells(one, per_image, per_object, len(data.classes)), empty=True
    )
    some = send(sample(len(values), CLUSTERED_CELLS, generator(data.seed, "heat")), data.device)
    components, gains = _whitening(values[some])
    white = torch.cat([looks_of(own, components, gains)[1].clone() for own in values.split(4096)])
    centres = _cluster_centres(white[some], min(lessons.width(CLUSTERS), 1 + len(some) // 8))
    projections = Linear(centres, centres.new_full((len(centres),), -LEAST_COSINE))
    by_fold = [
        products(projections, white[own], heat[own], torch.ones_like(heat[own, 0]))
        for own in folds.T
    ]
    regressors = solve_folds(projections, by_fold, PENALTY / lessons.objects)
    return [Heat(components, gains, regressor) for regressor in regressors]


def learn_heat(data: TrainingSet) -> list[Heat]:
    """`fit_heat` as a stage, after the maps."""
    data.scenes.run.run(*data.scenes.maps)
    return data.scenes.run.once("heat", fit_heat, data)


def is_backbone(features: Extractor) -> bool:
    return features.pretrained and "map" in features.provides


def check_dense(setting: str, features: Extractor) -> None:
    if "map" not in features.provides:
        raise InputError(
            f"{setting} needs one dense map, which features={features.kind} does not give; "
            "use a backbone, such as features=dinov2"
        )
