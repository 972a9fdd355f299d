"""Time the SVM and SVR solvers beside liblinear, at equal objective, in CPU seconds on one core.

    python benchmarks/solvers.py                # seeded synthetic problems
    python benchmarks/solvers.py FILE.pt ...    # torch.save of rows, targets, costs and epsilon

An epsilon of None means an SVM, whose targets and costs are (n,) or (n, K).
"""

import argparse
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.sparse
import torch
import torch.nn.functional as F
from sklearn.svm import LinearSVC, LinearSVR
from torch import Tensor

from detect.linear import Linear, fit_svm, fit_svr

TOLERANCE = 1e-3
LIBLINEAR_TOLERANCES = (1.0, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 3e-4, 1e-4, 1e-5)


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


def factors(count: int, features: int, rank: int = 128) -> tuple[Tensor, Tensor]:
    """(n, rank) causes, alike within each image's 20 boxes, and (n, D) rows made from them."""
    image = torch.arange(count) // 20
    causes = 0.8 * torch.randn(count, rank)[image] + 0.6 * torch.randn(count, rank)
    spectrum = F.normalize(torch.arange(1, rank + 1) ** -0.5, dim=0)
    detail = torch.randn(int(image[-1]) + 1, features)[image] + torch.randn(count, features)
    return causes, 0.8 * (causes * spectrum) @ torch.randn(rank, features) + 0.42 * detail


def overlaps(causes: Tensor) -> Tensor:
    """(n, 1) targets in [0, 1] that the rows explain in part."""
    signal = causes[:, :16].sum(1, keepdim=True) / 4 + 0.5 * torch.randn(len(causes), 1)
    return (0.3 + 0.25 * signal).clamp(0, 1)


def synthetic() -> Iterator[tuple[str, Problem]]:
    """Small look-alikes of the detectors' problems."""
    torch.manual_seed(0)
    causes, rows = factors(4000, 4000)
    rows = (rows - 0.5).relu()
    rows -= rows.mean(0)
    signal = causes[:, :40].reshape(-1, 8, 5).sum(1) + torch.randn(len(rows), 5)
    labels = torch.where(signal > signal.quantile(0.97, dim=0), 1.0, -1.0)
    costs = torch.where(labels > 0, 1.0, 0.5)
    yield "SVM, dense", Problem(rows / rows.norm(dim=1).mean(), labels, costs, None)

    causes, rows = factors(3000, 12000)
    rows = F.normalize((rows + torch.randn(rows.shape[1]) - 1.7).relu().sqrt()).to_sparse_csr()
    for cost in (0.1, 1.0):
        targets = overlaps(causes)
        yield f"SVR, sparse, C={cost}", Problem(rows, targets, torch.full_like(targets, cost), 0.1)

    causes, rows = factors(4000, 2500)
    rows = F.normalize(rows + 2 * torch.randn(rows.shape[1]))
    for cost in (0.03, 1.0):
        targets = overlaps(causes)
        yield f"SVR, dense, C={cost}", Problem(rows, targets, torch.full_like(targets, cost), 0.05)


def load(path: Path) -> tuple[str, Problem]:
    saved = torch.load(path, map_location="cpu", weights_only=True)
    targets, costs = (saved[key].reshape(len(saved["rows"]), -1) for key in ("targets", "costs"))
    return path.stem, Problem(saved["rows"], targets, costs, saved["epsilon"])


def compare(name: str, problem: Problem) -> str:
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
    return (
        f"| {name} | {size} | {seconds:.3f} | {excess(ours):.3%} "
        f"| {peer_seconds:.3f} | {excess(peer):.3%} | {peer_seconds / seconds:.1f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("files", nargs="*", type=Path)
    files = parser.parse_args().files
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", "Sparse CSR tensor support")
    print(
        "| Problem | n × D × K | Ours, s | Above optimum | liblinear, s | Above optimum | Ratio |"
    )
    print("|---" * 7 + "|")
    for name, problem in map(load, files) if files else synthetic():
        print(compare(name, problem), flush=True)


if __name__ == "__main__":
    main()
