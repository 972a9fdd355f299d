import math
import subprocess
import sys

import pytest
import torch
from commands import ROOT, read_json
from torchvision.ops import box_iou

import detect.api
from detect.devices import profile
from detect.model.checkpoint import load_model, save_model
from detect.model.refiners import Refiner
from detect.parts import describe

MODELS = sorted((ROOT / "tests/models").glob("*/*.ckpt"))


@pytest.mark.parametrize("file", MODELS, ids=lambda f: f"{f.parent.name}-{f.stem}")
def test_released_models_give_the_detections_that_they_gave(file, device):
    found = detect.load(file, device).detect(file.with_name("scene.png"), -math.inf)
    # The stored results are from float32. Half precision reorders boxes that nearly tie.
    exact = profile(device).fast_dtype == torch.float32
    for row in read_json(file.with_suffix(".json"))[: 2 if exact else 1]:
        own = found[found.labels == found.classes.index(row["name"])]
        overlap, best = box_iou(own.boxes, torch.tensor([row["box"]]))[:, 0].max(0)
        assert overlap > (0.9 if exact else 0.7)
        assert own.scores[best].item() == pytest.approx(row["score"], abs=0.05 if exact else 0.15)
    assert found[0].explain()[0].picture.width > 0


@pytest.mark.parametrize("file", MODELS, ids=lambda f: f"{f.parent.name}-{f.stem}")
def test_a_model_is_the_same_when_saved_again(file, tmp_path):
    save_model(before := load_model(file), tmp_path / "model.ckpt")
    after = load_model(tmp_path / "model.ckpt")
    assert describe(after) == describe(before)
    torch.testing.assert_close(after.state_dict(), before.state_dict(), rtol=0, atol=0)


def test_a_damaged_model_of_format_1_is_refused(tmp_path):
    content = torch.load(ROOT / "tests/models/format1/arpool.ckpt")
    content["model"]["fields"]["seed"] += 1
    torch.save(content, tmp_path / "model.ckpt")
    with pytest.raises(detect.InputError, match="checksum"):
        detect.load(tmp_path / "model.ckpt")


def test_an_unknown_part_or_setting_gets_a_message(tmp_path):
    class Own(Refiner, kind="own"):
        strength: float = 1.0

    detector, file = load_model(MODELS[0]), tmp_path / "model.ckpt"
    detector.refiners = [Own()]
    save_model(detector, file)

    class Changed(Refiner, kind="own"):
        pass

    with pytest.raises(detect.InputError, match="'own' has the settings strength"):
        load_model(file)
    Own.kind = "os.system"
    save_model(detector, file)
    with pytest.raises(detect.InputError, match="part called 'os.system' that is not defined"):
        load_model(file)


def test_prediction_imports_no_training_code_and_no_library_before_it_is_needed():
    folder = ROOT / "tests/models/format1"
    program = f"""
import sys, detect.cli
assert "torch" not in sys.modules
import detect.runs.predicting
detect.drawing.fonts.font_for("cat 0.90", 12)
assert not {{"av", "kornia", "matplotlib", "onnx", "timm"}} & sys.modules.keys()
for name in "arpool", "midlevel":
    detect.load(rf"{folder}/{{name}}.ckpt").detect(r"{folder}/scene.png", -9)[:1].explain()
print([name for name in sys.modules if name.startswith(("lightning", "detect.training"))])
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=ROOT).strip() == b"[]"
