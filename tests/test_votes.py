"""Heat, proposals by votes, and edge refinement, on drawn boxes whose colour is their class."""

from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from commands import build, runner

import detect
from detect import InputError, cli
from detect.boxes import iou
from detect.evaluation.review import suspects
from detect.features import Backbone, Extractor, FeatureMap
from detect.hashing import fingerprint
from detect.linear import Linear, fit_ridge
from detect.linear.rectified import fit_rectified, products, solve, solve_folds
from detect.model.framing import Framing, resize
from detect.model.frontend import Frontend
from detect.parts import assemble, describe
from detect.proposals import Proposer
from detect.scenes import Photo
from detect.structures import Dataset, Detections, Sample
from detect.training import edges, heat, votes
from detect.training.examples import TrainingSet
from detect.training.labelled import remember_objects
from detect.training.passes import Scenes

CPU, STRIDE = torch.device("cpu"), 8
CLASSES = "red", "green"


class Colours(Extractor, kind="test_colours"):
    """The mean colour of each quarter of a cell."""

    pretrained = True

    def extract(self, images):
        cells = F.pixel_unshuffle(F.avg_pool2d(images, STRIDE // 2), 2).permute(0, 2, 3, 1)
        return [[FeatureMap(own, (0, 0, images.shape[3], images.shape[2]))] for own in cells]


def drawn(seed, size=(96, 160)):
    """A box in each half of a noisy image."""
    random = torch.Generator().manual_seed(seed)
    pixels = torch.randint(80, 120, (3, *size), generator=random, dtype=torch.uint8)
    corners = torch.randint(2, 28, (2, 2), generator=random) + torch.tensor([[0, 0], [80, 0]])
    boxes = torch.cat([corners, corners + torch.randint(20, 50, (2, 2), generator=random)], 1)
    labels, no = torch.randint(2, (2,), generator=random), torch.zeros(2, dtype=torch.bool)
    for (x1, y1, x2, y2), label in zip(boxes, labels):
        pixels[label, y1:y2, x1:x2] += 120
    rest = boxes.float(), labels, no, no, (None, None), torch.zeros(2, 0, 3)
    return Sample(seed, pixels, fingerprint(pixels), size, *rest)


def scene(pixels, device=CPU):
    frontend = Frontend(Framing(), [Colours()], Proposer())
    return frontend(Photo(tuple(pixels.shape[1:])), lambda: pixels, device)


def training_set(cache, samples):
    frontend = Frontend(Framing(), [Colours()], Proposer())
    return TrainingSet(Dataset(samples, CLASSES, (1, 2)), Scenes(runner(cache), frontend, samples))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return training_set(tmp_path_factory.mktemp("votes"), [drawn(n) for n in range(24)])


@pytest.fixture(scope="module")
def parts(data):
    """The trained proposer and edges, as a checkpoint gives them back."""
    trained = votes.UntrainedVotes(60).fit(data), edges.learn_edges(data, "auto")[-1]
    return [assemble(describe(part), part.state_dict()) for part in trained]


def refine(part, pixels, boxes, labels, device=CPU):
    found = Detections(boxes, -torch.arange(len(boxes)).float(), labels, CLASSES).to(device)
    return part.to(device)(found, SimpleNamespace(scene=scene(pixels, device))).to(CPU)


def test_the_normal_equations_give_ridge_regression():
    random = torch.Generator().manual_seed(0)
    rows, targets, weight = (torch.randn(n, 3, generator=random) for n in (50, 50, 4))
    projections = Linear(weight, torch.ones(4))
    halves = (products(projections, rows[n::2], targets[n::2], torch.ones(25)) for n in (0, 1))
    expanded = torch.cat([rows, projections(rows).relu()], 1)
    expected = fit_ridge(expanded, targets, 0.1 * 50)(expanded)
    torch.testing.assert_close(solve(projections, sum(halves), 0.1)(rows), expected)


def test_rectified_ridge_finds_a_curve_among_idle_inputs_and_outliers(monkeypatch):
    random = torch.Generator().manual_seed(0)
    rows = 5 + 3 * torch.randn(3000, 30, generator=random)
    targets = (rows[:, :1] - 5).abs()
    spoilt = targets + 10 * (torch.arange(3000) % 20 == 0)[:, None]

    def error():
        *_, model = fit_rectified(
            rows[:2500], spoilt[:2500], torch.ones(2500, 1) > 0, 128, 1e-3, random
        )
        return (model(rows[2500:]) - targets[2500:]).abs().mean()

    guided = error()
    monkeypatch.setattr("detect.linear.rectified.ROUGH_FITS", 0)
    assert guided < 0.7 * error()


def test_votes_cover_new_objects(parts, device):
    images = [drawn(seed) for seed in range(100, 110)]
    found = [parts[0].to(device)(scene(one.source, device)).boxes.cpu() for one in images]
    best = torch.cat([iou(one.boxes, boxes).amax(1) for one, boxes in zip(images, found)])
    assert best.min() > 0.7 and max(map(len, found)) <= 60


def test_edges_tighten_loose_boxes_and_merge_duplicates(parts, device):
    for image in map(drawn, range(100, 105)):
        loose = torch.cat([image.boxes + torch.tensor([-3, 2, 3, 3]), image.boxes - 2])
        found = refine(parts[1], image.source, loose, image.labels.repeat(2), device)
        assert found.scores.tolist() == [0, -1]
        assert iou(found.boxes, image.boxes).diagonal().min() > 0.88


@pytest.mark.filterwarnings("error:There is a performance drop")  # An operation is not batched.
def test_a_batch_gives_what_its_images_give_alone(parts, device):
    images = [drawn(100), drawn(101, (104, 160)), drawn(102), drawn(103), drawn(104), drawn(105)]
    scenes = [scene(one.source, device) for one in images]
    proposer, refiner = (part.to(device) for part in parts)
    scorers = [SimpleNamespace(scene=own) for own in scenes]
    found = [
        Detections(one.boxes + 2, torch.tensor([1.0, 0.0]), one.labels, CLASSES)[:count].to(device)
        for one, count in zip(images, [2, 2, 1, 2, 0, 0])
    ]
    with torch.inference_mode(), mock.patch("torch.vmap", wraps=torch.vmap) as vmap:
        together = proposer.batch(scenes) + refiner.batch(found, scorers)
    assert vmap.call_count == 2
    for one, alone in zip(together, [*map(proposer, scenes), *map(refiner, found, scorers)]):
        torch.testing.assert_close(one.boxes[:10], alone.boxes[:10], atol=0.05, rtol=0)


@pytest.mark.parametrize("size", [(8, 8), (8, 200), (320, 480)])
@pytest.mark.parametrize("count", [0, 1])
def test_blank_images_of_any_size_give_proper_boxes(parts, size, count):
    pixels = torch.zeros(3, *size, dtype=torch.uint8)
    boxes = parts[0].cpu()(scene(pixels)).boxes
    moved = refine(
        replace(parts[1], heat_weight=1),
        pixels,
        boxes[:count],
        torch.zeros(count, dtype=torch.int64),
    ).boxes
    assert len(boxes) and len(moved) == count
    for own in boxes, moved:
        assert (own[:, 2:] > own[:, :2]).all() and (own >= 0).all()
        assert (own[:, 2:] <= torch.tensor(size[::-1]) + 1e-3).all()


def test_nothing_is_learned_from_held_out_images(data, parts, tmp_path):
    samples = [
        replace(one, boxes=one.boxes + 5) if index in data.held_out else one
        for index, one in enumerate(data.dataset)
    ]
    other = training_set(tmp_path, samples)
    assert data.held_out and other.held_out == data.held_out
    again = [votes.UntrainedVotes(60).fit(other), edges.learn_edges(other, True)[-1]]
    assert fingerprint(again) == fingerprint(parts)


def test_heat_learns_background_when_no_image_is_labelled_for_every_class(tmp_path):
    samples = [drawn(n).without([CLASSES[n % 2]], CLASSES) for n in range(24)]
    samples = [one for one in samples if len(one.boxes) == 2]
    assert all(one.unlabelled for one in samples)
    fitted = heat.fit_heat(training_set(tmp_path, samples))[-1]
    empty = drawn(100).source[2:].expand(3, -1, -1)
    assert fitted(scene(empty).pyramid()[0]).heat[0].mean() < 0.2


def test_the_experiments_keep_selective_search_and_their_boxes():
    for name in "midlevel_table1_5region_bbreg", "arpool_table4_cnn":
        config = cli.compose(f"experiment={name}")
        assert config["proposals"]["_target_"] == "detect.proposals.SelectiveSearch"
        assert config["method"]["edges"] is False


def test_votes_and_edges_need_a_dense_map(data, tmp_path):
    with pytest.raises(InputError, match="method.edges=true needs one dense map"):
        build("method=midlevel", "method.edges=true")
    with pytest.raises(InputError, match="proposals=votes needs one dense map"):
        build("method=midlevel", "proposals=votes").prepare(runner(tmp_path), data.dataset)


def test_auto_takes_votes_only_with_enough_objects_and_recall(data, monkeypatch):
    auto = votes.VotesOrSearch(60)
    assert auto.fit(data).kind == "selective_search"
    monkeypatch.setattr(votes, "FEWEST_OBJECTS", 10)
    monkeypatch.setattr(votes, "FEWEST_PER_CLASS", 10)
    assert (auto.fit(data).kind, auto.fit(data).limit) == ("votes", 60)
    monkeypatch.setattr(votes, "LEAST_RECALL", 1.1)
    assert auto.fit(data).kind == "selective_search"


def test_auto_zoom_follows_the_small_objects(monkeypatch):
    monkeypatch.setattr(Backbone, "_load", lambda *_: (None, "digest"))
    monkeypatch.setattr(Backbone, "_margin", lambda *_: 0)
    monkeypatch.setattr(Backbone, "stride", lambda *_: 14)
    zooms = [Backbone("any", zoom="auto").adapt(px, 0, CPU).zoom for px in (200, 45, 35, 10)]
    assert zooms == [0.9, 0.9, 1.1, 1.29]
    assert Backbone("any", zoom=2).adapt(200, 0, CPU).zoom == 2


def test_heat_raises_the_right_class_and_is_recorded(parts):
    image = drawn(100)
    labels = torch.stack([1 - image.labels[0], image.labels[0]])
    found = refine(replace(parts[1], heat_weight=3), image.source, image.boxes[[0, 0]], labels)
    assert found.labels.tolist() == labels.flip(0).tolist()
    torch.testing.assert_close(found.scores - found.adjustments, torch.tensor([-1.0, 0.0]))


def colour_method(*settings):
    small = "method.ranked=8", "method.localisers=2", "method.dimensions=8", "proposals.limit=40"
    method = build("method=midlevel", "features=dinov2", *small, *settings)
    return replace(method, features=Colours())


def test_a_fold_learns_nothing_from_its_own_rows():
    rows, folds = torch.linspace(0, 1, 60)[:, None], F.one_hot(torch.arange(60) % 3, 4) > 0
    targets, projections = rows + 5 * folds[:, :1], Linear(torch.ones(1, 1), torch.zeros(1))
    sums = [products(projections, rows[own], targets[own], rows[own, 0] * 0 + 1) for own in folds.T]
    first, *_, without_none, whole = solve_folds(projections, sums, 1e-9)
    torch.testing.assert_close(first(rows), rows, atol=1e-3, rtol=0)
    assert without_none is whole and (whole(rows) - rows).min() > 1
    assert solve_folds(projections, sums[:1], 1e-9)[0](rows).min() > 4  # A lone fold has no others.


@pytest.mark.parametrize("proposals", ["votes", "selective_search"])
def test_quick_folds_predict_every_photo_and_find_a_wrong_label(proposals, tmp_path):
    first, *others = map(drawn, range(15))
    wrong = replace(first, labels=1 - first.labels, name="wrong")
    dataset = Dataset([wrong, *others], CLASSES, (1, 2))
    method = colour_method(f"proposals={proposals}", "method.view_objects=0")
    model, validation = method.fit_and_validate(runner(tmp_path), dataset, "quick")
    assert sorted(image.id for image in validation.dataset) == list(range(15))
    assert validation.title == "cross-validated in 5 folds"
    worst = suspects(validation.dataset, validation.detections)[0]
    assert (worst.file, worst.problem) == ("wrong", "wrong class")

    # The heat's part of the score is drawn in the cells, and the sum still holds.
    found = detect.Model(model, CPU).detect(drawn(100).source)[:1]
    (why,) = found.explain()
    total = why.cells.contributions.sum().item() + why.cells.bias
    assert total == pytest.approx(found.scores.item(), abs=0.02)
    assert why.evidence.bias - why.cells.bias > 0.5


@pytest.mark.parametrize("photos", [1, 2])
def test_quick_folds_survive_too_few_photos(photos, tmp_path):
    twice = [replace(drawn(n), labels=torch.zeros(2).long()) for n in range(photos)]
    doubled = [
        replace(
            one,
            **{
                key: torch.cat([getattr(one, key)] * 2)
                for key in ("boxes", "labels", "difficult", "crowd", "keypoints")
            },
            masks=one.masks * 2,
        )
        for one in twice
    ]
    dataset = Dataset(doubled, CLASSES[:1], (1,))
    model, validation = colour_method().fit_and_validate(runner(tmp_path), dataset, "quick")
    assert len(validation.dataset) == (0 if photos == 1 else 2)
    assert len(detect.Model(model, CPU).detect(doubled[0].source))


def test_a_view_shows_its_labels_stays_in_its_photos_fold_and_is_never_cited(tmp_path):
    large = [drawn(n) for n in range(6)]
    large = [
        replace(one, source=resize(one.source, (288, 480)), size=(288, 480), boxes=3 * one.boxes)
        for one in large
    ]
    dataset = Dataset(large, CLASSES, (1, 2))
    data = colour_method().prepare(runner(tmp_path), dataset, folds="quick")
    assert [image.size for image in data.dataset[6:]] == [(144, 240)] * 6
    for index in range(6, 12):
        for (x1, y1, x2, y2), label in zip(
            data.truth(index).boxes.long(), data.dataset[index].labels
        ):
            assert data.scenes[index].pixels()[label, y1:y2, x1:x2].float().mean() > 200
    assert all({(index + 6) % 12 for index in fold} == set(fold) for fold in data.left_out)
    assert len(remember_objects(data).labels) == 12
    assert len(colour_method("method.view_objects=2").prepare(runner(tmp_path), dataset)) == 6
