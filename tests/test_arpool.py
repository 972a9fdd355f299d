import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from detect.arpool.clustering import choose_exemplars
from detect.arpool.exemplars import Exemplars, best_matches
from detect.arpool.head import combine
from detect.arpool.matching import Samples, best_outside
from detect.arpool.parts import discover_parts
from detect.arpool.pooling import AveragePooling, CodePooling, pool, snap
from detect.arpool.rows import RowStore
from detect.arpool.transfer import Shapes
from detect.boxes import enlarge
from detect.features import FeatureMap, layouts
from detect.features.maps import to_own_cells
from detect.linear import Linear, fit_svr
from detect.structures import Detections, Regions
from detect.training.examples import Truth

WORDS = 11
BOXES = torch.tensor(
    [
        [7.3, 5.1, 41.9, 33.2],
        [0, 0, 59.9, 41.9],
        [50.2, 30.1, 60, 42],
        [20.1, 20.2, 22.3, 21.4],
        [90, 90, 99, 99],
    ]
)


@pytest.fixture
def masks():
    random = torch.rand(2, 3, 18, 18, generator=torch.Generator().manual_seed(0)) > 0.6
    random[0, 1] = False
    random[1, 2] = layouts.CONTEXT[0]
    return random


@pytest.fixture
def codes():
    random = torch.Generator().manual_seed(1)
    values = torch.randint(256, (7, 10, 3), generator=random).byte()
    return FeatureMap(
        values, (0, 0, 60, 42), torch.randint(WORDS, (7, 10, 3), generator=random).short()
    )


def unit(vector):
    return vector / max(np.linalg.norm(vector), 1e-9)


def frame_cells(box):
    """The corner and the cell size of a layout that is stretched over a box."""
    x1, y1, x2, y2 = box.tolist()
    width, height = (x2 - x1) / 12, (y2 - y1) / 12
    return x1 - 3 * width, y1 - 3 * height, width, height


def slow_max_pool(codes, box, layout):
    left, top, width, height = frame_cells(box)
    out = np.zeros((len(layout), WORDS))
    for y, x, k in np.ndindex(codes.values.shape):
        row, column = math.floor((6 * y + 3 - top) / height), math.floor((6 * x + 3 - left) / width)
        for part, mask in enumerate(layout):
            if 0 <= row < 18 and 0 <= column < 18 and mask[row, column]:
                word = codes.words[y, x, k]
                out[part, word] = max(out[part, word], codes.values[y, x, k].item())
    return unit(out.flatten())


def rounding(device):
    return 1e-6 if device.type == "cpu" else 1e-3


def test_code_pooling_matches_loop(codes, masks, device):
    pooler, boxes = CodePooling([codes.to(device)], WORDS), BOXES.expand(2, -1, 4).to(device)
    models = Linear(torch.linspace(-1, 1, 6 * WORDS).view(2, -1), torch.tensor([0.5, 1]))
    scores = pooler.scores(boxes, masks.to(device), models.to(device)).cpu()
    for own, fast in enumerate(pooler(boxes, masks.to(device))):
        slow = torch.tensor(np.array([slow_max_pool(codes, box, masks[own]) for box in BOXES]))
        np.testing.assert_allclose(fast.to_dense().cpu(), slow, atol=rounding(device))
        np.testing.assert_allclose(scores[own], models(slow.float())[:, own], atol=1e-5)


def two_maps(codes):
    """The codes, and a smaller map of the same cells."""
    return [FeatureMap(codes.values[:5, :7], (0, 0, 42, 30), codes.words[:5, :7]), codes]


def test_several_images_are_pooled_as_each_is_alone(codes, masks, device):
    sparse, boxes = [one.to(device) for one in two_maps(codes)], BOXES.repeat(2, 1, 1).to(device)
    dense = [FeatureMap(one.values.half() / 255, one.extent) for one in sparse]
    for make, maps in (lambda own: CodePooling(own, WORDS), sparse), (AveragePooling, dense):
        alone = [make([one])(boxes, masks.to(device)) for one in maps]
        for own, rows in enumerate(make(maps)(boxes.repeat(1, 2, 1), masks.to(device))):
            expected = torch.cat([some[own].to_dense() for some in alone])
            torch.testing.assert_close(rows.to_dense(), expected, atol=rounding(device), rtol=0)


