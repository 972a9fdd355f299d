"""Training the SVRs of a group of one class's exemplars (section 3 of the paper)."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from detect.arpool.exemplars import Exemplars
from detect.arpool.matching import Matches, Samples
from detect.arpool.pooling import Pooler, Poolings, images_at_once
from detect.arpool.rows import RowStore, score
from detect.boxes import mirror
from detect.devices import profile, send
from detect.hashing import generator, sample
from detect.linear import Linear, fit_svr
from detect.training.examples import TrainingSet
from detect.training.stages import Stage

HARD_SCORE = 0.3
FIRST_TOLERANCE, TOLERANCE = 0.4, 0.15
"""Relative duality gaps. The first SVRs only choose the hard negatives. The last are then about
5% from the best weights, which move by 40% when a seventh of the images is left out."""


def positive_images(
    data: TrainingSet, label: int, matches_each: int, most_matches: int | None
) -> list[int]:
    """The images with a class, or a random share of them that gives enough matches."""
    images = data.images_with(label)
    most = most_matches // matches_each + 1 if most_matches else len(images)
    return [images[i] for i in sample(len(images), most, generator(data.seed, label)).tolist()]


@dataclass(frozen=True)
class SvrTask:
    """All that the SVRs depend on."""

    data: TrainingSet
    exemplars: Exemplars
    matches: Stage[Matches]
    images: list[list[int]]
    """Each class's positive images."""
    pooler: Pooler
    matcher: Pooler
    C: float
    epsilon: float
    mirror: bool
    likeness: float
    most_negative_images: int | None
    most_hard_negatives: int | None

    def negative_images(self, label: int) -> list[int]:
        return self.data.background_images(label)[: self.most_negative_images]

    def hard_negatives(self, label: int) -> int:
        """The most that one of a class's exemplars can get."""
        searched = len(self.negative_images(label)) * self.matches[0].outside.shape[1]
        return min(searched, self.most_hard_negatives or searched)


def train_svrs(group: list[int], task: SvrTask) -> list[tuple[Linear, Linear]]:
    """The SVR of each of some exemplars of one class, and its twin without held-out images."""
    label = int(task.exemplars.labels[group[0]])
    svrs = _Trainer(task, label, slice(group[0], group[-1] + 1)).train()
    return [(svrs[2 * row], svrs[2 * row + 1]) for row in range(len(group))]


class _Trainer:
    """Each row is stored with its IoU, its weight, and its weight for the validation model."""

    def __init__(self, task: SvrTask, label: int, group: slice) -> None:
        self.task, self.label, self.group = task, label, group
        self.data, self.exemplars, self.matches = task.data, task.exemplars, task.matches

    def train(self) -> Linear:
        """Fit to the matches, add one round of hard negatives, and fit again."""
        positive_images = self.task.images[self.label]
        views = [(index, False) for index in positive_images]
        views += [(index, True) for index in positive_images if self.task.mirror]
        samples = [self._samples(*view) for view in views]
        negatives = self.task.hard_negatives(self.label)
        store = RowStore(sum(len(own.ious) for own in samples) + negatives)
        width = self.exemplars.layouts.shape[1] * max(4096, self.exemplars.appearance.shape[1])
        step = images_at_once(self.data.device, samples[0].ious.numel() * width)
        if not profile(self.data.device).memory:
            step = self.task.pooler.images_on_cpu
        for start in range(0, len(views), step):
            self._add_positives(store, views[start : start + step], samples[start : start + step])

        duals = store.counts.new_zeros(len(store.counts), 2, store.capacity, dtype=torch.float64)
        first, limits = self._solve(store, duals, validation=False), store.counts + negatives
        images = self.task.negative_images(self.label)
        for start in range(0, len(images), step):
            self._add_hard_negatives(store, images[start : start + step], first, limits)
            if (store.counts == limits).all():
                break
        duals[:, 1] = duals[:, 0]
        return self._solve(store, duals, validation=True)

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
        scenes = [self.data.scenes[index] for index in images]
        shown = [s.mirrored() if flip else s for s, (_, flip) in zip(scenes, views)]
        poolings = Poolings(shown, self.task.pooler, self.task.matcher)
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
        if self.task.likeness:
            objects = pad_sequence([self.data.truth(i).boxes for i in images], batch_first=True)
            alike = self.exemplars.likeness(poolings.matching, seen(objects), self.group)
            alike = (alike / self.exemplars.spreads[self.group, None]).clamp(-2, 2)
            alike = alike.unflatten(1, objects.shape[:2]).gather(2, owners).where(ious > 0.3, 0)
            weights = (self.task.likeness * alike).exp()
        rows = poolings.parts.training_rows(seen(boxes), self.exemplars.layouts[self.group])
        store.add(rows, self._values(images, ious, weights), sure.flatten(1), store.capacity)

    def _add_hard_negatives(
        self, store: RowStore, images: list[int], svrs: Linear, limits: Tensor
    ) -> None:
        """The matches off all objects that score above 0.3. Their target is 0."""
        scenes = [self.data.scenes[index] for index in images]
        proposals = pad_sequence([scene.regions().boxes for scene in scenes], batch_first=True)
        if not proposals.shape[1]:
            return
        chosen = torch.stack([self.matches[i].outside[self.group] for i in images], 1).long()
        boxes = proposals[torch.arange(len(images), device=chosen.device)[:, None], chosen]
        layouts = self.exemplars.layouts[self.group]
        rows = self.task.pooler(scenes).training_rows(boxes.flatten(1, 2), layouts)
        hard = (score(rows, svrs) > HARD_SCORE) & (chosen >= 0).flatten(1)
        zeros = boxes.new_zeros(chosen.shape)
        store.add(rows, self._values(images, zeros, zeros + 1), hard, limits)

    def _values(self, images: list[int], ious: Tensor, weights: Tensor) -> Tensor:
        """(E, B × n, 3) from (E, B, n)."""
        seen = send([index not in self.data.held_out for index in images], ious.device)
        return torch.stack([ious, weights, weights * seen[:, None]], 3).flatten(1, 2)

    def _solve(self, store: RowStore, duals: Tensor, validation: bool) -> Linear:
        rows, values = store.contents()
        ious, costs = (
            [own[:, 0] for own in values],
            [self.task.C * own[:, 1 : 2 + validation] for own in values],
        )
        tolerance = TOLERANCE if validation else FIRST_TOLERANCE
        return fit_svr(rows, ious, costs, self.task.epsilon, tolerance=tolerance, duals=duals)
