"""Training the SVRs of a group of one class's exemplars (section 3 of the paper)."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from detect.arpool.exemplars import Exemplars
from detect.arpool.matching import Matches, Samples
from detect.arpool.pooling import Poolers
from detect.arpool.rows import RowStore, score
from detect.boxes import mirror
from detect.devices import send
from detect.linear import Linear, fit_svr
from detect.training.examples import TrainingSet
from detect.training.stages import Stage

HARD_SCORE = 0.3
MOST_MATCHES, MOST_HARD_NEGATIVES = 12_000, 4_000
"""Rows per exemplar. They bound memory whatever the size of the dataset."""
MOST_NEGATIVE_IMAGES = 1500
FIRST_TOLERANCE, TOLERANCE = 0.25, 0.04
"""Relative duality gaps. The first SVRs only choose the hard negatives."""


@dataclass(frozen=True)
class SvrTrainer:
    """Each row is stored with its IoU, its weight, and its weight for the probe."""

    data: TrainingSet
    matches: Stage[Matches]
    exemplars: Exemplars
    label: int
    group: slice
    """The exemplars to train, all of that class."""
    C: float
    epsilon: float
    mirror: bool
    likeness: float
    step: int
    """Images that are pooled at once."""

    def train(self, positive_images: list[int], negative_images: list[int]) -> Linear:
        """Each SVR after one round of hard negatives, and then the same without held-out images."""
        views = [(index, False) for index in positive_images]
        views += [(index, True) for index in positive_images if self.mirror]
        samples = [self._samples(*view) for view in views]
        store = RowStore(sum(len(own.ious) for own in samples) + MOST_HARD_NEGATIVES)
        step = self.step
        for start in range(0, len(views), step):
            self._add_positives(store, views[start : start + step], samples[start : start + step])

        first, limits = self._solve(store, probe=False), store.counts + MOST_HARD_NEGATIVES
        images = negative_images[:MOST_NEGATIVE_IMAGES]
        for start in range(0, len(images), step):
            self._add_hard_negatives(store, images[start : start + step], first, limits)
            if (store.counts == limits).all():
                break
        return self._solve(store, probe=True)

    def _samples(self, index: int, mirrored: bool) -> Samples:
        """The matches in an image that shows the class or, mirrored, the better half of them."""
        samples = self.matches[index].samples[self.label]
        first = self.exemplars.of_class(self.label).start
        rows = slice(1 + len(samples.ious) // 2 if mirrored else None)
        own = slice(self.group.start - first, self.group.stop - first)
        return Samples(*(field[rows, own] for field in vars(samples).values()))

    def _add_positives(
        self, store: RowStore, views: list[tuple[int, bool]], samples: list[Samples]
    ) -> None:
        images = [index for index, _ in views]
        scenes = [self.data.scene(index) for index in images]
        poolers = Poolers([s.mirrored() if flip else s for s, (_, flip) in zip(scenes, views)])
        widths = send([s.size[1] * flip for s, (_, flip) in zip(scenes, views)], self.data.device)

        def seen(boxes: Tensor) -> Tensor:
            """(..., B × n, 4) from (..., B, n, 4) boxes, mirrored where their image is."""
            flipped = mirror(boxes, widths[:, None])
            return flipped.where(widths[:, None, None] > 0, boxes).flatten(-3, -2)

        boxes, ious, owners, sure = (
            pad_sequence(list(field), batch_first=True).movedim(2, 0)  # (E, B, n)
            for field in zip(*(vars(own).values() for own in samples))
        )
        weights = torch.ones_like(ious)
        if self.likeness:
            objects = pad_sequence([self.data.truth(i).boxes for i in images], batch_first=True)
            alike = self.exemplars.likeness(poolers, seen(objects), self.group)
            alike = (alike / self.exemplars.spreads[self.group, None]).clamp(-2, 2)
            alike = alike.unflatten(1, objects.shape[:2]).gather(2, owners).where(ious > 0.3, 0)
            weights = (self.likeness * alike).exp()
        rows = poolers.parts(seen(boxes), self.exemplars.layouts[self.group])
        store.add(rows, self._values(images, ious, weights), sure.flatten(1), store.capacity)

    def _add_hard_negatives(
        self, store: RowStore, images: list[int], svrs: Linear, limits: Tensor
    ) -> None:
        """The matches off all objects that score above 0.3. Their target is 0."""
        scenes = [self.data.scene(index) for index in images]
        proposals = pad_sequence([scene.regions().boxes for scene in scenes], batch_first=True)
        if not proposals.shape[1]:
            return
        chosen = torch.stack([self.matches[i].outside[self.group] for i in images], 1).long()
        boxes = proposals[torch.arange(len(images), device=chosen.device)[:, None], chosen]
        rows = Poolers(scenes).parts(boxes.flatten(1, 2), self.exemplars.layouts[self.group])
        hard = (score(rows, svrs) > HARD_SCORE) & (chosen >= 0).flatten(1)
        zeros = boxes.new_zeros(chosen.shape)
        store.add(rows, self._values(images, zeros, zeros + 1), hard, limits)

    def _values(self, images: list[int], ious: Tensor, weights: Tensor) -> Tensor:
        """(E, B × n, 3) from (E, B, n)."""
        seen = send([index not in self.data.held_out for index in images], ious.device)
        return torch.stack([ious, weights, weights * seen[:, None]], 3).flatten(1, 2)

    def _solve(self, store: RowStore, probe: bool) -> Linear:
        rows, values = store.contents()
        ious, costs = (
            [own[:, 0] for own in values],
            [self.C * own[:, 1 : 2 + probe] for own in values],
        )
        tolerance = TOLERANCE if probe else FIRST_TOLERANCE
        return fit_svr(rows, ious, costs, self.epsilon, tolerance=tolerance)