def test_triton_pools_the_codes_of_two_images(codes, masks, triton_device):
    from detect.arpool.sparse_triton import SortedCodes

    maps, masks = two_maps(codes), torch.cat([masks, ~masks, masks.flip(2)], 1)
    on_device, weights = [one.to(triton_device) for one in maps], torch.rand(2, 9 * WORDS)
    boxes = enlarge(BOXES.repeat(2, 2, 1), layouts.REACH).to(triton_device)
    pooler, inputs = (
        SortedCodes(on_device, WORDS),
        (to_own_cells(boxes, on_device), masks.to(triton_device)),
    )
    slow = np.array([[slow_max_pool(m, box, own) for m in maps for box in BOXES] for own in masks])
    np.testing.assert_allclose(pooler.rows(*inputs).cpu(), slow, atol=1e-3)
    scores = pooler.scores(*inputs, weights.to(triton_device)).cpu()
    np.testing.assert_allclose(scores, np.einsum("end,ed->en", slow, weights), atol=1e-5)


def slow_average(values, box, layout):
    left, top, width, height = frame_cells(box)
    out = np.zeros((len(layout), values.shape[2]))
    for part, row, column in layout.nonzero().tolist():
        for y, x in np.ndindex(values.shape[:2]):
            across = min(6 * x + 6, left + (column + 1) * width) - max(6 * x, left + column * width)
            down = min(6 * y + 6, top + (row + 1) * height) - max(6 * y, top + row * height)
            out[part] += max(across, 0) * max(down, 0) * values[y, x]
    return unit(np.concatenate([unit(part) for part in out]))


def test_dense_pooling_matches_loop(masks, device):
    values = torch.randn(7, 10, 4, generator=torch.Generator().manual_seed(2))
    pooler = AveragePooling([FeatureMap(values.to(device), (0, 0, 60, 42))])
    boxes = torch.stack([BOXES, BOXES.flip(0)])
    for fast, own, layout in zip(pooler(boxes.to(device), masks.to(device)), boxes, masks):
        slow = [slow_average(values.numpy(), box, layout) for box in own]
        # The smallest box sums a hundredth of a cell, as a difference of far larger sums.
        np.testing.assert_allclose(fast.cpu(), slow, atol=2e-3)


def test_triton_weighs_the_cells_of_two_images(masks, triton_device):
    from detect.features.averages_triton import cell_weights

    values = torch.randn(7, 72, 4, generator=torch.Generator().manual_seed(2))
    boxes = torch.cat([BOXES[:3], BOXES[:3] * torch.tensor([7, 1, 7, 1])]).view(2, 1, 3, 4)
    frames = (enlarge(boxes, layouts.REACH) / 6).repeat(1, 2, 1, 1)
    weights = cell_weights(frames.to(triton_device), masks.to(triton_device), 7, 72).cpu()
    sums = weights.flatten(4).float() @ values.flatten(0, 1)
    for image, own, box in np.ndindex(2, 2, 3):
        slow = slow_average(values.numpy(), boxes[image, 0, box], masks[own])
        fast = unit(F.normalize(sums[image, own, box]).flatten().numpy())
        np.testing.assert_allclose(fast, slow, atol=2e-3)


def test_pooling_no_boxes(codes, device):
    dense = FeatureMap(codes.values, codes.extent)
    for pooler in CodePooling([codes.to(device)], WORDS), AveragePooling([dense.to(device)]):
        assert len(pool(pooler, BOXES[:0].to(device), layouts.PYRAMID)) == 0


