"""Ridge regression in closed form."""

import torch
from torch import Tensor

from detect.linear.model import Linear
from detect.linear.rows import blocks, check_rows, combine, gram, mean_row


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
    centre, mean_target = mean_row(rows), mean_row(targets)
    centred = targets - mean_target
    if count <= features:
        weight = combine(rows, _solve(gram(rows, centre), centred, penalty), centre)
    else:
        scatter = centre.new_zeros(features, features)
        for _, block in blocks(rows, centre):
            scatter.addmm_(block.T, block)
        weight = _solve(scatter, combine(rows, centred.T, centre).T, penalty)
    return Linear(weight, mean_target - weight @ centre)


def _solve(matrix: Tensor, right: Tensor, penalty: float) -> Tensor:
    """The (K, m) solutions of (matrix + λI) x = right, for an (m, m) matrix and (m, K) right."""
    matrix = matrix.double()
    matrix.diagonal().add_(penalty)
    # Not Cholesky: rounding in the float32 products can outweigh a small penalty.
    return torch.linalg.solve(matrix, right.double()).T.float().contiguous()
