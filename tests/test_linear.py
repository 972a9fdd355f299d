import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.svm import LinearSVC, LinearSVR

from detect.linear import Linear, blockwise, coordinate, fit_ridge, fit_svm, fit_svr
from detect.linear.rows import ByteRows
from detect.records import pack, unpack

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:Sparse")
TIGHT = {"tol": 1e-7, "max_iter": 100_000, "dual": True, "random_state": 0}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr("detect.linear.rows.BLOCK_ROWS", 64)
    monkeypatch.setattr(blockwise, "BLOCK_ROWS", 64)


def slow_descend(scores, gram, first, stride, *state):
    """What the GPU's kernel does to one block."""
    targets, low, high, along, alpha, residual, theta, shift, unsolved = (
        v.numpy() for v in state[:-1]
    )
    changes, own = np.zeros(scores.shape, np.float32), slice(first, None, stride)
    for g, k in np.ndindex(scores.shape[:2]):
        u, a, gains = along[g, 0, own], alpha[g, k, own], []
        q = gram[g].numpy() - (1 - theta[g, k]) * np.outer(u, u)
        residual[g, k, own] = r = targets[g, k, own] - scores[g, k].numpy() - shift[g, k] * u
        curvature = q.diagonal().clip(min=1e-6)
        while (
            unsolved[g, k]
            and len(gains) < 2 * len(a)
            and not (gains and gains[-1] <= 0.01 * gains[0])
        ):
            pull = r + curvature * a
            free = np.sign(pull) * (abs(pull) - state[-1]).clip(min=0) / curvature
            steps = free.clip(low[g, k, own], high[g, k, own]) - a
            i = (steps**2 * curvature).argmax()
            gains.append(steps[i] ** 2 * curvature[i])
            a[i] += steps[i]
            changes[g, k, i] += steps[i]
            r -= steps[i] * q[i]
        shift[g, k] -= (1 - theta[g, k]) * (changes[g, k] @ u)
    return torch.from_numpy(changes)


@pytest.fixture(params=["own", "blockwise"])
def solver(request, monkeypatch):
    """Each device's own solver, or else the GPU's on the CPU, with a loop for its kernel."""
    if request.param == "blockwise":
        kernel = pytest.importorskip("detect.linear.blockwise_triton")
        descend = kernel.descend
        monkeypatch.setattr(coordinate, "solve", blockwise.solve)
        monkeypatch.setattr(
            kernel, "descend", lambda *a: (slow_descend if a[0].is_cpu else descend)(*a)
        )


@pytest.fixture(params=[None, torch.int32, torch.int64], ids=["dense", "csr32", "csr64"])
def layout(request, device):
    """Move rows to the device, as they are or as CSR with each row's columns reversed."""

    def convert(rows):
        if request.param is None:
            return rows.to(device)
        flipped = rows.flip(1).to_sparse_csr()
        starts, columns = flipped.crow_indices(), rows.shape[1] - 1 - flipped.col_indices()
        parts = starts.to(request.param), columns.to(request.param), flipped.values()
        return torch.sparse_csr_tensor(*parts, rows.shape, check_invariants=False).to(device)

    return convert


def correlated_rows(count, features):
    return F.normalize((torch.randn(count, features) + torch.randn(features)).relu())


def noisy_scores(rows, problems):
    scores = rows @ torch.randn(rows.shape[1], problems) + 0.3 * torch.randn(len(rows), problems)
    return scores - scores.mean(0)


def some_costs(*shape):
    return torch.tensor([0.0, 0.5, 2.0])[torch.randint(3, shape)]


def assert_near_liblinear(model, k, peer, rows, targets, costs, excess, tolerance=1e-3):
    """`excess` maps scores to what the loss charges for, where positive."""
    rows, targets, costs = (value.double().numpy() for value in (rows, targets, costs))
    kept = costs > 0
    peer.fit(rows[kept], targets[kept], sample_weight=costs[kept])

    def objective(w):
        return w @ w / 2 + costs @ excess(targets, rows @ w[:-1] + w[-1]).clip(min=0)

    ours = objective(np.append(model.weight[k].double().cpu(), model.bias[k].item()))
    assert ours == pytest.approx(objective(np.append(peer.coef_, peer.intercept_)), rel=tolerance)


