"""Folds, calibration and the review of labels."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from commands import build, read_json, runner, write_demo

import detect
from detect.data.demo import demo_dataset
from detect.data.folds import assign_folds
from detect.evaluation import evaluate
from detect.evaluation.curves import Curve
from detect.evaluation.review import suspects, unlabelled_class_warnings
from detect.model.calibration import Calibration
from detect.proposals import SelectiveSearch
from detect.proposals.votes import Votes
from detect.structures import Detections
from detect.training.method import Method
from detect.training.passes import Scenes
from detect.training.platt import fit_calibration

TINY = (
    *("method.elements=6", "method.localisers=2", "method.dimensions=12", "method.window_cells=3"),
    *("features.levels_per_octave=1", "features.test_levels_per_octave=1", "features.upsample=1.0"),
)


@pytest.fixture(scope="module")
def scenes():
    return demo_dataset("train", 16)


def perfect(dataset):
    """Each labelled object, found at confidence 0.9."""
    sure = [torch.full((len(image.boxes),), 0.9) for image in dataset]
    return [
        Detections(image.boxes, own, image.labels, dataset.classes, confidences=own)
        for image, own in zip(dataset, sure)
    ]


def drawn(random, count, offset):
    scores = -np.sort(-random.normal(0, 0.6, count))
    correct = random.random(count) < 1 / (1 + np.exp(-4 * scores - offset))
    return Curve(scores, correct, count)


def test_classes_follow_their_own_detections_and_a_rare_one_follows_the_others():
    random = np.random.default_rng(0)
    curves = {"cat": drawn(random, 3000, 1), "dog": drawn(random, 3000, -1)}
    curves["rare"] = Curve(np.array([0.5, -0.5]), np.array([True, False]), 1)
    fitted = fit_calibration(curves, Calibration(dict.fromkeys([*curves, "unseen"], 0.3)))
    assert fitted.sigmoids["cat"] == pytest.approx([4, 1], abs=0.4)
    assert fitted.sigmoids["dog"] == pytest.approx([4, -1], abs=0.4)
    assert fitted.sigmoids["rare"] == pytest.approx(fitted.sigmoids["unseen"], abs=0.3)
    assert (fitted.thresholds["rare"], fitted.thresholds["unseen"]) == (0, 0.3)


@pytest.mark.parametrize("correct", [[1, 1, 0, 0], [0, 0, 1, 1], [1, 1, 1, 1], [0, 0, 0, 0]])
def test_confidence_always_rises_with_the_score(correct):
    curve = Curve(np.array([1.0, 0.9, -0.9, -1.0]), np.array(correct, bool), 4)
    fitted = fit_calibration({"cat": curve}, Calibration({"cat": 0.0}))
    slope, offset = fitted.coefficients(["cat"])[0]
    assert 0 < slope < 50 and offset.isfinite()


def test_folds_share_out_each_class_and_keep_copies_together(scenes):
    doubled = replace(scenes, samples=[*scenes, *scenes])
    folds = assign_folds(doubled, 3, 0)
    assert sorted(sum(folds, [])) == list(range(32))
    for fold in folds:
        assert {(index + 16) % 32 for index in fold} == set(fold)
        assert len(torch.cat([doubled[i].labels for i in fold]).unique()) == len(scenes.classes)
    assert len(assign_folds(replace(scenes, samples=scenes.samples[:2]), 3, 0)) == 2


def test_review_names_the_labels_that_were_spoilt(scenes):
    found, (first, second, *others) = perfect(scenes), scenes
    assert suspects(scenes, found) == []
    wrong = second.labels.clone()
    wrong[0] = (wrong[0] + 1) % len(scenes.classes)
    spoilt = [first.with_objects(torch.arange(len(first.boxes)) > 0), replace(second, labels=wrong)]
    listed = suspects(replace(scenes, samples=[*spoilt, *others]), found)
    assert [(one.file, one.problem, one.suggestion, one.box) for one in listed] == [
        (image.name, problem, scenes.classes[image.labels[0]], image.boxes[0].tolist())
        for image, problem in [(second, "wrong class"), (first, "missing")]
    ]


def test_a_class_that_some_photos_lack_is_reported_unless_they_say_so(scenes):
    name, found = scenes.classes[0], perfect(scenes) * 2
    declared = [image.without([name], scenes.classes) for image in scenes]
    silent = replace(scenes, samples=[*scenes, *(replace(s, unlabelled=()) for s in declared)])
    assert unlabelled_class_warnings(scenes, perfect(scenes)) == []
    (warning,) = unlabelled_class_warnings(silent, found)
    assert repr(name) in warning
    confused = [replace(image, labels=image.labels.clamp(min=1)) for image in scenes]
    assert unlabelled_class_warnings(replace(scenes, samples=[*scenes, *confused]), found) == []
    scored = evaluate(replace(scenes, samples=[*declared, *scenes]), found)
    assert scored.metrics["per_class"][name]["voc_ap"] == 100


def test_an_image_gives_no_negatives_for_a_class_that_nobody_looked_for(scenes, tmp_path):
    first = scenes[0].without(scenes.classes[:1], scenes.classes)
    dataset = replace(scenes, samples=[first, *scenes.samples[1:4]])
    data = build("method=midlevel", *TINY).prepare(runner(tmp_path), dataset)
    truth, boxes = data.truth(0), data.scenes[0].regions().boxes
    unsure = truth.unsure(boxes, truth.overlap(boxes)[0])
    assert unsure[:, 0].all() and not unsure[:, 1:].any()
    assert 0 not in data.background_images(0)


def test_a_few_more_photos_keep_the_codebook_and_the_maps(scenes, tmp_path):
    method, run = build("features.step_px=12", "features.words=32"), runner(tmp_path)
    sets = (replace(scenes, samples=scenes.samples[:count]) for count in (12, 15, 16))
    maps = (Scenes(run, method.frontend(run, own), own.samples).maps[0] for own in sets)
    before, after, refitted = (stage.paths[0] for stage in maps)
    assert before == after != refitted


def test_folds_use_the_proposer_that_the_whole_set_chose():
    auto = build("features=dinov2", "proposals=auto").proposals
    assert auto.like(SelectiveSearch()).kind == "selective_search"
    assert auto.like(Votes(300)).kind == "untrained_votes"


def test_training_on_every_image_from_python(tmp_path, monkeypatch):
    real, seen = Method._detector, []

    def watched(method, data, learned):
        seen.append({image.name for image in data.dataset})
        return real(method, data, learned)

    monkeypatch.setattr(Method, "_detector", watched)
    write_demo(root := tmp_path / "café, 1", 9)
    places = {"run_dir": tmp_path / "run", "cache_dir": tmp_path / "cache"}
    model = detect.train("csv", root, *TINY, method="midlevel", test="none", **places)
    everything, *folds = seen
    assert len(everything) == len(model.detector.training_images) == 9
    assert sorted(name for fold in folds for name in everything - fold) == sorted(everything)
    assert model.detector.calibration.sigmoids
    assert read_json(tmp_path / "run/metrics.json")["validation"] == "cross-validated in 3 folds"
    assert "cross-validated" in (tmp_path / "run/report.html").read_text()
    assert "certainty" in (tmp_path / "run/review.csv").read_text()


@pytest.mark.parametrize("setting", [{"method": "midlvel"}, {"sed": 1}, {"folds": 0}])
def test_a_wrong_setting_in_python_gets_a_message(setting):
    with pytest.raises(detect.InputError, match="midlevel|seed|data.folds"):
        detect.train(**setting)


def test_quick_folds_are_refused_without_a_backbone(scenes, tmp_path):
    with pytest.raises(detect.InputError, match="quick is only for"):
        build("method=midlevel").fit(runner(tmp_path), scenes, "quick")
