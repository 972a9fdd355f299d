"""The solver for accelerators: accelerated proximal gradient (FISTA) on the dual, in torch.

All problems step together as one padded (K, n) batch. Each adapts its own step and momentum
without the host, which waits only for the gaps, once a round. The symbols are those of `dual.py`.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from detect.devices import chunk_size
from detect.linear.dual import Problems, first_theta, row_gap, warn_unsolved
from detect.linear.model import Linear
from detect.linear.rows import blocks, combine, gram
from detect.records import concatenate

MAX_ROUNDS = 1000
STEPS_PER_ROUND = 20
STIFFNESS = 0.2
GRAM_VALUES = 2**29  # held at a time, where the device's free memory is not known


def solve(groups: Sequence[Problems], epsilon: float, tolerance: float) -> Linear:
    """Solve all problems of all groups, in batches whose Gram matrices fit in memory."""
    size = chunk_size(groups[0].rows.device, max(len(g.rows) for g in groups) ** 2, GRAM_VALUES)
    batches = (groups[start : start + size] for start in range(0, len(groups), size))
    return concatenate([_Batch(batch, epsilon).solve(tolerance) for batch in batches])


class _Hessian:
    """Q = XXᵀ of one group's rows, with their constant. Stored, if that is cheaper to apply."""

    def __init__(self, rows: Tensor) -> None:
        count, features = rows.shape
        self.rows = rows
        fits = count <= min(2 * features, chunk_size(rows.device, count, GRAM_VALUES))
        self.gram = gram(rows) if fits else None

    def diagonal(self) -> Tensor:
        squares = torch.ones(len(self.rows), device=self.rows.device)
        for span, block in blocks(self.rows):
            squares[span] += block.square().sum(1)
        return squares.double()

    def times(self, vectors: Tensor) -> Tensor:
        """(K, n) float64 vectors times Q."""
        single = vectors.float()
        if self.gram is None:
            product = (self.rows @ combine(self.rows, single).T).T
        else:
            product = single @ self.gram
        return product + vectors.sum(1, keepdim=True)


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(1, keepdim=True)


class _Batch:
    """The iterates of several groups. Values per row are (K, n), and per problem (K, 1)."""

    def __init__(self, groups: Sequence[Problems], epsilon: float) -> None:
        self.groups, self.epsilon = groups, epsilon
        self.hessians = [_Hessian(group.rows) for group in groups]
        self.targets = self._join([group.targets for group in groups])
        self.low = self._join([group.low for group in groups])
        self.high = self._join([group.high for group in groups])

        present = self._join([torch.ones_like(group.targets) for group in groups])
        total = self._times_hessian(present)
        length = _dot(present, total).clamp(min=1).sqrt()
        self.u_amounts = present / length  # u as a sum of rows
        self.along = total / length
        squares = self._join(
            [q.diagonal().expand_as(group.targets) for q, group in zip(self.hessians, groups)]
        )
        self.theta = first_theta(self.along, squares, STIFFNESS)[:, None]
        self.across = (squares - self.along**2).clamp(min=1e-6)

        self.alpha, self.residual = torch.zeros_like(self.targets), self.targets.clone()
        self.shift = torch.zeros_like(self.theta)
        self.velocity = torch.zeros_like(self.alpha)  # the last change of α
        self.score_velocity = torch.zeros_like(self.alpha)  # and of the scores
        self.age = torch.zeros_like(self.theta)  # steps since the momentum was reset
        self.lipschitz = torch.ones_like(self.theta)

    def solve(self, tolerance: float) -> Linear:
        unsolved = torch.ones_like(self.theta, dtype=torch.bool)
        for _ in range(MAX_ROUNDS):
            for _ in range(STEPS_PER_ROUND):
                self._step(unsolved)
            # Afresh, because momentum compounds the rounding errors of the steps.
            self.residual = self.targets - self._times_hessian(self._amounts())
            row_gaps = row_gap(self.alpha, self.residual, self.low, self.high, self.epsilon)
            gaps, shift_gaps = row_gaps.sum(1, keepdim=True), self.shift**2 / 2
            unsolved &= gaps + shift_gaps > tolerance * self._dual_value()
            if not unsolved.any():
                break
            self._move_anchor(unsolved, stiffen=shift_gaps > gaps)
        else:
            warn_unsolved(tolerance)
        amounts = self._separate(self._amounts())
        return concatenate(
            [
                Linear(combine(group.rows, amount.float()), amount.sum(1).float())
                for group, amount in zip(self.groups, amounts)
            ]
        )

    def _step(self, unsolved: Tensor) -> None:
        """Try one step. It is kept if the curvature that it meets is no more than was assumed."""
        momentum = self.age / (self.age + 3)
        coast, score_coast = momentum * self.velocity, momentum * self.score_velocity
        ahead = self.alpha + coast
        diagonal = self.across + self.theta * self.along**2
        curvature = self.lipschitz * diagonal
        pull = self.residual - score_coast + curvature * ahead
        step = (F.softshrink(pull, self.epsilon) / curvature).clamp(self.low, self.high) - ahead
        relief = (1 - self.theta) * self.along
        score_step = self._times_hessian(step) - _dot(relief, step) * self.along

        scaled = step * diagonal
        met = (_dot(step, score_step) / _dot(step, scaled)).nan_to_num(0)
        keep = unsolved & (met <= self.lipschitz)
        self.lipschitz = torch.maximum(0.9 * self.lipschitz, 1.5 * met).clamp(min=1e-3)
        self.velocity = torch.where(keep, coast + step, self.velocity)
        self.score_velocity = torch.where(keep, score_coast + score_step, self.score_velocity)
        change = keep * self.velocity
        self.alpha += change
        self.residual -= keep * self.score_velocity
        self.shift -= _dot(relief, change)
        self.age = (self.age + keep) * (_dot(scaled, change) >= 0)  # reset when coasting uphill

    def _amounts(self) -> Tensor:
        """w as a sum of rows."""
        return self.alpha + self.shift * self.u_amounts

    def _dual_value(self) -> Tensor:
        """D(α), from ‖v‖² = Σᵢ αᵢ v·xᵢ."""
        v_scores = self.targets - self.residual - self.shift * self.along
        return _dot(self.alpha, self.targets - self.epsilon * self.alpha.sign() - v_scores / 2)

    def _move_anchor(self, unsolved: Tensor, stiffen: Tensor) -> None:
        decay = unsolved * self.theta * self.shift
        self.shift -= decay
        self.residual += decay * self.along
        theta = torch.where(stiffen, 2 * self.theta, self.theta).clamp(max=1)
        self.score_velocity += (theta - self.theta) * _dot(self.along, self.velocity) * self.along
        self.theta = theta

    def _times_hessian(self, vectors: Tensor) -> Tensor:
        return self._join(
            [q.times(part) for q, part in zip(self.hessians, self._separate(vectors))]
        )

    def _join(self, parts: Sequence[Tensor]) -> Tensor:
        """Stack the groups' values. The padding has an empty box, so it never moves."""
        width = max(part.shape[1] for part in parts)
        return torch.cat([F.pad(part, (0, width - part.shape[1])) for part in parts])

    def _separate(self, values: Tensor) -> list[Tensor]:
        parts = values.split([len(group.targets) for group in self.groups])
        return [part[:, : len(group.rows)] for part, group in zip(parts, self.groups)]
