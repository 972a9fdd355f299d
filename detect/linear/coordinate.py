"""The CPU solver: dual coordinate descent with shrinking, on threads."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from torch import Tensor

from detect.lanes import LANES
from detect.linear import kernels
from detect.linear.dual import Problems, first_theta, warn_unsolved
from detect.linear.model import Linear
from detect.linear.rows import AnyRows, BlockRows, ByteRows
from detect.records import concatenate

MAX_ROUNDS = 200
MEAN_SAMPLES = 256
STIFFNESS = 0.2
FIRST_GOAL = 0.05  # an early exact gap brings back the rows that were shrunk too soon


def solve(groups: Sequence[Problems], epsilon: float, tolerance: float) -> Linear:
    """Solve all problems of all groups. The result does not depend on the number of threads."""
    threads, groups = torch.get_num_threads(), [one for g in groups for one in g.unbatched()]
    jobs = [job for group in groups for job in group.split(threads // len(groups))]
    solve_job = partial(_solve_group, epsilon=epsilon, tolerance=tolerance)
    with ThreadPoolExecutor(threads) as pool:
        return concatenate(list(pool.map(solve_job, jobs)))


def _solve_group(problems: Problems, epsilon: float, tolerance: float) -> Linear:
    """Alternate cheap epochs on the active rows with an exact gap, which takes a whole pass."""
    count, features = problems.rows.shape
    columns: Tensor | slice = slice(features)
    if isinstance(problems.rows, BlockRows):
        # With the bias, each v is a whole number of blocks, so none straddles two cache lines.
        features, columns = LANES * (problems.rows.width + 1) - 1, problems.rows.columns
    rows = _as_arrays(problems.rows)
    u = _mean_direction(rows, count, features)
    state = _start(problems, epsilon, rows, u)
    first_goal = max(FIRST_GOAL, 0.8 * tolerance)
    unsolved, goals = np.ones(len(state.v), bool), np.full(len(state.v), first_goal)
    for seed in range(1, MAX_ROUNDS + 1):
        kernels.descend(rows, state, unsolved, goals, seed)
        gaps = kernels.sweep(rows, state, np.arange(count), unsolved, False) + state.shift**2 / 2
        duals = np.array([kernels.dual_value(state, k) for k in range(len(gaps))])
        unsolved &= gaps > tolerance * duals
        if not unsolved.any():
            break
        # While the gap is wide the active rows are the wrong ones, and not worth solving well.
        relative = gaps[unsolved] / np.maximum(duals, gaps)[unsolved]
        goals[unsolved] = np.maximum(0.8 * tolerance, 0.02 * relative)
    else:
        warn_unsolved(tolerance)
    problems.alpha.copy_(torch.from_numpy(state.alpha))
    w = torch.from_numpy((state.v + state.shift[:, None] * u).astype(np.float32))
    return Linear(w[:, columns], w[:, -1])


def _as_arrays(rows: AnyRows) -> kernels.Rows:
    """The rows on the host, in place if possible.

    Unsigned columns spare Numba its test for negative indices.
    """
    if isinstance(rows, BlockRows):
        return rows.starts, rows.blocks, rows.values, rows.scales
    if isinstance(rows, ByteRows):
        values, cutoffs, gains, centres = (field.cpu().numpy() for field in vars(rows).values())
        return values, cutoffs, gains, centres, np.empty(len(gains), np.float32)
    if rows.dtype == torch.float16 and not rows.is_sparse_csr:  # Numba has no float16.
        is_sparse = rows[:MEAN_SAMPLES].count_nonzero() < 0.3 * rows[:MEAN_SAMPLES].numel()
        rows = rows.to_sparse_csr() if is_sparse else rows
    rows = rows.detach().cpu().float()
    if not rows.is_sparse_csr:
        return rows.numpy()
    columns = rows.col_indices().numpy()
    return rows.crow_indices().numpy(), columns.view(f"u{columns.itemsize}"), rows.values().numpy()


def _mean_direction(rows: kernels.Rows, count: int, features: int) -> np.ndarray:
    """The (D + 1,) unit vector u. Any is correct, so a sample of the rows will do."""
    total = np.zeros(features + 1, np.float32)
    kernels.add_rows(rows, np.arange(0, count, max(1, count // MEAN_SAMPLES)), total)
    with np.errstate(invalid="ignore"):  # `first_theta` refuses rows that are not finite
        return total / max(1.0, math.sqrt(np.square(total, dtype=float).sum()))


def _start(problems: Problems, epsilon: float, rows: kernels.Rows, u: np.ndarray) -> kernels.State:
    targets, low, high, alpha = (
        np.ascontiguousarray(field.cpu().numpy())
        for field in (problems.targets, problems.low, problems.high, problems.alpha)
    )
    size, count = targets.shape
    along, squares = np.empty(count), np.empty(count)
    alpha, v = alpha.clip(low, high), torch.zeros(size, len(u)).numpy()  # Torch aligns it.
    kernels.measure_rows(rows, u, alpha, along, squares, v)
    theta = first_theta(along, squares, STIFFNESS)
    return kernels.State(
        epsilon=epsilon,
        along=along,
        across=(squares - along**2).clip(min=0),
        targets=targets,
        low=low,
        high=high,
        alpha=alpha,
        active=low < high,
        v=v,
        theta=np.full(size, theta),
        shift=np.zeros(size),
        margin=np.full(size, np.inf),
    )
