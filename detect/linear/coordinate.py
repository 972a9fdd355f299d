"""The CPU solver: dual coordinate descent with shrinking, on threads."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from torch import Tensor

from detect.linear import kernels
from detect.linear.dual import Problems, check_finite, warn_unsolved
from detect.linear.model import Linear

MAX_ROUNDS = 200
EPOCHS = 100
MEAN_SAMPLES = 256
STIFFNESS = 0.1
MARGIN = 1.0
DECAY = 1.0
FIRST = 0.03
FACTOR = 0.02
FINAL = 0.7
stats = np.zeros(4)


def solve(groups: Sequence[Problems], epsilon: float, tolerance: float) -> Linear:
    """Solve all problems of all groups. The result does not depend on the number of threads."""
    threads = torch.get_num_threads()
    jobs = [job for group in groups for job in group.split(threads // len(groups))]
    solve_job = partial(_solve_group, epsilon=epsilon, tolerance=tolerance)
    with ThreadPoolExecutor(threads) as pool:
        return Linear.cat(list(pool.map(solve_job, jobs)))


def _solve_group(problems: Problems, epsilon: float, tolerance: float) -> Linear:
    rows = _as_arrays(problems.rows)
    u, geometry, theta = _measure(rows, *problems.rows.shape)
    state = _start(problems, theta)
    count = len(state.alpha)
    unsolved, margin = np.ones(count, bool), np.full(count, np.inf)
    gap, dual, goal = np.zeros(count), np.zeros(count), np.full(count, FIRST)
    for seed in range(1, MAX_ROUNDS + 1):
        kernels.descend(
            rows,
            geometry,
            state,
            epsilon,
            unsolved.copy(),
            goal,
            margin,
            seed,
            EPOCHS,
            MARGIN,
            DECAY,
            stats,
        )
        kernels.certify(rows, geometry, state, epsilon, unsolved, margin, gap, dual)
        stats[3] += 1
        unsolved = gap > tolerance * dual
        if not unsolved.any():
            break
        goal = np.maximum(FINAL * tolerance, FACTOR * gap / np.maximum(dual, gap + 1e-300))
    else:
        warn_unsolved(tolerance)
    w = (state.v + state.shift[:, None] * u).astype(np.float32)
    return Linear(torch.from_numpy(w[:, :-1]), torch.from_numpy(w[:, -1]))


def _as_arrays(rows: Tensor) -> kernels.Rows:
    """Views of the rows. Unsigned columns spare Numba its test for negative indices."""
    rows = rows.detach()
    if not rows.is_sparse_csr:
        return rows.numpy()
    columns = rows.col_indices().numpy()
    return rows.crow_indices().numpy(), columns.view(f"u{columns.itemsize}"), rows.values().numpy()


def _measure(rows: kernels.Rows, count: int, features: int) -> tuple[np.ndarray, kernels.Geometry]:
    """The (D + 1,) direction u of the mean of some rows, and all rows' geometry about it."""
    u = np.zeros(features + 1, np.float32)
    kernels.add_rows(rows, np.arange(0, count, max(1, count // MEAN_SAMPLES)), u)
    along, squares = np.empty(count), np.empty(count)
    check_finite(np.square(u))
    u /= max(1.0, np.sqrt(np.square(u).sum()))
    kernels.measure_rows(rows, u, along, squares)
    check_finite(squares)
    stiff = np.square(along).sum()
    theta = np.clip(STIFFNESS * (squares.sum() - stiff) / max(stiff, 1.0), 1e-4, 1.0)
    return u, kernels.Geometry(along, np.maximum(squares - along**2, 1e-6 * squares)), theta


def _start(problems: Problems, theta: float) -> kernels.State:
    targets, low, high = (
        np.ascontiguousarray(field.numpy())
        for field in (problems.targets, problems.low, problems.high)
    )
    count, features = len(targets), problems.rows.shape[1]
    return kernels.State(
        targets,
        low,
        high,
        alpha=np.zeros_like(targets),
        active=low < high,
        v=np.zeros((count, features + 1), np.float32),
        theta=np.full(count, theta),
        shift=np.zeros(count),
    )