@pytest.mark.parametrize("dense", [False, True])
def test_stored_rows_are_the_kept_ones_up_to_the_limit(dense, codes, masks, device, monkeypatch):
    monkeypatch.setattr("detect.arpool.sparse_blocks.FIRST_BLOCKS", 1)
    pooling = CodePooling([codes.to(device)], WORDS)
    inputs = BOXES.expand(2, -1, 4).to(device), masks.to(device)
    whole, store = torch.stack([own.to_dense() for own in pooling(*inputs)]), RowStore(6)
    kept = torch.tensor([[1, 0, 1, 0, 0], [1, 1, 0, 1, 1]], device=device).bool()
    numbers = torch.arange(5.0, device=device).expand(2, 5)[..., None]
    for some in kept, kept & False, kept:
        store.add(whole if dense else pooling.training_rows(*inputs), numbers, some, 6)
    expected = [0, 2, 0, 2], [0, 1, 3, 4, 0, 1]
    for own, stored, values, wanted in zip(whole, *store.contents(), expected):
        assert values[: len(wanted), 0].tolist() == wanted
        torch.testing.assert_close(stored.to_dense()[: len(wanted)], own[wanted])
        assert not stored.to_dense()[len(wanted) :].any()


@pytest.mark.parametrize("parts", [1, 16, 23])
def test_blocks_of_parts_score_and_train_like_dense_rows(parts, codes):
    random = torch.Generator().manual_seed(parts)
    masks = torch.rand(2, parts, 18, 18, generator=random) > 0.7
    targets, weights = torch.rand(2, 10, generator=random), torch.rand(2, parts * WORDS)
    maps, store = two_maps(codes), RowStore(10)
    slow = np.array([[slow_max_pool(m, box, own) for m in maps for box in BOXES] for own in masks])
    rows = CodePooling(maps, WORDS).training_rows(BOXES.repeat(2, 2, 1), masks)
    np.testing.assert_allclose(
        rows.scores(weights), (slow @ weights.numpy()[..., None])[..., 0], 1e-5
    )
    store.add(rows, targets[..., None], targets >= 0, 10)
    fast, expected = (
        fit_svr(some, targets, torch.ones(2, 10), 0.05, tolerance=1e-6)
        for some in (store.contents()[0], torch.tensor(slow).float())
    )
    torch.testing.assert_close(fast.state_dict(), expected.state_dict(), atol=3e-3, rtol=0)


def test_stored_rows_outlive_their_store(codes, masks):
    def stored(layouts):
        rows = CodePooling([codes], WORDS).training_rows(BOXES[None], layouts)
        (store := RowStore(5)).add(rows, torch.zeros(1, 5, 1), torch.ones(1, 5).bool(), 5)
        return store.contents()[0][0]

    before = (first := stored(masks[:1])).to_dense()
    assert not torch.equal(stored(masks[1:]).to_dense(), before)
    assert torch.equal(first.to_dense(), before)


def strips(edges, spans, height=40):
    """Regions of an image that is cut into vertical strips. Each is a run of strips."""
    edges, spans = torch.tensor(edges), torch.tensor(spans)
    left, right = edges[spans].float().T
    segments = torch.arange(len(edges) - 1).repeat_interleave(edges.diff()).expand(1, height, -1)
    boxes = torch.stack([left, 0 * left, right, 0 * left + height], 1)
    size, order = (height, int(edges[-1])), torch.arange(len(edges) - 1)[None]
    return Regions(
        size,
        boxes,
        (right - left) * height,
        segments,
        torch.tensor([0]),
        order,
        F.pad(spans, (1, 0)),
    )


def test_matching_follows_equation_1(codes, device):
    regions = strips([0, 14, 31, 60], [[0, 1], [1, 2], [2, 3], [0, 2], [0, 3]], 42)
    appearance = F.normalize(torch.rand(2, WORDS, generator=torch.Generator().manual_seed(3)))
    areas = torch.tensor([600.0, 2000])
    pooler = CodePooling([codes.to(device)], WORDS)
    exemplars = Exemplars(None, None, appearance, areas, None, None, None, None).to(device)
    fast = exemplars.similarities(pooler, regions.to(device))
    slow = [
        [
            z @ slow_max_pool(codes, box, layouts.WHOLE) * min(own, area) / max(own, area)
            for box, area in zip(regions.boxes, regions.areas.tolist())
        ]
        for z, own in zip(appearance.numpy(), areas.tolist())
    ]
    np.testing.assert_allclose(fast.cpu(), slow, atol=rounding(device))
    assert best_matches(fast, 2).tolist() == np.argsort(-np.array(slow))[:, :2].tolist()
    assert best_matches(fast, 20).shape == (2, 5)


