"""Support vector classification and regression, many problems at a time."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from detect.devices import has_triton
from detect.linear import blockwise, coordinate
from detect.linear.dual import Problems
from detect.linear.model import Linear
from detect.linear.rows import AnyRows, ByteRows, check_rows


@torch.no_grad()
def fit_svm(
    rows: Tensor | ByteRows, labels: Tensor, costs: Tensor, *, tolerance: float = 1e-3
) -> Linear:
    """Minimise ½(‖w‖² + b²) + Σᵢ Cᵢ [1 − yᵢ(w·xᵢ + b)]₊ for K problems on the same rows.

    This is liblinear's `-s 3 -B 1`: the loss is summed and the bias is regularised.

    Args:
        rows: (n, D) float32 or float16, dense or CSR, or bytes with their scaling. Columns within
            a CSR row may be in any order.
        labels: (n, K), each +1 or −1.
        costs: (n, K) C of each row in each problem. Zero leaves the row out.
        tolerance: the relative duality gap at which a problem stops. The objective is then
            at most 1 + tolerance times its minimum.
    """
    check_rows(rows, labels=labels, costs=costs)
    if ((labels.abs() != 1) & (costs != 0)).any():
        raise ValueError("labels must be +1 or -1")
    labels, costs = labels.T.double(), _checked(costs.T)
    box = -costs * (labels < 0), costs * (labels > 0)
    problems = Problems(rows, labels, *box, torch.zeros_like(costs))
    return _solve([problems], 0.0, tolerance)


@torch.no_grad()
def fit_svr(
    rows: Sequence[AnyRows] | Tensor,
    targets: Sequence[Tensor] | Tensor,
    costs: Sequence[Tensor] | Tensor,
    epsilon: float,
    *,
    tolerance: float = 1e-3,
    duals: Tensor | None = None,
) -> Linear:
    """Minimise ½(‖w‖² + b²) + Σᵢ Cᵢ [|yᵢ − w·xᵢ − b| − ε]₊ for K problems, each on its own rows.

    This is liblinear's `-s 13 -B 1`.

    Args:
        rows: K matrices (n, D) as in `fit_svm`, which may differ in n and in layout. A GPU
            solves them side by side if they come as one (K, n, D) tensor.
        targets: K vectors (n,).
        costs: K vectors (n,), the C of each row. Zero leaves the row out. With (n, J) costs,
            each matrix gives J models in turn.
        epsilon: the error that costs nothing.
        tolerance: as in `fit_svm`.
        duals: (K, at least J, at least n) float64. A CPU starts from these dual values and
            overwrites them, so that solving again with some more rows is quick.
    """
    if not len(rows) == len(targets) == len(costs) > 0:
        counts = len(rows), len(targets), len(costs)
        raise ValueError(f"rows, targets and costs must list the same K > 0 problems; got {counts}")
    if not epsilon >= 0:
        raise ValueError(f"epsilon must be at least zero; got {epsilon}")
    if len(widths := {x.shape[-1] for x in rows}) > 1:
        raise ValueError(f"rows must share one D; got {min(widths)} and {max(widths)}")
    batches: Iterable[tuple[AnyRows, Tensor, Tensor]] = zip(rows, targets, costs)
    if isinstance(rows, Tensor):
        batches = [(rows, torch.stack(list(targets)), torch.stack(list(costs)))]
    groups = []
    for number, (x, y, cost) in enumerate(batches):
        cost = cost if cost.ndim > y.ndim else cost[..., None]
        y = y[..., None].expand(*y.shape, cost.shape[-1])
        check_rows(x, targets=y, costs=cost)
        high = _checked(cost.mT)
        alpha = torch.zeros_like(high)
        if duals is not None:
            own = duals if isinstance(rows, Tensor) else duals[number]
            alpha = own[..., : high.shape[-2], : high.shape[-1]]
        groups.append(Problems(x, y.mT.double(), -high, high, alpha))
    return _solve(groups, float(epsilon), tolerance)


def _checked(costs: Tensor) -> Tensor:
    if (costs < 0).any():
        raise ValueError(f"costs must be at least zero; got {costs.min():g}")
    return costs.double()


def _solve(groups: Sequence[Problems], epsilon: float, tolerance: float) -> Linear:
    if not tolerance > 0:
        raise ValueError(f"tolerance must be above zero; got {tolerance}")
    device = groups[0].rows.device
    solver = blockwise if has_triton(device) else coordinate
    return solver.solve(groups, epsilon, tolerance).to(device)
