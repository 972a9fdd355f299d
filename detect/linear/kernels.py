"""Numba loops of dual coordinate descent. The symbols are those of `dual.py`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.extending import overload, register_jitable

from detect.linear.dual import row_gap

# All of fastmath but the promise that values are finite, which the caller checks afterwards.
FASTMATH = {"reassoc", "contract", "nsz", "arcp"}
kernel = numba.njit(nogil=True, cache=True, fastmath=FASTMATH, error_model="numpy")
register_jitable(row_gap)

OVER_RELAXATION = 4 / 3  # any value below 2 still raises the dual at each step
MAX_EPOCHS = 100  # between two exact gaps

# An (n, D) array, CSR as (starts, columns, values), or the fields of `ByteRows` and a spare row.
Rows = np.ndarray | tuple[np.ndarray, ...]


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


def _row(rows: Rows, i: int) -> Any:
    """Row i as (values, columns), where columns is None for dense rows."""
    raise NotImplementedError("only for compiled code")


@overload(_row, jit_options={"fastmath": True})
def _row_by_layout(rows, i) -> Callable[..., Any]:  # type: ignore[no-untyped-def]
    def sparse(rows, i):  # type: ignore[no-untyped-def]
        starts, columns, values = rows
        return values[starts[i] : starts[i + 1]], columns[starts[i] : starts[i + 1]]

    def scaled(rows, i):  # type: ignore[no-untyped-def]
        values, cutoffs, gains, centres, out = rows
        row = values[i]
        for j in range(len(out)):
            above = np.float32(row[j]) - np.float32(cutoffs[j])
            out[j] = max(above, np.float32(0)) * gains[j] - centres[j]
        return out, None

    if not isinstance(rows, numba.types.BaseTuple):
        return lambda rows, i: (rows[i], None)
    return sparse if len(rows) == 3 else scaled


@kernel
def _dot(values: np.ndarray, columns: np.ndarray | None, vector: np.ndarray) -> float:
    """x·vector, for a (D + 1,) vector."""
    total = np.float32(0)
    for j in range(len(values)):
        total += values[j] * (vector[j] if columns is None else vector[columns[j]])
    return np.float64(total) + vector[-1]


@kernel
def _add(values: np.ndarray, columns: np.ndarray | None, amount: float, vector: np.ndarray) -> None:
    """vector += amount · x."""
    single = np.float32(amount)
    for j in range(len(values)):
        if columns is None:
            vector[j] += single * values[j]
        else:
            vector[columns[j]] += single * values[j]
    vector[-1] += single


@kernel
def add_rows(rows: Rows, chosen: np.ndarray, vector: np.ndarray) -> None:
    """Add the chosen rows to a (D + 1,) vector."""
    for i in chosen:
        values, columns = _row(rows, i)
        _add(values, columns, 1.0, vector)


@kernel
def measure_rows(rows: Rows, u: np.ndarray, along: np.ndarray, squares: np.ndarray) -> None:
    """Fill (n,) `along` with u·xᵢ and `squares` with ‖xᵢ‖²."""
    for i in range(len(along)):
        values, columns = _row(rows, i)
        along[i] = _dot(values, columns, u)
        total = np.float32(0)
        for j in range(len(values)):
            total += values[j] * values[j]
        squares[i] = total + 1.0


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
        values, columns = _row(rows, i)
        for k in range(len(chosen)):
            if not wanted[k]:
                continue
            alpha, low, high = alphas[k, i], lows[k, i], highs[k, i]
            residual = targets[k, i] - _dot(values, columns, v[k]) - shift[k] * along[i]
            gaps[k] += row_gap(alpha, residual, low, high, epsilon)
            slack = _slack(alpha, residual, low, high, epsilon)
            active[k, i] = slack <= margin[k]
            if learn and slack < 0:
                curvature = (across[i] + theta[k] * along[i] ** 2) / OVER_RELAXATION
                alphas[k, i] = min(max(_step(alpha, residual, curvature, epsilon), low), high)
                change = alphas[k, i] - alpha
                _add(values, columns, change, v[k])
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
