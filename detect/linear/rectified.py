"""Non-linear regression in closed form: ridge on the inputs and on rectified projections of them.

The projections are random, but not blind. Each fit shows which directions of the input the
prediction changes along, and the next fit draws its projections mostly from those (recursive
feature machines; Radhakrishnan et al., Science 2024). It also gives less weight to the rows that
the last one missed by far, which brings the loss close to the absolute error.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from detect.devices import product, send
from detect.linear.model import Linear
from detect.parts import Part

BLOCK_ROWS = 4096
ROUGH_FITS, ROUGH_ROWS, ROUGH_WIDTH = 2, 12_000, 384


class RectifiedRidge(Part, kind="rectified_ridge"):
    """y = A x + B relu(P x + p) + b"""

    projections: Linear
    output: Linear
    """On the inputs, followed by the rectified projections."""

    def forward(self, rows: Tensor) -> Tensor:
        """(n, K) from (n, D) rows."""
        return self.output(_expand(self.projections, rows))


def _expand(projections: Linear, rows: Tensor) -> Tensor:
    return torch.cat([rows, projections(rows).relu()], 1)


def products(projections: Linear, rows: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """The normal equations [XᵀWX XᵀWY] in float64, for X the expanded rows and a column of ones.

    Those of several sets of rows add up. The expanded rows are never all in memory.
    """
    width = sum(projections.weight.shape) + 1
    total, half = rows.new_zeros(width, width + targets.shape[1], dtype=torch.float64), width // 2
    for some, wanted, own in zip(*(v.split(BLOCK_ROWS) for v in (rows, targets, weights[:, None]))):
        block = torch.cat([_expand(projections, some), torch.ones_like(own), wanted], 1)
        block *= own.sqrt()
        total[:half] += product(block[:, :half].T, block)
        total[half:, half:] += product(block[:, half:width].T, block[:, half:])
    total[half:, :half] = total[:half, half:width].T
    return total


def solve(projections: Linear, equations: Tensor, penalty: float) -> RectifiedRidge:
    """Minimise the weighted mean of the squared errors, plus `penalty` times ‖[A B]‖²."""
    width = len(equations)
    scatter, right = (equations / equations[-1, width - 1]).tensor_split([width], 1)
    scatter.diagonal()[:-1] += penalty
    solution = torch.linalg.solve(scatter, right).T.float()
    return RectifiedRidge(projections, Linear(solution[:, :-1].clone(), solution[:, -1].clone()))


def solve_folds(
    projections: Linear, by_fold: Sequence[Tensor], penalty: float
) -> list[RectifiedRidge]:
    """From each fold's `products`: a fit without each fold, and last the one to all of them."""
    total = torch.stack(list(by_fold)).sum(0)
    whole, count = solve(projections, total, penalty), (-1, len(total) - 1)
    # A fold that holds every row has no others to be predicted from.
    return [
        solve(projections, total - own, penalty) if 0 < own[count] < total[count] else whole
        for own in by_fold
    ] + [whole]


def _sensitive_directions(model: RectifiedRidge, rows: Tensor) -> Tensor:
    """(D, D) a root of the mean outer product of the outputs' slopes at these rows."""
    active, inputs = model.projections(rows) > 0, rows.shape[1]
    slopes = torch.cat(
        [w[:inputs] + (active * w[inputs:]) @ model.projections.weight for w in model.output.weight]
    )
    values, vectors = torch.linalg.eigh((slopes.T @ slopes).double())
    return ((vectors * (values.clamp(min=0) + 1e-12) ** 0.35) @ vectors.T).float()


def fit_rectified(
    rows: Tensor,
    targets: Tensor,
    folds: Tensor,
    width: int,
    penalty: float,
    random: torch.Generator,
) -> list[RectifiedRidge]:
    """Fit (n, K) targets from (n, D) rows, with `width` projections of unit variance.

    Returns `solve_folds`, given (n, F) whether each row is in each fold.
    """
    device, mean, spread = rows.device, rows.mean(0), rows.std(0, correction=0)
    spread = spread + 0.05 * spread.mean() + 1e-6
    order = send(torch.randperm(len(rows), generator=random), device)
    rows, targets, folds = rows[order].sub_(mean).div_(spread), targets[order], folds[order]
    directions, weights = torch.eye(len(mean), device=device), rows.new_ones(len(rows))

    def draw(count: int) -> Linear:
        drawn = send(torch.randn(count, len(mean) + 1, generator=random), device)
        weight = drawn[:, 1:] @ directions
        weight /= (rows[:BLOCK_ROWS] @ weight.T).std(0, correction=0)[:, None] + 1e-6
        return Linear(weight, 0.7 * drawn[:, 0])

    for _ in range(ROUGH_FITS):
        projections = draw(min(2 * width // 3, ROUGH_WIDTH))
        some = (own[:ROUGH_ROWS] for own in (rows, targets, weights))
        model = solve(projections, products(projections, *some), penalty)
        directions = _sensitive_directions(model, rows[:BLOCK_ROWS])
        errors = (torch.cat(list(map(model, rows.split(BLOCK_ROWS)))) - targets).abs().mean(1)
        weights = 1 / errors.clamp(min=0.5 * errors.median() + 1e-6)
    projections = draw(width)
    by_fold = [products(projections, rows[own], targets[own], weights[own]) for own in folds.T]

    def unscaled(linear: Linear) -> Linear:
        weight = linear.weight.clone()
        weight[:, : len(mean)] /= spread
        return Linear(weight, linear.bias - weight[:, : len(mean)] @ mean)

    models = solve_folds(projections, by_fold, penalty)
    return [RectifiedRidge(unscaled(projections), unscaled(model.output)) for model in models]
