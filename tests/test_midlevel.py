import math
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from commands import build, runner

from detect.boxes import mirror
from detect.data.demo import demo_dataset
from detect.devices import profile
from detect.features import FeatureMap
from detect.linear import Linear
from detect.linear.boxes import fit_deltas, move
from detect.midlevel import byte_products
from detect.midlevel.embedding import Embedding, gather_windows, locate, window_boxes, window_grids
from detect.midlevel.kernels import rectangle_maxima, respond
from detect.midlevel.mining import MINERS, fire, mine, rank_by_coverage
from detect.midlevel.patches import MiningFrame, positive_bags, sample_windows
from detect.midlevel.pooling import MaxPooler, usable_levels
from detect.midlevel.scaling import Standardising
from detect.midlevel.scoring import apply
from detect.threads import single_threaded

SIZE = 3


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


@pytest.fixture
def pyramid():
    grids = [(30, 40), (15, 20), (8, 10), (4, 5)]
    return [
        FeatureMap(
            torch.randint(256, (*grid, 2), generator=seeded(grid[0])).byte(), (0, 0, 160, 120)
        )
        for grid in grids
    ]


@pytest.fixture
def embedding(pyramid):
    return Embedding.fit(gather_windows(pyramid, SIZE, torch.arange(1000)), SIZE, 8)


@pytest.fixture
def elements():
    return F.normalize(torch.randn(5, 8, generator=seeded()))


def slow_responses(level, embedding, elements):
    rows, columns = (side - SIZE + 1 for side in level.values.shape[:2])
    out = np.zeros((rows, columns, len(elements)))
    filters, offsets = embedding.filters.flatten(1).numpy(), embedding.offsets.numpy()
    for y, x in np.ndindex(rows, columns):
        z = filters @ level.values[y : y + SIZE, x : x + SIZE].flatten().numpy() + offsets
        out[y, x] = np.clip(elements.numpy() @ z / np.linalg.norm(z), 0, 1) * 255
    return out


@pytest.fixture(params=["bytes", "floats"])
def products(request, monkeypatch, device):
    own = profile(device)
    if request.param == "floats":
        monkeypatch.setattr("detect.devices._measure", lambda _: replace(own, byte_products=False))
    elif not own.byte_products:
        pytest.skip("this device does not multiply bytes")


def assert_same_bytes(fast, slow, rounded=False):
    """Bytes round down, and bfloat16 holds only eight bits itself."""
    atol = 2.5 if profile(fast.device).fast_dtype == torch.bfloat16 else 0.8
    np.testing.assert_allclose(fast.cpu(), slow - 0.5, atol=5 if rounded else atol)


def test_responses_match_loop(pyramid, embedding, elements, device):
    slow = np.concatenate(
        [slow_responses(level, embedding, elements).reshape(-1, 5) for level in pyramid]
    )
    embedding, pyramid = embedding.to(device), [level.to(device) for level in pyramid]
    grids, count = window_grids(pyramid, SIZE)
    picks = torch.arange(count, device=device)
    fast = embedding.at(pyramid, *locate(grids, picks))
    for windows in fast, embedding.of_windows(gather_windows(pyramid, SIZE, picks)).to(fast):
        assert_same_bytes(respond(windows, (255 * elements).to(fast)), slow)


@pytest.mark.parametrize("wrap", [False, True])
def test_byte_products_are_exact(wrap):
    if not profile(torch.device("cpu")).byte_products:
        pytest.skip("this CPU does not multiply bytes")
    rows = torch.randint(256, (12, 40), generator=seeded())
    weights = torch.randint(-64, 65, (70, 40), generator=seeded(1))
    panels = byte_products.pack(weights)
    out = np.empty((12, byte_products.TILE_COLUMNS * len(panels)), np.int32)
    byte_products.multiply(rows.byte().numpy(), panels, out, wrap)
    kept = np.int16 if wrap else np.int32
    np.testing.assert_array_equal(out[:, :70].astype(kept), (rows @ weights.T).numpy().astype(kept))


@pytest.mark.parametrize(("count", "outputs"), [(0, 2), (1, 1), (259, 7)])
def test_models_see_the_excess_of_long_rows(count, outputs, device):
    pooled = torch.randint(256, (count, 3100), generator=seeded()).byte()
    cutoffs = torch.randint(256, (3100,), generator=seeded(1)).byte()
    model = Linear(torch.randn(outputs, 3100, generator=seeded()) / 1000, torch.arange(outputs) / 2)
    fast = apply(model.to(device), pooled.to(device), cutoffs.to(device))
    slow = model((pooled.float() - cutoffs).relu())
    torch.testing.assert_close(fast.cpu(), slow, atol=1e-3, rtol=0)