@pytest.mark.parametrize(("features", "tolerance"), [(20, 1e-3), (200, 1e-5)])
def test_svm_matches_liblinear(features, tolerance, solver, layout, device):
    rows = correlated_rows(150, features)
    labels, costs = (noisy_scores(rows, 3) - 0.5).sign(), some_costs(150, 3)
    model = fit_svm(layout(rows), labels.to(device), costs.to(device), tolerance=tolerance)
    for k in range(3):
        peer, problem = LinearSVC(loss="hinge", **TIGHT), (rows, labels[:, k], costs[:, k])
        assert_near_liblinear(model, k, peer, *problem, lambda y, f: 1 - y * f, tolerance)


def test_svr_matches_liblinear(solver, layout, device):
    epsilon = 0.1
    rows = [correlated_rows(count, 50) for count in (150, 5, 80)]
    targets = [(0.3 + 0.3 * noisy_scores(x, 1)[:, 0]).clamp(0, 1) for x in rows]
    costs = [some_costs(len(x)) for x in rows]
    on_device = ([value.to(device) for value in values] for values in (targets, costs))
    model = fit_svr([layout(x) for x in rows], *on_device, epsilon)
    for k, problem in enumerate(zip(rows, targets, costs)):
        peer = LinearSVR(epsilon=epsilon, **TIGHT)
        assert_near_liblinear(model, k, peer, *problem, lambda y, f: abs(y - f) - epsilon)


def test_rows_of_bytes_give_the_svm_of_their_floats(solver, device):
    values, cutoffs = torch.randint(256, (200, 30)).byte(), torch.randint(150, (30,)).byte()
    gains, centres = torch.rand(30) / 200, torch.rand(30) / 9
    floats = (values.float() - cutoffs).clamp(min=0) * gains - centres
    labels, costs = noisy_scores(floats, 2).sign(), some_costs(200, 2)
    rows = ByteRows(*(field.to(device) for field in (values, cutoffs, gains, centres)))
    model = fit_svm(rows, labels.to(device), costs.to(device))
    for k in range(2):
        peer, problem = LinearSVC(loss="hinge", **TIGHT), (floats, labels[:, k], costs[:, k])
        assert_near_liblinear(model, k, peer, *problem, lambda y, f: 1 - y * f)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_batch_of_rows_with_two_sets_of_costs(dtype, solver, device):
    rows = correlated_rows(300, 24).view(2, 150, 24).to(dtype)
    targets = 0.3 * noisy_scores(rows.float().flatten(0, 1), 1).view(2, 150)
    costs = some_costs(2, 150, 2)
    model = fit_svr(rows.to(device), targets.to(device), costs.to(device), 0.05)
    for k, j in np.ndindex(2, 2):
        peer, problem = LinearSVR(epsilon=0.05, **TIGHT), (rows[k], targets[k], costs[k, :, j])
        assert_near_liblinear(model, 2 * k + j, peer, *problem, lambda y, f: abs(y - f) - 0.05)


def test_the_triton_kernel_solves_a_small_problem(triton_device, monkeypatch):
    monkeypatch.setattr(coordinate, "solve", blockwise.solve)
    monkeypatch.setattr(blockwise, "BLOCK_ROWS", 6)
    rows = correlated_rows(11, 8)
    targets, costs = 0.3 * noisy_scores(rows, 1)[:, 0], some_costs(11, 2)
    model = fit_svr(
        *(v[None].to(triton_device) for v in (rows, targets, costs)), 0.1, tolerance=0.01
    )
    for k in range(2):
        peer, problem = LinearSVR(epsilon=0.1, **TIGHT), (rows, targets, costs[:, k])
        assert_near_liblinear(model, k, peer, *problem, lambda y, f: abs(y - f) - 0.1, 0.01)


@pytest.mark.parametrize(
    ("rows", "cost", "score"),
    [
        (torch.zeros(0, 3), 1.0, 0.0),
        (torch.ones(4, 3), 0.0, 0.0),
        (torch.zeros(4, 3), 0.1, 0.4),
        (torch.zeros(4, 3), 1.0, 1.0),
        (torch.ones(1, 3), 1.0, 1.0),
        (torch.ones(90, 3), 1.0, 1.0),
    ],
    ids=["no-rows", "no-costs", "zero-rows-weak", "zero-rows", "one-row", "equal-rows"],
)
def test_degenerate_problems_with_one_label(rows, cost, score, solver, layout, device):
    ones = torch.ones(len(rows), device=device)
    svm = fit_svm(layout(rows), ones[:, None], cost * ones[:, None], tolerance=1e-5)
    svr = fit_svr([layout(rows)], [1.1 * ones], [cost * ones], 0.1, tolerance=1e-5)
    row = rows[:1] if len(rows) else torch.ones(1, 3)
    for model in svm, svr:
        assert model(layout(row)).item() == pytest.approx(score, abs=5e-3)


