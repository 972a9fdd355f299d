"""Time the SVM and SVR solvers beside liblinear, at equal objective, in CPU seconds on one core.

    python benchmarks/solvers.py VOC_ROOT

The problems are the final ones of four real runs on cats and cars.
"""

import argparse
import tempfile
import time
import warnings
from dataclasses import dataclass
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
    "SVR, SIFT (sparse)": ["method=arpool", "method.exemplars=1"],
    "SVR, DINOv2": ["method=arpool", "method.exemplars=1", "features=dinov2"],
}


@dataclass
class Problem:
    rows: Tensor  # (n, D) dense or CSR
    targets: Tensor  # (n, K), like costs
    costs: Tensor
    epsilon: float | None

    def objective(self, model: Linear) -> Tensor:
        """The (K,) primal values."""
        scores = model(self.rows).double()
        if self.epsilon is None:
            excess = 1 - self.targets * scores
        else:
            excess = (self.targets - scores).abs() - self.epsilon
        return (model.weight.square().sum(1) + model.bias**2) / 2 + (
            self.costs * excess.relu()
        ).sum(0)


def fit_ours(problem: Problem, tolerance: float) -> tuple[Linear, float]:
    """The model and the seconds it took."""
    rows, targets, costs = problem.rows, problem.targets, problem.costs
    start = time.process_time()
    if problem.epsilon is None:
        model = fit_svm(rows, targets, costs, tolerance=tolerance)
    else:
        shared = [rows] * targets.shape[1]
        model = fit_svr(
            shared, list(targets.T), list(costs.T), problem.epsilon, tolerance=tolerance
        )
    return model, time.process_time() - start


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
    start = time.process_time()
    for targets, costs in zip(problem.targets.T.numpy(), problem.costs.T.numpy()):
        if problem.epsilon is None:
            peer = LinearSVC(loss="hinge", **settings)
        else:
            peer = LinearSVR(epsilon=problem.epsilon, **settings)
        peer.fit(matrix, targets, sample_weight=costs)
        fitted.append(np.append(peer.coef_, peer.intercept_))
    seconds = time.process_time() - start
    weights = torch.from_numpy(np.stack(fitted)).float()
    return Linear(weights[:, :-1], weights[:, -1]), seconds


def final_problem(*settings: str) -> Problem:
    """Train from an empty cache, and keep the last problem that reaches a solver."""
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch("detect.midlevel.classifier.fit_svm", wraps=fit_svm) as svm,
        mock.patch("detect.arpool.svr.fit_svr", wraps=fit_svr) as svr,
    ):
        method, data = build_run(*settings, f"cache_dir={cache}", "trainer.accelerator=cpu")
        method.learn(method.prepare(trainable(data.train_set)[0]))
    if svm.called:  # Odd columns, like the very last SVRs, leave the held-out images out.
        rows, labels, costs = svm.call_args.args
        return Problem(rows, labels[:, ::2], costs[:, ::2], None)
    rows, targets, costs, epsilon = svr.call_args_list[-2].args
    return Problem(rows[0], targets[0][:, None], costs[0][:, None], epsilon)


def compare(name: str, problem: Problem) -> list[str]:
    """A table row. liblinear gets the loosest of its tolerances that comes within 0.1%."""
    optimum = problem.objective(fit_ours(problem, TOLERANCE / 100)[0])  # also loads the kernels

    def excess(model: Linear) -> float:
        return float((problem.objective(model) / optimum - 1).max())

    ours, seconds = fit_ours(problem, TOLERANCE)
    for tolerance in LIBLINEAR_TOLERANCES:
        peer, peer_seconds = fit_liblinear(problem, tolerance)
        if excess(peer) <= TOLERANCE:
            break
    size = " × ".join(map(str, (*problem.rows.shape, problem.targets.shape[1])))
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
