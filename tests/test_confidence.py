import math

import numpy as np
import pytest
import torch
from commands import ROOT, read_json, run

import detect
from detect.evaluation.curves import Curve
from detect.model.calibration import Calibration
from detect.structures import Detections
from detect.training.platt import fit_calibration, tempered

MODELS = ROOT / "tests/models/format1"
CALIBRATION = Calibration({"cat": 0.0, "dog": 1.0}, {"cat": [2.0, 0.0]})
FOUND = CALIBRATION(
    Detections(
        torch.zeros(4, 4),
        torch.tensor([1.0, -1.0, 1.0, 0.9]),
        torch.tensor([0, 0, 1, 1]),
        ("cat", "dog"),
    )
)


def test_a_class_without_a_fit_gets_its_confidence_from_its_threshold():
    assert FOUND.confidences.tolist() == pytest.approx([0.881, 0.119, 0.4, 0.288], abs=1e-3)
    assert CALIBRATION.cuts() == pytest.approx({"cat": 0.5, "dog": 0.4})
    assert CALIBRATION(FOUND[:0]).confidences.shape == (0,)


@pytest.mark.parametrize(
    ("threshold", "confidence", "rows"),
    [
        (None, None, [0, 2]),
        (None, 0, [0, 1, 2, 3]),
        (None, 0.5, [0]),
        (None, {"cat": 0.1}, [0, 1, 2]),
        (None, [0.9, 0.2], [2, 3]),
        (0.95, 0.1, [0, 2]),
        (-math.inf, {"dog": 1}, [0, 1]),
    ],
)
def test_limits(threshold, confidence, rows):
    kept = CALIBRATION.selector(threshold, confidence)(FOUND)
    assert torch.equal(kept.confidences, FOUND.confidences[rows])


@pytest.mark.parametrize("confidence", [50, -0.1, "high", True, [0.5], {"cow": 0.5}, {"cat": 2}])
def test_a_wrong_confidence_is_refused(confidence):
    with pytest.raises(detect.InputError, match="confidence"):
        CALIBRATION.selector(None, confidence)


def test_the_command_and_python_keep_the_same_detections(tmp_path):
    model, photo = detect.load(MODELS / "midlevel.ckpt"), MODELS / "scene.png"
    name = model.classes[0]
    found = model.detect(photo, confidence={name: 0.001})
    assert len(found) > len(model.detect(photo))
    places = f"model={MODELS}/midlevel.ckpt", f"source={photo}", f"run_dir={tmp_path}"
    run("predict", *places, f"confidence={{{name}:0.001}}")
    written = [row["confidence"] for row in read_json(tmp_path / "detections.json")]
    assert written == pytest.approx(found.confidences.tolist())


def test_one_lucky_weak_detection_does_not_set_a_rare_class_s_cut():
    scores = np.linspace(2, -2, 200)
    curves = {
        "cat": Curve(scores, scores > 0, 100),
        "dog": Curve(np.array([1.5, -1.5, -1.6]), np.array([True, True, False]), 2),
    }
    cuts = fit_calibration(curves, CALIBRATION).cuts()
    assert cuts["dog"] == pytest.approx(0.25, abs=1e-3) and 0.4 < cuts["cat"] < 0.6


def test_fewer_objects_give_less_sure_confidences_at_the_same_thresholds():
    few, many = (tempered(CALIBRATION, objects) for objects in (20, 20_000))
    assert few.thresholds == CALIBRATION.thresholds
    assert few(FOUND).confidences[0] < 0.7
    lowering = FOUND.confidences.logit() - many(FOUND).confidences.logit()
    assert lowering.tolist() == pytest.approx([0.2, 0.2, 0, 0], abs=0.01)  # Dogs have no fit.


def test_a_class_that_is_hardly_found_is_not_cut_at_a_hopeless_confidence():
    curve = Curve(np.linspace(0, -1, 40), np.arange(40) == 30, 1)
    assert fit_calibration({"cat": curve}, CALIBRATION).cuts()["cat"] == pytest.approx(
        0.1, abs=1e-3
    )
