"""Representative exemplars by spectral clustering, and their parts (section 2 of the paper)."""

import math
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from detect.arpool.exemplars import Exemplars
from detect.arpool.parts import crop, discover_parts
from detect.arpool.pooling import Pooler, pool, pool_each
from detect.arpool.transfer import Shapes, union
from detect.boxes import areas
from detect.errors import InputError
from detect.features import layouts
from detect.features.llc import kmeans, nearest_words
from detect.hashing import generator, sample
from detect.linear import Linear
from detect.proposals import selective_search
from detect.records import concatenate
from detect.training.examples import TrainingSet
from detect.training.stages import Stage

MOST_CLUSTERED = 1500

Chosen = tuple[int, int, float, float]
"""An exemplar's image, its number in it, and the mean and spread of its similarities."""


def _embedding(similarity: Tensor) -> tuple[Tensor, Tensor]:
    """Eigenvalues, rising, and eigenvectors of (D - S) u = λ D u on the nearest-neighbour graph.

    The full graph of inner products is nearly uniform. Its one large eigengap comes after the
    first eigenvalue, so the paper's rule would choose one exemplar.
    """
    nearest = similarity.topk(min(len(similarity), 8)).indices
    edges = torch.zeros_like(similarity).scatter_(1, nearest, 1) * similarity.clamp(min=1e-6)
    edges = torch.maximum(edges, edges.T)
    scale = edges.sum(1).rsqrt()
    values, vectors = torch.linalg.eigh(edges * scale * scale[:, None])
    return 1 - values.flip(0), vectors.flip(1) * scale[:, None]


def _eigengap(eigenvalues: Tensor) -> int:
    """The count with the largest gap after it, from 1.75√n to 2.25√n and at most 50."""
    objects = len(eigenvalues)
    low = min(round(1.75 * math.sqrt(objects)), 36, objects - 1)
    high = min(round(2.25 * math.sqrt(objects)), 50, objects - 1)
    return low + int(eigenvalues.diff()[low - 1 : high].argmax())


def choose_exemplars(similarity: Tensor, count: int | None, preferred: Tensor) -> Tensor:
    """Cluster n objects and return the one nearest to the centre of each cluster.

    Args:
        similarity: (n, n), not negative.
        count: At most n, or None for the eigengap rule.
        preferred: (n,) bool. A cluster that holds such objects is represented by one of them.
    """
    eigenvalues, vectors = _embedding(similarity)
    count = count or _eigengap(eigenvalues)
    points = F.normalize(vectors[:, :count], dim=1).contiguous()
    # Each seed is the point farthest from the seeds before it.
    seeds = [similarity.sum(1).argmax()]
    for _ in range(count - 1):
        seeds.append((points @ points[torch.stack(seeds)].T).amax(1).argmin())
    centres = kmeans(points, points[torch.stack(seeds)], 20)
    outside = torch.arange(count).to(points.device)[:, None] != nearest_words(points, centres, 1).T
    costs = torch.cdist(centres, points) + 4 * ~preferred + 8 * outside
    chosen = []
    for cost in costs:  # Clusters can be empty, and still no object is chosen twice.
        chosen.append(cost.argmin())
        costs.index_fill_(1, chosen[-1], torch.inf)
    return torch.stack(chosen)


def _labelled(data: TrainingSet, objects: list[tuple[int, int]]) -> Tensor:
    """Whether each object has most of its keypoints or, if none has any, a mask."""
    points = torch.tensor([data.dataset[i].keypoints[n, :, 2].count_nonzero() for i, n in objects])
    masked = torch.tensor([data.dataset[i].masks[n] is not None for i, n in objects])
    return (points > 0) & (points >= 0.7 * points.max()) if points.any() else masked


def cluster(
    label: int, data: TrainingSet, matcher: Pooler, count: int | None, prefer_labelled: bool
) -> list[Chosen]:
    """Choose a class's exemplars by the similarity of their spatial pyramids."""
    objects = data.objects[label]
    if count and count > len(objects):
        raise InputError(
            f"method.exemplars is {count}, but class {data.classes[label]!r} has only "
            f"{len(objects)} training objects; lower it, or use auto"
        )
    kept = sample(len(objects), max(MOST_CLUSTERED, count or 0), generator(data.seed, label))
    objects = [objects[index] for index in sorted(kept.tolist())]
    boxes = [data.boxes(image, [number]) for image, number in objects]
    scenes = (data.scenes[image] for image, _ in objects)
    pyramids = pool_each(matcher, scenes, boxes, layouts.PYRAMID, -1).to_dense().float()
    similarity = (pyramids @ pyramids.T).clamp(min=0)
    preferred = _labelled(data, objects) & prefer_labelled
    chosen = choose_exemplars(similarity, count, preferred.to(data.device))
    spreads, means = (values.tolist() for values in torch.std_mean(similarity[chosen], 1))
    return [(*objects[i], *pair) for i, *pair in zip(chosen.tolist(), means, spreads)]


def _padded(masks: Tensor, count: int) -> Tensor:
    return F.pad(masks, (0, 0, 0, 0, 0, count - len(masks)))


@dataclass(frozen=True)
class PartRules:
    most: int
    overlap: float
    pooling: str
    whole_box: bool
    context: bool
    labelled_masks: bool

    def layout(self, parts: Tensor) -> Tensor:
        masks = layouts.from_parts(parts)
        if self.whole_box or not len(parts):
            masks = torch.cat([layouts.WHOLE, masks])
        masks = _padded(masks[: self.most], self.most)
        if self.pooling == "spm":
            masks = layouts.PYRAMID
        elif self.pooling == "both":  # The pyramid has the whole box already.
            masks = torch.cat([masks[int(self.whole_box) :], layouts.PYRAMID])
        return torch.cat([masks, layouts.CONTEXT]) if self.context else masks


def find_parts(
    label: int, data: TrainingSet, chosen: Stage[list[Chosen]], matcher: Pooler, rules: PartRules
) -> Exemplars:
    """Discover the parts of a class's exemplars, and record what matching and transfer need."""

    def describe(image: int, number: int, mean: float, spread: float) -> Exemplars:
        scene, labelled, (box,) = (
            data.scenes[image],
            data.dataset[image],
            data.boxes(image, [number]),
        )
        if not rules.labelled_masks:
            labelled = replace(labelled, masks=(None,) * len(labelled.masks))
        has_masks, regions = scene.regions().has_masks, scene.regions()
        if not has_masks:
            regions = selective_search(scene.pixels(), seed=data.seed).to(data.device)
        parts = discover_parts(regions, box, rules.most, rules.overlap)
        appearance, pyramid = (
            pool(matcher([scene], -1), box[None], layout).to_dense().float()
            for layout in (layouts.WHOLE, layouts.PYRAMID)
        )
        return Exemplars(
            labels=labelled.labels[[number]],
            boxes=box[None],
            appearance=appearance,
            # Matching compares like with like: a mask with masks, or a box with boxes.
            areas=areas(box[None]) * (union(parts).float().mean() if has_masks else 1),
            poses=Linear(pyramid, torch.tensor([-mean])),
            spreads=torch.tensor([max(spread, 1e-6)]),
            layouts=rules.layout(parts.cpu())[None],
            shapes=Shapes.of(
                labelled, number, _padded(parts, rules.most), crop(scene.pixels(), box)
            ),
        )

    return concatenate(describe(*one) for one in chosen[label])
