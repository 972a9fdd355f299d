"""Time the SVM and SVR solvers beside liblinear, at equal objective.

    python benchmarks/solvers.py VOC_ROOT

The problems are the final ones of four real runs on cats and cars. liblinear has one core. Our
solvers have one core too, or else the GPU if there is one. Only a GPU solves a whole batch of
SVRs, and liblinear's time for it is that of its first problem times their number.
"""

import argparse
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import starmap
from pathlib import Path
from unittest import mock

import numpy as np
import scipy.sparse
import torch
from harness import build_run, print_table
from sklearn.svm import LinearSVC, LinearSVR
from torch import Tensor

from detect.linear import Linear, fit_svm, fit_svr
from detect.training.examples import trainable

TOLERANCE = 1e-3
LIBLINEAR_TOLERANCES = (1.0, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 3e-4, 1e-4, 1e-5)
RUNS = {
    "SVM, HOG": ["method=midlevel"],
    "SVM, DINOv2": ["method=midlevel", "features=dinov2"],
    "SVR, SIFT": ["method=arpool"],
    "SVR, DINOv2": ["method=arpool", "features=dinov2"],
}
CUDA = torch.cuda.is_available()


@dataclass
class Problem:
    """K problems on the same rows, on the CPU."""

    rows: Tensor  # (n, D) dense or CSR
    targets: Tensor  # (n, K), like costs
    costs: Tensor
    epsilon: float | None
    solve: Callable[..., Linear]
    """Our solver on these and on the rest of their batch, given a `tolerance`."""

    def objective(self, model: Linear) -> Tensor:
        """The (K,) primal values."""
        model = model[: self.targets.shape[1]]
        scores = model(self.rows).double()
        if self.epsilon is None:
            excess = 1 - self.targets * scores
        else:
            excess = (self.targets - scores).abs() - self.epsilon
        losses = (self.costs * excess.relu()).sum(0)
        return (model.weight.square().sum(1) + model.bias**2) / 2 + losses


def fit_ours(problem: Problem, tolerance: float) -> tuple[Linear, float]:
    """The models and the seconds they took."""
    start = time.perf_counter()
    models = problem.solve(tolerance=tolerance).to("cpu")
    return models, time.perf_counter() - start


def fit_liblinear(problem: Problem, tolerance: float) -> tuple[Linear, float]:
    """As `fit_ours`. The conversion to float64 is not timed; liblinear's own copy is."""
    rows = problem.rows.double()
    if rows.is_sparse_csr:
        parts = rows.values(), rows.col_indices().int(), rows.crow_indices().int()
        matrix = scipy.sparse.csr_matrix(tuple(part.numpy() for part in parts), rows.shape)
    else:
        matrix = rows.numpy()
    settings = {"tol": tolerance, "max_iter": 10_000, "dual": True, "random_state": 0}
    fitted = []
    start = time.perf_counter()
    for targets, costs in zip(problem.targets.T.numpy(), problem.costs.T.numpy()):
        if problem.epsilon is None:
            peer = LinearSVC(loss="hinge", **settings)
        else:
            peer = LinearSVR(epsilon=problem.epsilon, **settings)
        peer.fit(matrix, targets, sample_weight=costs)
        fitted.append(np.append(peer.coef_, peer.intercept_))
    seconds = time.perf_counter() - start
    weights = torch.from_numpy(np.stack(fitted)).float()
    return Linear(weights[:, :-1], weights[:, -1]), seconds


def final_problem(*settings: str) -> Problem:
    """Train from an empty cache, and keep the last problem that reaches a solver."""
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch("detect.midlevel.classifier.fit_svm", wraps=fit_svm) as svm,
        mock.patch("detect.arpool.svr.fit_svr", wraps=fit_svr) as svr,
    ):
        run, method, data = build_run(*settings, f"cache_dir={cache}")
        method.learn(run, method.prepare(run, trainable(data.train_set)[0]))
    if svm.called:  # Odd columns, like the SVRs' second costs, leave the held-out images out.
        rows, labels, costs = svm.call_args.args
        inputs = rows, labels[:, ::2], costs[:, ::2]
        return Problem(*(v.cpu().float() for v in inputs), None, partial(fit_svm, *inputs))
    *batch, epsilon = svr.call_args.args
    rows, targets, costs = (values[: None if CUDA else 1] for values in batch)
    solve = partial(fit_svr, rows, targets, [own[:, 0] for own in costs], epsilon)
    first = rows[0].to_dense().cpu().float()
    if first.count_nonzero() < first.numel() / 2:
        first = first.to_sparse_csr()
    return Problem(first, targets[0][:, None].cpu(), costs[0][:, :1].cpu(), epsilon, solve)


def compare(name: str, problem: Problem) -> list[str]:
    """A table row. liblinear gets the loosest of its tolerances that comes within 0.1%."""
    optimum = problem.objective(
        fit_ours(problem, TOLERANCE / (10 if CUDA else 100))[0]
    )  # also loads the kernels

    def excess(model: Linear) -> float:
        return float((problem.objective(model) / optimum - 1).max())

    ours, seconds = fit_ours(problem, TOLERANCE)
    for tolerance in LIBLINEAR_TOLERANCES:
        peer, peer_seconds = fit_liblinear(problem, tolerance)
        if excess(peer) <= TOLERANCE:
            break
    peer_seconds *= len(ours.bias) / len(peer.bias)
    size = " × ".join(map(str, (*problem.rows.shape, len(ours.bias))))
    figures = f"{seconds:.3f}", f"{excess(ours):.3%}", f"{peer_seconds:.3f}", f"{excess(peer):.3%}"
    return [name, size, *figures, f"{peer_seconds / seconds:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="VOC2007, or a part of it")
    parser.add_argument("--images", type=int, default=20, help="training images of each class")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Sparse CSR tensor support")
    data = "data=voc", f"data.root={options.root}", "data.classes=[cat,car]"
    problems = {
        name: final_problem(*data, f"data.images_per_class={options.images}", *settings)
        for name, settings in RUNS.items()
    }
    torch.set_num_threads(1)
    print_table(
        ["Problem", "n × D × K", "Ours, s", "Excess", "liblinear, s", "Excess", "Ratio"],
        starmap(compare, problems.items()),
    )


if __name__ == "__main__":
    main()