def slow_pool(pyramid, responses, box, regions):
    bands = {5: 2, 7: 3}[regions]
    cells = np.zeros((bands, bands, 5))
    x1, y1, x2, y2 = box
    scales = [(level.values.shape[1] / 160, level.values.shape[0] / 120) for level in pyramid]
    across = [1.5 * math.sqrt((x2 - x1) * sx * (y2 - y1) * sy) for sx, sy in scales]
    misses = [max(7 / cells_across, cells_across / 24, 1) for cells_across in across]

    def band(low, high, number, count):
        slack = max(0, 1.5 * (high - low) - SIZE)
        start = (low + high - SIZE - slack) / 2 + slack * number / bands
        nearest = round(start + slack / bands / 2)
        return [i for i in range(count) if start <= i < start + slack / bands or i == nearest]

    for (sx, sy), miss, scores in zip(scales, misses, responses):
        for row, column in np.ndindex(bands, bands) if miss == min(misses) else []:
            for y in band(y1 * sy, y2 * sy, row, scores.shape[0]):
                for x in band(x1 * sx, x2 * sx, column, scores.shape[1]):
                    cells[row, column] = np.maximum(cells[row, column], scores[y, x])
    rest = [*cells.max(1), *cells.max(0)] if regions == 7 else list(cells.reshape(4, 5))
    return np.concatenate([cells.max((0, 1)), *rest])


@pytest.mark.parametrize("regions", [5, 7])
@pytest.mark.parametrize("count", [0, 3, 150], ids=["none", "few", "many"])
def test_pooling_matches_loop(pyramid, embedding, elements, regions, count, device, products):
    corners = torch.rand(150, 2, 2, generator=seeded()) * torch.tensor([160, 120])
    special = torch.tensor(
        [[0.13, 0.2, 159.7, 119.7], [150.3, 110.1, 160, 120], [300, 300, 320.1, 320.1]]
    )
    boxes = torch.cat([special, corners.sort(1).values.flatten(1)])[:count]
    pooler = MaxPooler(embedding, elements, regions, 1.5).to(device)
    fast = pooler([level.to(device) for level in pyramid])(boxes.to(device))
    responses = [slow_responses(level, embedding, elements) for level in pyramid]
    slow = np.reshape(
        [slow_pool(pyramid, responses, box, regions) for box in boxes.tolist()],
        (count, regions * 5),
    )
    assert_same_bytes(fast, slow, profile(device).byte_products)
    assert not fast[2:3].any()


def test_the_papers_levels_are_upsampled_only_for_small_boxes():
    scales = [2, 1, 0.5, 0.25]
    pyramid = [
        FeatureMap(torch.zeros(int(48 * s), int(64 * s), 1), (0, 0, 512, 384)) for s in scales
    ]
    boxes = torch.tensor([[0.0, 0, 400, 300], [0, 0, 90, 90], [0, 0, 70, 100], [0, 0, 9, 9]])
    expected = [[0, 1, 1, 1], [0, 1, 0, 0], [1, 1, 0, 0], [1, 0, 0, 0]]
    assert usable_levels(pyramid, boxes, all_levels=True).int().tolist() == expected


def test_the_papers_patches_lie_inside_the_dilated_box(pyramid):
    box, (windows, levels) = torch.tensor([[40.0, 20, 120, 100]]), window_boxes(pyramid, SIZE)
    drawn = windows[MiningFrame(1.25, 0, 1, True).odds(pyramid, windows, levels, box)[0] > 0]
    assert [*drawn[:, :2].amin(0), *drawn[:, 2:].amax(0)] == [32, 16, 128, 104]


def test_triton_responds_and_pools_as_the_cpu_does(pyramid, embedding, elements, triton_device):
    from detect.midlevel import kernels_triton

    boxes = torch.tensor([[0.0, 0, 160, 120], [30, 20, 70, 90], [300, 300, 320, 320]])
    pooler = MaxPooler(embedding, elements, 7, 1.5)
    windows, grids, spans = pooler._needed_windows(pyramid, pooler.spans(pyramid, boxes))
    inputs = windows.half(), (255 * elements).half()
    responses = kernels_triton.respond(*(value.to(triton_device) for value in inputs))
    expected = respond(*(value.float() for value in inputs))
    np.testing.assert_allclose(responses.cpu().int(), expected.int(), atol=1)
    counts = grids.prod(1, keepdim=True)
    places = torch.cat([counts.cumsum(0) - counts, grids], 1), spans
    fast = kernels_triton.rectangle_maxima(responses, *(v.to(triton_device) for v in places))
    assert fast.any()
    assert torch.equal(fast.cpu(), rectangle_maxima(responses.cpu(), grids, spans))


def test_maxima_of_many_elements_and_large_rectangles_are_exact():
    responses = torch.randint(256, (30, 40, 300), generator=seeded()).byte()
    spans = torch.tensor([[[0, 19], [19, 40]], [[2, 3], [3, 30]]], dtype=torch.int32)
    with single_threaded():
        torch.set_num_threads(2)
        fast = rectangle_maxima(
            responses.flatten(0, 1), torch.tensor([[30, 40]]), spans[None, None]
        )
    for row, column in np.ndindex(2, 2):
        inside = responses[slice(*spans[1, row]), slice(*spans[0, column])]
        assert torch.equal(fast[0, row, column], inside.amax((0, 1)))


