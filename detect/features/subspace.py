"""A randomised truncated SVD that is the same on every run."""

import torch
from torch import Tensor


def top_directions(rows: Tensor, count: int) -> Tensor:
    """(D, count) orthonormal columns that nearly span the top singular vectors of (n, D) rows."""
    basis = torch.randn(rows.shape[1], count, generator=torch.Generator().manual_seed(0)).to(rows)
    for _ in range(2):
        basis = torch.linalg.qr(rows.T @ (rows @ basis)).Q
    return basis
