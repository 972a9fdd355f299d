"""Training the SVRs of a group of one class's exemplars (section 3 of the paper)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from detect.arpool.exemplars import Exemplars
from detect.arpool.matching import Matches
from detect.arpool.pooling import Poolers
from detect.arpool.rows import score, select, stack
from detect.boxes import mirror
from detect.linear import Linear, fit_svr
from detect.training.examples import TrainingSet
from detect.training.stages import Stage

HARD_SCORE = 0.3
MOST_MATCHES, MOST_HARD_NEGATIVES = 12_000, 4_000
"""Rows per exemplar. They bound memory whatever the size of the dataset."""
TOLERANCE = 0.01
"""The solver's relative duality gap."""


@dataclass(frozen=True)
class Samples:
    """What one image gives one exemplar."""

    rows: Tensor
    ious: Tensor
    weights: Tensor
    held_out: bool


@dataclass(frozen=True)
class SvrTrainer:
    data: TrainingSet
    matches: Stage[list[Matches]]
    exemplars: Exemplars
    group: Tensor
    """The exemplars to train, all of one class."""
    C: float
    epsilon: float
    mirror: bool
    likeness: float

    @property
    def label(self) -> int:
        return int(self.exemplars.labels[self.group[0]])

    @property
    def layouts(self) -> Tensor:
        return self.exemplars.layouts[self.group]

    def _matches(self, index: int) -> Matches:
        first = self.exemplars.of_class(self.label)[0]
        return self.matches[index][self.label][self.group - first]

    def train(self, positive_images: list[int], negative_images: list[int]) -> list[Linear]:
        """The SVRs after one round of hard negatives, and the same without held-out images."""
        views = [view for index in positive_images for view in self._positives(index)]
        samples = [list(own) for own in zip(*views)]
        (first,) = self._solve(samples, probe=False)
        room = [MOST_HARD_NEGATIVES] * len(samples)
        for index in negative_images:
            if max(room) <= 0:
                break
            for exemplar, hard in enumerate(self._hard_negatives(index, first)):
                if room[exemplar] > 0 and len(hard.ious):
                    samples[exemplar].append(hard)
                    room[exemplar] -= len(hard.ious)
        return self._solve(samples, probe=True)

    def _positives(self, index: int) -> list[list[Samples]]:
        """The matches in an image that shows the class and, mirrored, the better half of them."""
        scene, matches = self.data.scene(index), self._matches(index)
        objects = self.data.truth(index, self.label).boxes
        views = [(scene, objects, matches.boxes)]
        if self.mirror:
            half, width = matches.boxes[:, : 1 + matches.boxes.shape[1] // 2], scene.size[1]
            views.append((scene.mirrored(), mirror(objects, width), mirror(half, width)))
        samples = []
        for view, objects, boxes in views:
            poolers, count = Poolers(view), boxes.shape[1]
            ious, weights = matches.ious[:, :count], matches.sure[:, :count].float()
            if self.likeness:
                alike = self.exemplars.likeness(poolers, objects, self.group)
                alike = (alike / self.exemplars.spreads[self.group, None]).clamp(-2, 2)
                alike = alike.gather(1, matches.owners[:, :count]).where(ious > 0.3, 0)
                weights *= (self.likeness * alike).exp()
            each = zip(poolers.parts(boxes, self.layouts), ious, weights)
            samples.append([Samples(*own, index in self.data.held_out) for own in each])
        return samples

    def _hard_negatives(self, index: int, svrs: Linear) -> list[Samples]:
        """The matches off all objects that score above 0.3. Their target is 0."""
        rows = Poolers(self.data.scene(index)).parts(self._matches(index).outside, self.layouts)
        samples = []
        for own, hard in zip(rows, score(rows, svrs) > HARD_SCORE):
            kept = select(own, hard)
            zeros = svrs.bias.new_zeros(len(kept))
            samples.append(Samples(kept, zeros, zeros + 1, index in self.data.held_out))
        return samples

    def _solve(self, samples: list[list[Samples]], probe: bool) -> list[Linear]:
        rows = [stack([some.rows for some in own]) for own in samples]
        ious = [torch.cat([some.ious for some in own]) for own in samples]

        def costs(own: list[Samples], blind: bool) -> Tensor:
            return self.C * torch.cat([s.weights * (not (blind and s.held_out)) for s in own])

        return [
            fit_svr(
                rows,
                ious,
                [costs(own, blind) for own in samples],
                self.epsilon,
                tolerance=TOLERANCE,
            )
            for blind in ([False, True] if probe else [False])
        ]
