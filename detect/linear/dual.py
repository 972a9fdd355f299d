"""The one problem behind SVM and SVR, and the test of when it is solved.

Rows x end in a constant 1, so the bias is regularised. With residuals rᵢ = yᵢ − w·xᵢ:

    primal  P(w) = ½‖w‖² + Σᵢ highᵢ [rᵢ − ε]₊ − lowᵢ [−rᵢ − ε]₊
    dual    D(α) = Σᵢ (yᵢαᵢ − ε|αᵢ|) − ½‖v‖²,   v = Σᵢ αᵢxᵢ,   lowᵢ ≤ αᵢ ≤ highᵢ

SVR has the box [−C, C]. SVM has ε = 0, with [0, C] on positives and [−C, 0] on negatives.
Any w and α satisfy D(α) ≤ min P ≤ P(w), so a small gap P − D certifies w.

Rows that share a large mean make the dual stiff along the mean's unit direction u, and steps
short. Both solvers therefore use the proximal method of multipliers on that one direction:

    w = v + shift · u,   shift = (1 − θ)(anchor − u·v)

This keeps only a share θ of the curvature along u. The anchor is moved to u·w from time to
time, which multiplies the shift by 1 − θ and leaves the optimum as it was. Whenever the shift
makes up most of the gap, θ doubles; θ = 1 is the plain dual.
"""

import warnings
from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor

from detect.linear.rows import AnyRows


@dataclass(frozen=True)
class Problems:
    """K problems on the same rows, or a batch of G such sets on dense rows."""

    rows: AnyRows  # ([G,] n, D) dense or CSR, without the constant
    targets: Tensor  # ([G,] K, n) float64, like low and high
    low: Tensor
    high: Tensor
    alpha: Tensor  # where the CPU solver starts, and leaves its solution

    def unbatched(self) -> list[Self]:
        if not isinstance(self.rows, Tensor) or self.rows.ndim == 2:
            return [self]
        return [type(self)(*one) for one in zip(*vars(self).values())]

    def split(self, parts: int) -> list[Self]:
        """At most `parts` groups of nearly equal size, in order."""
        parts = max(1, min(parts, len(self.targets)))
        whole = self.targets, self.low, self.high, self.alpha
        fields = (field.tensor_split(parts) for field in whole)
        return [type(self)(self.rows, *group) for group in zip(*fields)]


def row_gap(alpha: Any, residual: Any, low: Any, high: Any, epsilon: float) -> Any:
    """A row's share of the gap, loss − αr + ε|α| ≥ 0, for numbers, arrays or tensors.

    The whole gap is the sum of these, plus ½ shift².
    """
    above, below = residual - epsilon, -residual - epsilon
    loss = (high * (above + abs(above)) - low * (below + abs(below))) / 2
    return loss - alpha * residual + epsilon * abs(alpha)


def first_theta(along: Any, squares: Any, stiffness: float) -> Any:
    """The θ that leaves `stiffness` times as much curvature along u as across it, over all rows.

    Args:
        along: (..., n) u·xᵢ, an array or a tensor.
        squares: (..., n) ‖xᵢ‖².
        stiffness: lower gives longer steps, but a shift that decays more slowly.
    """
    if not (squares < float("inf")).all():
        raise ValueError("rows must be finite")
    stiff = (along**2).sum(-1).clip(min=1.0)
    return (stiffness * (squares.sum(-1) / stiff - 1)).clip(1e-4, 1.0)


def warn_unsolved(tolerance: float) -> None:
    warnings.warn(
        f"the solver stopped before its duality gap fell to {tolerance:g}; "
        "lower C, scale the rows down or raise the tolerance",
        RuntimeWarning,
        stacklevel=2,
    )
