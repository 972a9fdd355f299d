import math

import numpy as np
import pytest
import torch
from commands import ROOT, read_json
from PIL import Image
from torchvision.ops import box_iou

import detect
from detect.report.canvas import to_pil


@pytest.fixture(scope="module")
def scene():
    return detect.read_dataset("demo", split="test")[0]


@pytest.fixture
def model(trained, device):
    return detect.load(trained / "model.ckpt", device)


def test_every_kind_of_image_gives_the_same_result(model, scene, tmp_path):
    picture = to_pil(scene.source)
    picture.save(tmp_path / "a.png")
    first, *others = model.detect(
        [scene.source, picture, np.array(picture), tmp_path / "a.png", str(tmp_path / "a.png")]
    )
    assert len(first)
    for found in others:
        torch.testing.assert_close(found.boxes, first.boxes)
        assert found.names == first.names
    assert model.detect([]) == []


def test_default_thresholds_keep_the_objects_and_little_else(model, scene):
    found, everything = model.detect(scene.source), model.detect(scene.source, -math.inf)
    assert len(found) <= len(scene.boxes) + 1 < len(everything)
    assert box_iou(found.boxes[:1], scene.boxes).max() > 0.5
    assert torch.equal(everything.scores, everything.scores.sort(descending=True).values)


def test_boxes_are_in_the_original_pixels(model, scene):
    small = to_pil(scene.source)
    large = small.resize((1024, 768))
    found = model.detect(large, -math.inf)
    assert box_iou(found.boxes[:5] / 4, scene.boxes).max() > 0.5
    assert (found.boxes >= 0).all()
    assert (found.boxes <= torch.tensor([1024, 768] * 2)).all()


@pytest.mark.parametrize("size", [(1, 1), (8, 8), (8000, 200), (3, 900)])
def test_odd_sizes_do_not_crash(model, size):
    found = model.detect(Image.effect_noise(size, 60), -math.inf)
    assert found.boxes.shape == (len(found), 4)
    assert found.draw().size == size
    assert len(found[:1].explain()) == len(found[:1])


def test_results_explain_and_draw_themselves(model, trained, scene):
    found = model.detect(scene.source, -math.inf)[:3]
    assert found._repr_png_().startswith(b"\x89PNG")
    for row, why in enumerate(found.explain()):
        assert why._repr_png_().startswith(b"\x89PNG")
        if trained.name == "arpool":
            assert model.trained.detector.exemplars.labels[why.exemplar] == found.labels[row]
        else:
            total = why.evidence.contributions.sum() + why.evidence.bias
            assert total.item() == pytest.approx(found.scores[row].item(), abs=0.01)
            assert (box_iou(why.evidence.boxes, found.proposals[[row]]) > 0).any()


def test_proposals_of_a_large_photo_are_in_its_pixels(scene):
    regions = detect.propose(to_pil(scene.source).resize((1024, 768)))
    assert (box_iou(scene.boxes * 4, regions.boxes).amax(1) > 0.5).all()
    masks = regions[:5].masks()
    assert masks.shape == (5, 768, 1024)
    torch.testing.assert_close(masks.sum((1, 2)).float(), regions.areas[:5], rtol=0.1, atol=0)


def test_bad_model_files_get_a_message(trained, tmp_path):
    whole, file = (trained / "model.ckpt").read_bytes(), tmp_path / "model.ckpt"
    flipped = bytearray(whole)
    weights = detect.load(trained / "model.ckpt").trained.detector.box_regressors[0].linear.weight
    flipped[whole.index(weights.cpu().numpy()[0, :8].tobytes())] ^= 1
    for content, message in (whole[:999], "damaged"), (b"", "damaged"), (flipped, "checksum"):
        file.write_bytes(content)
        with pytest.raises(detect.InputError, match=message):
            detect.load(file)
    for content, message in (
        ({"state_dict": {}}, "not a model that"),
        ({"detect_format": 99}, "upgrade"),
    ):
        torch.save(content, file)
        with pytest.raises(detect.InputError, match=message):
            detect.load(file)


@pytest.mark.parametrize(
    "file",
    sorted((ROOT / "tests/models").glob("*/*.ckpt")),
    ids=lambda f: f"{f.parent.name}-{f.stem}",
)
def test_released_models_still_open(file):
    found = detect.load(file).detect(file.with_name("scene.png"), -math.inf)
    expected = read_json(file.with_suffix(".json"))
    best = found[found.labels == found.classes.index(expected["name"])][0]
    # Machines round differently, which moves a few proposals.
    assert box_iou(best.boxes, torch.tensor([expected["box"]])) > 0.7
    assert best.scores.item() == pytest.approx(expected["score"], abs=0.15)
    assert best.explain()[0].picture.width > 0