def test_parts_follow_the_three_rules(device):
    # In the box from 10 to 58: a strip of 80 px, then two strips, their union, and one that leaves.
    regions = strips([0, 10, 12, 40, 58, 70], [[1, 2], [2, 3], [3, 4], [2, 4], [3, 5], [0, 2]]).to(
        device
    )
    box = torch.tensor([10.0, 0, 58, 40], device=device)

    def widths(most, overlap):
        return discover_parts(regions, box, most, overlap)[:, 0].sum(1).tolist()

    assert widths(10, 1.0) == [46, 28, 18]
    assert widths(10, 0.5) == [46, 18]
    assert widths(1, 0.5) == [46]
    assert len(discover_parts(regions, box / 5, 10, 0.5)) == 0


def test_exemplars_come_one_from_each_cluster(device):
    noise = torch.rand(40, 4, generator=torch.Generator().manual_seed(0))
    features = F.normalize(torch.eye(4).repeat(10, 1) + 0.3 * noise).to(device)
    similarity, preferred = features @ features.T, torch.arange(40, device=device) >= 36
    assert sorted(choose_exemplars(similarity, 4, preferred).tolist()) == [36, 37, 38, 39]
    automatic = choose_exemplars(similarity, None, preferred)
    assert len(automatic.unique()) == len(automatic) > 4
    assert len(choose_exemplars(similarity[:3, :3], 3, preferred[:3]).unique()) == 3


def test_negatives_come_from_outside_all_boxes():
    proposals = torch.tensor(
        [[0.0, 0, 10, 10], [1, 0, 11, 10], [20, 0, 30, 10], [40, 0, 50, 10], [60, 0, 62, 2]]
    )
    objects = torch.stack([proposals[0], proposals[2], torch.tensor([55.0, 0, 90, 30])])
    truth = Truth(objects, *torch.tensor([[1, 0, 0], [0, 1, 1], [0, 0, 1]]).bool()[..., None])
    samples = Samples.of(proposals[None], truth, 0)
    torch.testing.assert_close(samples.ious[:, 0], torch.tensor([1, 9 / 11, 0, 0, 0]))
    assert samples.sure[:, 0].tolist() == [True, True, False, True, False]
    similarity, label = torch.tensor([[5.0, 4, 3, 2, 1]]), torch.tensor([0])
    assert best_outside(similarity, proposals, truth, label, 6).tolist() == [[3] + [-1] * 5]


def test_a_vote_keeps_the_best_exemplar():
    scores, chosen = torch.tensor([[0.2, 0.5], [0.6, 0.1]]), torch.tensor([[7, 3], [7, 9]])
    regions, best, exemplars = combine(scores, chosen, vote=False)
    assert (regions.tolist(), exemplars.tolist()) == ([3, 7, 9], [0, 1, 1])
    assert best.tolist() == pytest.approx([0.5, 0.6, 0.1])
    _, mean, voters = combine(scores, chosen, vote=True)
    assert mean.tolist() == pytest.approx([0.5, 0.4, 0.1])
    assert torch.equal(voters, exemplars)


def test_snapping_bounds_the_number_of_boxes():
    corners = torch.rand(50_000, 2, 2, generator=torch.Generator().manual_seed(0)) * 400
    boxes = corners.sort(1).values.flatten(1)
    assert len(snap(boxes).unique(dim=0)) < 8000
    large = boxes[(boxes[:, 2:] - boxes[:, :2] > 45).all(1)]
    assert ((snap(large) - large).abs() <= 0.3 * (large[:, 2:] - large[:, :2]).repeat(1, 2)).all()


def test_keypoints_are_fitted_to_the_box():
    mask = torch.eye(48, dtype=torch.bool)[None]
    shapes = Shapes(mask[None], mask, torch.tensor([[[0.25, 1, 2], [0.5, 0.5, 0]]]), None, None)
    first = torch.tensor([0])
    found = Detections(
        torch.tensor([[10.0, 20, 50, 40]]), torch.ones(1), first, ("a",), exemplars=first
    )
    found = shapes.transfer(found)
    assert found.keypoints.tolist() == [[[20, 40, 2], [0, 0, 0]]]
    assert torch.equal(found.masks, mask)
