"""Ridge regression in closed form, or by conjugate gradients on sparse rows."""

import torch
import torch.nn.functional as F
from torch import Tensor

from detect.devices import product
from detect.lanes import LANES
from detect.linear.model import Linear
from detect.linear.rows import blocks, check_rows, combine, gram, mean_row
from detect.linear.sparse import times, weighted_sums

MOST_DIRECT = 256
"""Sparse systems up to this size are solved in closed form too."""
MOST_STEPS, TOLERANCE = 60, 1e-4
"""Of conjugate gradients. The tolerance is on the residual, relative to the first."""


@torch.no_grad()
def fit_ridge(rows: Tensor, targets: Tensor, penalty: float) -> Linear:
    """Minimise Σᵢ (yᵢ − w·xᵢ − b)² + λ‖w‖² for each column of targets. The bias is free.

    With X and Y centred, w = (XᵀX + λI)⁻¹ XᵀY = Xᵀ (XXᵀ + λI)⁻¹ Y. The smaller system is solved.

    Args:
        rows: (n, D) float32, dense or CSR.
        targets: (n, K).
        penalty: λ, above zero.
    """
    check_rows(rows, targets=targets)
    if not penalty > 0:
        raise ValueError(f"penalty must be above zero; got {penalty}")
    count, features = rows.shape
    targets = targets.float()
    iterate = rows.is_sparse_csr and rows.is_cpu and min(count, features) > MOST_DIRECT
    if iterate and targets.shape[1] <= LANES and (solved := _iterate(rows, targets, penalty)):
        return solved
    centre, mean_target = mean_row(rows), mean_row(targets)
    centred = targets - mean_target
    if count <= features:
        weight = combine(rows, _solve(gram(rows, centre), centred, penalty), centre)
    else:
        scatter = centre.new_zeros(features, features)
        for _, block in blocks(rows, centre):
            scatter += product(block.T, block)
        weight = _solve(scatter, combine(rows, centred.T, centre).T, penalty)
    return Linear(weight, mean_target - weight @ centre)


def _iterate(rows: Tensor, targets: Tensor, penalty: float) -> Linear | None:
    """Conjugate gradients on (XXᵀ + λI) a = Y, or None if a small penalty makes them slow.

    Centring a and each product stands for centring X, which would fill its zeros.
    """
    outputs = targets.shape[1]
    direction = residual = F.pad(targets - targets.mean(0), (0, LANES - outputs))
    amounts, first = torch.zeros_like(residual), residual.square().sum(0)
    error = first
    for _ in range(MOST_STEPS):
        if (error <= TOLERANCE**2 * first).all():
            panel = weighted_sums(rows, amounts)
            bias = (targets - times(rows, panel)[:, :outputs]).mean(0)
            return Linear(panel[0].T[:outputs].contiguous(), bias)
        scores = times(rows, weighted_sums(rows, direction))
        image = scores - scores.mean(0) + penalty * direction
        step = error / (direction * image).sum(0).clamp(min=1e-30)
        amounts, residual = amounts + step * direction, residual - step * image
        before, error = error, residual.square().sum(0)
        direction = residual + error / before.clamp(min=1e-30) * direction
        direction -= direction.mean(0)
    return None


def _solve(matrix: Tensor, right: Tensor, penalty: float) -> Tensor:
    """The (K, m) solutions of (matrix + λI) x = right, for an (m, m) matrix and (m, K) right."""
    matrix = matrix.double()
    matrix.diagonal().add_(penalty)
    # Not Cholesky: rounding in the float32 products can outweigh a small penalty.
    return torch.linalg.solve(matrix, right.double()).T.float().contiguous()
