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

# An (n, D) array, or CSR as (starts, columns, values).
Rows = np.ndarray | tuple[np.ndarray, np.ndarray, np.ndarray]


class Geometry(NamedTuple):
    """What the steps need to know of the rows."""

    along: np.ndarray  # (n,) u·xᵢ
    across: np.ndarray  # (n,) ‖xᵢ‖² − (u·xᵢ)²


class State(NamedTuple):
    """K problems and their iterates. Arrays are changed in place."""

    targets: np.ndarray  # (K, n), like the next four
    low: np.ndarray
    high: np.ndarray
    alpha: np.ndarray
    active: np.ndarray  # bool: the rows that are not shrunk away
    v: np.ndarray  # (K, D + 1) float32
    theta: np.ndarray  # (K,)
    shift: np.ndarray  # (K,)


def _row(rows: Rows, i: int) -> Any:
    """Row i as (values, columns), where columns is None for dense rows."""
    raise NotImplementedError("only for compiled code")


@overload(_row)
def _row_by_layout(rows, i) -> Callable[..., Any]:  # type: ignore[no-untyped-def]
    def sparse(rows, i):  # type: ignore[no-untyped-def]
        starts, columns, values = rows
        return values[starts[i] : starts[i + 1]], columns[starts[i] : starts[i + 1]]

    return sparse if isinstance(rows, numba.types.BaseTuple) else lambda rows, i: (rows[i], None)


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
def _best_alpha(pull: float, curvature: float, low: float, high: float, epsilon: float) -> float:
    """The α in [low, high] that maximises pull · α − ε|α| − ½ curvature · α²."""
    shrunk = max(pull - epsilon, 0.0) + min(pull + epsilon, 0.0)
    return min(max(shrunk / curvature, low), high)


@kernel
def _is_settled(
    alpha: float, residual: float, low: float, high: float, epsilon: float, margin: float
) -> bool:
    """Whether α stays optimal when the residual moves by `margin` either way."""
    can_rise = alpha < high and residual + margin > (epsilon if alpha >= 0 else -epsilon)
    can_fall = alpha > low and residual - margin < (epsilon if alpha > 0 else -epsilon)
    return not (can_rise or can_fall)


@kernel
def _dual(state: State, k: int, epsilon: float) -> float:
    total = 0.0
    for i, alpha in enumerate(state.alpha[k]):
        total += state.targets[k, i] * alpha - epsilon * abs(alpha)
    v = state.v[k]
    for j in range(len(v)):
        total -= 0.5 * v[j] * v[j]
    return total


@kernel
def descend(
    rows, geometry, state, epsilon, running, goal, margin, seed, epochs, MARGIN, DECAY, stats
):
    targets, low, high, alpha, active, v, theta, shift = state
    along, across = geometry
    problems, count = alpha.shape
    order = np.arange(count)
    for _ in range(epochs):
        seed = _shuffle(order, seed)
        gap, moved, moves = np.zeros(problems), np.zeros(problems), np.zeros(problems)
        for i in order:
            for k in range(problems):
                if not (running[k] and active[k, i]):
                    continue
                values, columns = _row(rows, i)
                old, lo, hi = alpha[k, i], low[k, i], high[k, i]
                residual = targets[k, i] - _dot(values, columns, v[k]) - shift[k] * along[i]
                stats[0] += 1
                gap[k] += row_gap(old, residual, lo, hi, epsilon)
                if _is_settled(old, residual, lo, hi, epsilon, 0.0):
                    active[k, i] = not _is_settled(old, residual, lo, hi, epsilon, margin[k])
                    continue
                curvature = across[i] + theta[k] * along[i] ** 2
                alpha[k, i] = _best_alpha(
                    residual + DECAY * curvature * old, DECAY * curvature, lo, hi, epsilon
                )
                step = alpha[k, i] - old
                _add(values, columns, step, v[k])
                stats[1] += 1
                shift[k] -= (1 - theta[k]) * step * along[i]
                moved[k] += (step * curvature) ** 2
                moves[k] += 1
        stats[2] += 1
        for k in range(problems):
            if running[k]:
                margin[k] = MARGIN * np.sqrt(moved[k] / max(moves[k], 1))
                running[k] = gap[k] + shift[k] ** 2 / 2 > goal[k] * _dual(state, k, epsilon)
                if running[k]:
                    shift[k] *= 1 - theta[k]
                    if shift[k] ** 2 / 2 > gap[k]:
                        theta[k] = min(1.0, 2 * theta[k])
        if not running.any():
            break


@kernel
def certify(rows, geometry, state, epsilon, unsolved, margin, gap, dual):
    targets, low, high, alpha, active, v, _, shift = state
    problems, count = alpha.shape
    for k in range(problems):
        if unsolved[k]:
            gap[k], dual[k] = shift[k] ** 2 / 2, _dual(state, k, epsilon)
    for i in range(count):
        values, columns = _row(rows, i)
        for k in range(problems):
            lo, hi = low[k, i], high[k, i]
            if unsolved[k] and lo < hi:
                residual = (
                    targets[k, i] - _dot(values, columns, v[k]) - shift[k] * geometry.along[i]
                )
                gap[k] += row_gap(alpha[k, i], residual, lo, hi, epsilon)
                active[k, i] = not _is_settled(alpha[k, i], residual, lo, hi, epsilon, margin[k])
