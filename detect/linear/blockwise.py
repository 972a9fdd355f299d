"""The GPU solver: dual coordinate descent, a block of rows at a time.

Matrix products take the scores of a block and apply its changes. Between them a kernel descends
within the block, on its Gram matrix. All problems step together, and the host waits only for the
gaps, once an epoch. Each block pulls w its own way, so the answer is w's mean over an epoch.
The symbols are those of `dual.py`.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from detect.devices import product
from detect.linear.dual import Problems, first_theta, row_gap, warn_unsolved
from detect.linear.model import Linear
from detect.records import concatenate

BLOCK_ROWS = 1024
MAX_ROUNDS = 1000
STIFFNESS = 0.05


def solve(groups: Sequence[Problems], epsilon: float, tolerance: float) -> Linear:
    return concatenate([_Solver(group, epsilon).solve(tolerance) for group in groups])


def _times(vectors: Tensor, matrices: Tensor) -> Tensor:
    """(G, K, m) float32 times (G, m, p). Against float16, a vector is the sum of two halves."""
    if matrices.dtype == torch.float32 or not vectors.numel():
        return vectors @ matrices.float()
    scale = torch.linalg.vector_norm(vectors, torch.inf, 2, keepdim=True).add_(1e-30)
    scaled = vectors / scale
    coarse = scaled.half()
    both = product(torch.cat([coarse, (scaled - coarse).mul_(1024).half()], 1), matrices)
    coarse, fine = both.chunk(2, 1)
    return coarse.add(fine, alpha=1 / 1024).mul_(scale)


def _total(values: Tensor) -> Tensor:
    return values.sum(2, keepdim=True, dtype=torch.float64)


class _Solver:
    """Values per row are (G, K, n), and per problem (G, K, 1)."""

    def __init__(self, problems: Problems, epsilon: float) -> None:
        fields = problems.rows.to_dense(), problems.targets, problems.low, problems.high
        self.rows, *rest = (field if field.ndim == 3 else field[None] for field in fields)
        self.targets, self.low, self.high = (field.float().contiguous() for field in rest)
        self.epsilon = epsilon
        # Neighbouring rows are alike, so the blocks are interleaved.
        count = math.ceil(self.rows.shape[1] / BLOCK_ROWS)
        self.blocks = [self.rows[:, first::count] for first in range(count)]
        self.grams = [product(block, block.mT).add_(1) for block in self.blocks]

        present = (self.low < self.high).any(1, keepdim=True).float()
        u = self._sum_rows(present, self.rows)
        self.u = u / torch.linalg.vector_norm(u, dim=2, keepdim=True).clamp(min=1)
        self.along, squares = self._scores(self.u, self.rows), torch.empty_like(present)
        for first, gram in enumerate(self.grams):
            squares[:, 0, first::count] = gram.diagonal(dim1=1, dim2=2)
        theta = first_theta(self.along * present, squares * present, STIFFNESS)

        self.alpha, self.residual = torch.zeros_like(self.targets), self.targets.clone()
        self.shift = self.alpha.new_zeros(*self.alpha.shape[:2], 1)
        self.theta = theta[..., None] + self.shift
        self.v = torch.zeros_like(self.u) + self.shift

    @staticmethod
    def _scores(vectors: Tensor, rows: Tensor) -> Tensor:
        return _times(vectors[..., :-1], rows.mT).add_(vectors[..., -1:])

    @staticmethod
    def _sum_rows(amounts: Tensor, rows: Tensor) -> Tensor:
        return torch.cat([_times(amounts, rows), amounts.sum(2, keepdim=True)], 2)

    def solve(self, tolerance: float) -> Linear:
        unsolved, random = torch.ones_like(self.shift, dtype=torch.bool), torch.Generator()
        w = self.v.clone()
        for _ in range(MAX_ROUNDS):
            mean, gaps = self._epoch(unsolved, random)
            w, goals = mean.where(unsolved, w), tolerance * self._dual_value()
            if (unsolved & (gaps <= 2.5 * goals)).any():  # Worth an exact look.
                residual = self.targets - self._scores(w, self.rows)
                exact = self._gaps(self.alpha, residual) + _total((w - self.v).square()) / 2
                unsolved &= exact > goals
                if not unsolved.any():
                    break
            self.theta = self.theta.where(self.shift**2 / 2 <= gaps, (2 * self.theta).clamp(max=1))
            self.shift *= 1 - self.theta
        else:
            warn_unsolved(tolerance)
        return Linear(w.flatten(0, 1)[:, :-1], w.flatten(0, 1)[:, -1])

    def _epoch(self, unsolved: Tensor, random: torch.Generator) -> tuple[Tensor, Tensor]:
        """Visit each block once. Returns the mean w, and the rows' gaps as they were met."""
        from detect.linear.blockwise_triton import descend

        before, count = self.alpha.clone(), len(self.blocks)
        mean = torch.zeros_like(self.v)
        for first in torch.randperm(count, generator=random).tolist():
            block = self.blocks[first]
            change = descend(
                self._scores(self.v, block), self.grams[first], first, count,
                self.targets, self.low, self.high, self.along, self.alpha, self.residual,
                self.theta, self.shift, unsolved, self.epsilon,
            )  # fmt: skip
            self.v += self._sum_rows(change, block)
            mean.add_(self.v, alpha=1 / count).addcmul_(self.shift, self.u, value=1 / count)
        return mean, self._gaps(before, self.residual)

    def _gaps(self, alpha: Tensor, residual: Tensor) -> Tensor:
        return _total(row_gap(alpha, residual, self.low, self.high, self.epsilon))

    def _dual_value(self) -> Tensor:
        gains = self.targets * self.alpha - self.epsilon * self.alpha.abs()
        return _total(gains) - _total(self.v.square()) / 2
