"""Numba loops of dual coordinate descent. The symbols are those of `dual.py`."""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from detect.linear.dual import row_gap
from detect.linear.row_kernels import Rows, add, dot, kernel, row, square

register_jitable(row_gap)

OVER_RELAXATION = 4 / 3  # any value below 2 still raises the dual at each step
MAX_EPOCHS = 100  # between two exact gaps


class State(NamedTuple):
    """K problems on the same rows, and their iterates, which are changed in place."""

    epsilon: float
    along: np.ndarray  # (n,) u·xᵢ
    across: np.ndarray  # (n,) ‖xᵢ‖² − (u·xᵢ)²
    targets: np.ndarray  # (K, n), like the next four
    low: np.ndarray
    high: np.ndarray
    alpha: np.ndarray
    active: np.ndarray  # bool: the rows that shrinking has kept
    v: np.ndarray  # (K, D + 1) float32
    theta: np.ndarray  # (K,), like the next two
    shift: np.ndarray
    margin: np.ndarray  # how far residuals are expected to move


@kernel
def add_rows(rows: Rows, chosen: np.ndarray, vector: np.ndarray) -> None:
    """Add the chosen rows to a (D + 1,) vector."""
    for i in chosen:
        add(row(rows, i), np.float32(1), vector)
        vector[-1] += 1


@kernel
def measure_rows(
    rows: Rows,
    u: np.ndarray,
    alpha: np.ndarray,
    along: np.ndarray,
    squares: np.ndarray,
    v: np.ndarray,
) -> None:
    """Fill (n,) `along` with u·xᵢ and `squares` with ‖xᵢ‖², and add Σᵢ αᵢxᵢ to each v."""
    for i in range(len(along)):
        x = row(rows, i)
        along[i], squares[i] = np.float64(dot(x, u)) + u[-1], square(x) + 1.0
        for k in range(len(v)):
            if alpha[k, i]:
                add(x, np.float32(alpha[k, i]), v[k])
                v[k, -1] += np.float32(alpha[k, i])


@kernel
def _shuffle(order: np.ndarray, seed: int) -> int:
    """Fisher-Yates with a Lehmer generator, so that no global state is touched."""
    for i in range(1, len(order)):
        seed = seed * 48271 % 2147483647
        j = seed * (i + 1) >> 31
        order[i], order[j] = order[j], order[i]
    return seed


@kernel
def _step(alpha: float, residual: float, curvature: float, epsilon: float) -> float:
    """The a that maximises r(a − α) − ½ curvature (a − α)² − ε|a|, without the box."""
    pull = residual + curvature * alpha
    return (max(pull - epsilon, 0.0) + min(pull + epsilon, 0.0)) / curvature


@kernel
def _slack(alpha: float, residual: float, low: float, high: float, epsilon: float) -> float:
    """How far the residual can move before α should. Negative if α is not optimal now."""
    to_rise = (epsilon if alpha >= 0 else -epsilon) - residual if alpha < high else np.inf
    to_fall = residual - (epsilon if alpha > 0 else -epsilon) if alpha > low else np.inf
    return min(to_rise, to_fall)


@kernel
def dual_value(state: State, k: int) -> float:
    """D(α) of problem k."""
    targets, alpha, v = state.targets[k], state.alpha[k], state.v[k]
    total = 0.0
    for i in range(len(alpha)):
        total += targets[i] * alpha[i] - state.epsilon * abs(alpha[i])
    for j in range(len(v)):
        total -= 0.5 * v[j] * v[j]
    return total


@kernel
def sweep(
    rows: Rows, state: State, order: np.ndarray, chosen: np.ndarray, learn: bool | np.bool_
) -> np.ndarray:
    """Visit the rows in `order` for the (K,) bool `chosen` problems, and mark the active rows.

    A row serves all problems while it is in the cache.

    Args:
        learn: step on the active rows. Otherwise look at all rows and leave w as it is.

    Returns:
        (K,) sums of the rows' gaps as they were met, which are exact when not learning.
    """
    epsilon, along, across, targets, lows, highs, alphas, active, v, theta, shift, margin = state
    gaps, moves, steps = np.zeros(len(chosen)), np.zeros(len(chosen)), np.zeros(len(chosen))
    wanted = np.empty(len(chosen), np.bool_)
    for i in order:
        for k in range(len(chosen)):
            wanted[k] = chosen[k] and (active[k, i] if learn else lows[k, i] < highs[k, i])
        if not wanted.any():
            continue
        x = row(rows, i)
        for k in range(len(chosen)):
            if not wanted[k]:
                continue
            alpha, low, high = alphas[k, i], lows[k, i], highs[k, i]
            residual = targets[k, i] - dot(x, v[k]) - v[k, -1] - shift[k] * along[i]
            gaps[k] += row_gap(alpha, residual, low, high, epsilon)
            slack = _slack(alpha, residual, low, high, epsilon)
            active[k, i] = slack <= margin[k]
            if learn and slack < 0:
                curvature = (across[i] + theta[k] * along[i] ** 2) / OVER_RELAXATION
                alphas[k, i] = min(max(_step(alpha, residual, curvature, epsilon), low), high)
                change = alphas[k, i] - alpha
                add(x, np.float32(change), v[k])
                v[k, -1] += np.float32(change)
                shift[k] -= (1 - theta[k]) * change * along[i]
                moves[k] += (change * curvature) ** 2
                steps[k] += 1
    for k in range(len(chosen)):
        if steps[k]:
            margin[k] = np.sqrt(moves[k] / steps[k])
    return gaps


@kernel
def descend(rows: Rows, state: State, chosen: np.ndarray, goals: np.ndarray, seed: int) -> None:
    """Run epochs until each chosen problem's active rows suggest a relative gap within its goal."""
    running, order = chosen.copy(), np.arange(len(state.along))
    theta, shift = state.theta, state.shift
    for _ in range(MAX_EPOCHS):
        for k in range(len(running)):
            if running[k]:
                shift[k] *= 1 - theta[k]
        seed = _shuffle(order, seed)
        gaps = sweep(rows, state, order, running, np.True_)  # a literal would compile it twice
        for k in range(len(running)):
            if running[k]:
                running[k] = gaps[k] + shift[k] ** 2 / 2 > goals[k] * dual_value(state, k)
                if running[k] and shift[k] ** 2 / 2 > gaps[k]:
                    theta[k] = min(1.0, 2 * theta[k])
        if not running.any():
            break
