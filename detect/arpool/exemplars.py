"""The exemplars of a trained head, and coarse region matching (equation 1 of the paper)."""

from functools import cached_property

import torch
from torch import Tensor

from detect.arpool.pooling import Pooling, pool
from detect.arpool.transfer import Shapes
from detect.boxes import areas
from detect.features.layouts import PYRAMID, WHOLE
from detect.linear import Linear
from detect.parts import Part
from detect.structures import Regions


def size_ratio(areas: Tensor, others: Tensor) -> Tensor:
    return torch.minimum(areas, others) / torch.maximum(areas, others)


def best_matches(similarity: Tensor, count: int) -> Tensor:
    """(E, count) each exemplar's most similar regions, or all of them if there are fewer."""
    return similarity.topk(min(count, similarity.shape[1])).indices


class Exemplars(Part, kind="exemplars"):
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
    shapes: Shapes

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def _edges(self) -> list[int]:
        return [0, *self.labels.bincount().cumsum(0).tolist()]

    @cached_property
    def _alike(self) -> Linear:
        return Linear(self.appearance, self.appearance.new_zeros(len(self.appearance)))

    def of_class(self, label: int) -> slice:
        return slice(self._edges[label], self._edges[label + 1])

    @cached_property
    def ranks(self) -> Tensor:
        """(E,) each exemplar's position within its class."""
        firsts = torch.searchsorted(self.labels, self.labels)
        return torch.arange(len(self), device=firsts.device) - firsts

    @cached_property
    def most_of_a_class(self) -> int:
        return int(self.ranks.max()) + 1

    def size_votes(self, boxes: Tensor) -> Tensor:
        """(E, n) each exemplar's weight in rescoring a box. Those near its size have the most."""
        return size_ratio(areas(self.boxes)[:, None], areas(boxes)).square()

    def similarities(self, pooling: Pooling, regions: Regions) -> Tensor:
        """(E, R) S = ⟨z_e, z_r⟩ · min(|M_e|, |R|) / max(|M_e|, |R|), with z over the whole box."""
        alike = self._alike(pool(pooling, regions.boxes, WHOLE)).T.clamp(min=0)
        return alike * size_ratio(self.areas[:, None], regions.areas)

    def likeness(self, pooling: Pooling, boxes: Tensor, which: slice | None = None) -> Tensor:
        """(which, n) how much more each box looks like each exemplar than a usual object does."""
        poses = self.poses if which is None else self.poses[which]
        return poses(pool(pooling, boxes, PYRAMID)).T
