"""Representative exemplars, by spectral clustering (section 2 of the paper)."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from detect.arpool.matching import similarities
from detect.arpool.pooling import Poolers, pool
from detect.arpool.transfer import Portraits
from detect.features.layouts import PYRAMID
from detect.features.llc import kmeans, nearest_words
from detect.linear import Linear
from detect.records import Record
from detect.structures import Regions


@dataclass(frozen=True, eq=False)
class Exemplars(Record):
    """The E exemplars of all classes, in class order."""

    labels: Tensor
    """(E,)"""
    boxes: Tensor
    """(E, 4) in their framed images."""
    appearance: Tensor
    """(E, C) the feature of the whole box, for matching."""
    areas: Tensor
    """(E,) pixels in the mask, for matching."""
    poses: Linear
    """A spatial pyramid's inner product with each exemplar's, less its mean over the class."""
    spreads: Tensor
    """(E,) the standard deviation of that over the class."""
    layouts: Tensor
    """(E, P, 18, 18) the masks to pool under. Unused parts are empty."""
    portraits: Portraits

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def _edges(self) -> list[int]:
        return [0, *self.labels.bincount().cumsum(0).tolist()]

    def of_class(self, label: int) -> slice:
        return slice(self._edges[label], self._edges[label + 1])

    def similarities(self, poolers: Poolers, regions: Regions) -> Tensor:
        """(E, R) equation 1 for each proposal."""
        return similarities(poolers.matching, regions, self.appearance, self.areas)

    def likeness(self, poolers: Poolers, boxes: Tensor, which: slice) -> Tensor:
        """(which, n) how much more each box looks like each exemplar than a usual object does."""
        return self.poses[which](pool(poolers.matching, boxes, PYRAMID)).T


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