def test_threads_leave_the_result_and_inputs_alone(monkeypatch):
    rows = correlated_rows(100, 30)
    inputs = rows, noisy_scores(rows, 5).sign(), some_costs(100, 5)
    before = [value.clone() for value in inputs]
    models = []
    for threads in 1, 3:
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        models.append(fit_svm(*inputs))
    assert torch.equal(models[0](rows), models[1](rows))
    assert all(map(torch.equal, inputs, before))


def test_an_unfinished_solve_warns(solver, monkeypatch):
    monkeypatch.setattr(coordinate, "MAX_ROUNDS", 1)
    monkeypatch.setattr(blockwise, "MAX_ROUNDS", 1)
    rows = correlated_rows(100, 30)
    with pytest.warns(RuntimeWarning, match="duality gap"):
        fit_svm(rows, noisy_scores(rows, 1).sign(), torch.ones(100, 1), tolerance=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rows": torch.ones(2, 3).double()}, "float32"),
        ({"rows": torch.full((2, 3), torch.nan)}, "rows must be finite"),
        ({"rows": torch.full((2, 3), torch.inf)}, "rows must be finite"),
        ({"labels": torch.zeros(2, 1)}, "labels must be"),
        ({"labels": torch.ones(3, 1)}, "n = 2"),
        ({"costs": -torch.ones(2, 1)}, "costs must be"),
        ({"tolerance": 0}, "tolerance"),
    ],
)
def test_bad_input_is_refused(change, message, solver):
    good = {"rows": torch.ones(2, 3), "labels": torch.ones(2, 1), "costs": torch.ones(2, 1)}
    with pytest.raises(ValueError, match=message):
        fit_svm(**good | change)


@pytest.mark.parametrize("shape", [(150, 20), (100, 130), (1, 4)], ids=["primal", "dual", "one"])
def test_ridge_solves_the_normal_equations(shape, layout, device):
    rows, targets = correlated_rows(*shape), torch.randn(shape[0], 4) + 3
    model = fit_ridge(layout(rows), targets.to(device), 0.5).to("cpu")
    design = F.pad(rows, (0, 1), value=1).double()
    penalty = torch.diag(torch.tensor([0.5] * shape[1] + [0.0]))
    expected = torch.linalg.solve(design.T @ design + penalty, design.T @ targets.double())
    torch.testing.assert_close(model.weight, expected[:-1].T.float())
    torch.testing.assert_close(model.bias, expected[-1].float())


def test_ridge_without_rows_predicts_zero(layout, device):
    model = fit_ridge(layout(torch.zeros(0, 3)), torch.zeros(0, 4, device=device), 1.0)
    assert model(layout(torch.ones(2, 3))).tolist() == [[0] * 4] * 2


def test_linear_scores_rows_after_packing(layout, device):
    rows, weight, bias = correlated_rows(7, 5), torch.randn(2, 5), torch.randn(2)
    model = unpack(pack(Linear(weight, bias)), device)
    torch.testing.assert_close(model(layout(rows)).cpu(), F.linear(rows, weight, bias))
    assert model(layout(rows[:0])).shape == (0, 2)


def test_svr_from_earlier_duals_reaches_the_same_optimum():
    random = torch.Generator().manual_seed(0)
    rows, targets = torch.rand(60, 9, generator=random), torch.rand(60, generator=random)
    costs, duals = torch.ones(60, 2), torch.zeros(1, 2, 70, dtype=torch.float64)
    fit_svr([rows[:40]], [targets[:40]], [costs[:40]], 0.05, duals=duals)
    assert duals[0, :, :10].any()
    costs[:10, 1] = 0
    warm, cold = (
        fit_svr([rows], [targets], [costs], 0.05, tolerance=1e-6, duals=d) for d in (duals, None)
    )
    torch.testing.assert_close(warm(rows), cold(rows), atol=5e-3, rtol=0)
    assert not duals[0, 1, :10].any()


@pytest.mark.parametrize(("penalty", "outputs"), [(2.0, 4), (1e-3, 4), (2.0, 35)])
def test_sparse_ridge_and_scores_equal_dense_ones(penalty, outputs):
    random = torch.Generator().manual_seed(0)
    rows = (torch.rand(300, 400, generator=random) - 0.8).relu()
    targets = torch.randn(300, outputs, generator=random) + 3
    sparse, dense = (fit_ridge(x, targets, penalty) for x in (rows.to_sparse_csr(), rows))
    torch.testing.assert_close(sparse(rows.to_sparse_csr()), dense(rows), atol=2e-3, rtol=0)