@pytest.mark.parametrize("dimensions", [1, 7, 256, 1188])
def test_firings_match_floats_even_for_extreme_vectors(dimensions, device, products):
    """Vectors along an axis or a diagonal are the ones that could overflow a sum of bytes."""
    axes = torch.eye(dimensions)[:2]
    special = torch.cat([axes, axes.sum(0, keepdim=True), torch.ones(1, dimensions)])
    vectors = torch.cat([special, -special, torch.randn(300, dimensions, generator=seeded())])
    vectors = F.normalize(vectors[:300]).to(device)
    elements, bags = 2 * vectors[:270], vectors.view(100, 3, dimensions)
    firings, exact = fire(elements, bags, 1), elements @ vectors.T
    atol = 0.25 if dimensions > 256 else 0.08  # A diagonal rounds all its values the same way.
    torch.testing.assert_close(firings.scores, exact.view(270, 100, 3).amax(2), atol=atol, rtol=0)
    assert (exact.gather(1, firings.top) > 2 - atol).all()


@pytest.mark.parametrize("miner", MINERS)
def test_mining_recovers_a_planted_pattern(miner, device):
    random = seeded()
    pattern = F.normalize(torch.randn(48, generator=random), dim=0)
    positives, negatives = F.normalize(torch.randn(2, 60, 10, 48, generator=random), dim=3)
    positives[:, 0] = F.normalize(pattern + 0.8 * positives[:, 0], dim=1)
    images = torch.arange(60, device=device)
    found = mine(positives.to(device), images, negatives.to(device), miner, 40, 5, random).cpu()
    assert found.shape == (5, 48)
    # A planted patch has 0.79 with the pattern. Singh et al. learn from only five of them.
    assert found[0] @ pattern > (0.7 if miner == "singh" else 0.85)


def test_the_first_elements_are_the_top_elements(device):
    elements = F.normalize(torch.randn(50, 8, generator=seeded())).to(device)
    quality = torch.rand(50, 30, generator=seeded()).to(device)
    elements[7], quality[7], quality[3] = elements[3], 1.9, 2
    order = rank_by_coverage(elements, quality, 50)
    assert torch.equal(rank_by_coverage(elements, quality, 10), order[:10])
    assert (order[0], order[-1]) == (3, 7)  # A copy of a chosen element adds nothing.


@pytest.mark.parametrize("threshold", [0.5, None])
def test_scaling_folds_into_the_weights(threshold, device):
    pooled = torch.randint(256, (40, 12), generator=seeded()).byte().to(device)
    model = Linear(torch.randn(2, 12, generator=seeded()), torch.tensor([0.5, -1])).to(device)
    scaling = Standardising.fit(pooled, threshold)
    assert bool(scaling.cutoffs.any()) == (threshold is not None)
    assert scaling(pooled).to_dense().norm(dim=1).mean().item() == pytest.approx(1, abs=1e-3)
    folded, atol = (
        apply(scaling.fold(model), pooled, scaling.cutoffs),
        1e-5 if pooled.is_cpu else 5e-3,
    )
    torch.testing.assert_close(folded, model(scaling(pooled).to_dense()), atol=atol, rtol=0)


def test_box_regression_undoes_a_known_shift(device):
    truths = torch.tensor([[20.0, 30, 80, 70]]).expand(200, 4)
    shifts = (torch.rand(200, 4, generator=seeded()) - 0.5) * 0.4
    size = torch.tensor([60, 40]) / shifts[:, 2:].exp()
    centre = torch.tensor([50, 50]) - shifts[:, :2] * size
    boxes = torch.cat([centre - size / 2, centre + size / 2], 1).to(device)
    rows = (shifts @ torch.randn(4, 9, generator=seeded(1)) + 1).to(device)
    regressor = fit_deltas(rows[:150], boxes[:150], truths[:150].to(device), 1e-4)
    torch.testing.assert_close(
        move(boxes[150:], regressor(rows[150:])).cpu(), truths[150:], atol=0.02, rtol=0
    )


def test_bags_hold_the_windows_at_their_boxes(device, tmp_path):
    method = build("method=midlevel", "features.levels_per_octave=1", "features.upsample=1")
    data = method.prepare(runner(tmp_path, device=device), demo_dataset("train", 4))
    embedding = Embedding.fit(sample_windows(data, 4, 2000), 4, 16)
    for bags in positive_bags(data, 0, embedding, MiningFrame(1.25, 0.15, 1.5, False), 5, seeded()):
        for number, (vectors, boxes, image) in enumerate(zip(*vars(bags).values())):
            scene = data.scenes[int(image)]
            if number % 2:
                assert (boxes[:, 0] > boxes[:, 2]).all()
                scene, boxes = scene.mirrored(), mirror(boxes[:, [2, 1, 0, 3]], scene.size[1])
            picks = torch.cdist(boxes, window_boxes(scene.pyramid(), 4)[0]).argmin(1)
            expected = embedding.of_windows(gather_windows(scene.pyramid(), 4, picks))
            torch.testing.assert_close(vectors, expected, atol=1e-4, rtol=0)
