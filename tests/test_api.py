import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.ops import box_iou

import detect
from detect.drawing.canvas import to_pil
from detect.features import FeatureMap
from detect.scenes import Photo
from detect.structures import Regions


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
            assert model.detector.head.exemplars.labels[why.exemplar] == found.labels[row]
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
    weights = detect.load(trained / "model.ckpt").detector.state_dict()
    linear = next(tensor for name, tensor in weights.items() if name.endswith("linear.weight"))
    flipped[whole.index(linear.cpu().numpy()[0, :8].tobytes())] ^= 1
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


def test_a_result_keeps_the_frame_that_it_was_given(model, scene, tmp_path):
    frame = np.array(to_pil(scene.source))
    to_pil(scene.source).save(file := tmp_path / "frame.png")
    from_array, from_file = model.detect([frame, file])
    before = from_array.draw()
    frame[:] = 0
    Image.fromarray(frame).save(file)
    assert from_array.draw() == before
    with pytest.raises(detect.InputError, match="has changed"):
        from_file.draw()


def repeated(level, size, rows, columns):
    border = int(level.extent[0] < 0)  # HOG's maps pass the image by a cell.
    inner = slice(border, -border or None)
    words = None if level.words is None else level.words.repeat(rows, columns, 1)
    values = level.values[inner, inner].repeat(rows, columns, 1)
    return FeatureMap(values, (0, 0, columns * size[1], rows * size[0]), words)


def test_no_cap_drops_a_confident_detection(model, scene):
    """140 copies of an object that the model is sure of, with three proposals on each."""
    best, frontend = model.detect(scene.source)[0], model.detector.frontend
    rows, columns, (height, width) = 10, 14, scene.size
    corners = torch.cartesian_prod(torch.arange(columns) * width, torch.arange(rows) * height)
    boxes = (corners.repeat(1, 2)[:, None] + best.proposals + torch.eye(4)[:3]).flatten(0, 1)
    (pyramid,) = frontend.extractors[0]([scene.source.to(model.device)])
    maps = [repeated(level, scene.size, rows, columns) for level in pyramid]
    size = rows * height, columns * width
    crowd = replace(
        frontend(Photo(size), list, model.device),
        size=size,
        propose=lambda _: Regions.from_boxes(size, boxes).to(model.device),
        extract=lambda *_: maps,
    )
    found, _ = model.detector(crowd)
    bar = model.thresholds[best.names[0]]
    assert (found.scores[found.labels == best.labels] > bar).sum() == 140
