import json
import re
import subprocess
import venv
from importlib.metadata import distribution

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from commands import ROOT, run

import detect
from detect.boxes import iou
from detect.drawing.canvas import to_pil
from detect.export import export_onnx, operators
from detect.midlevel.head import best_proposals
from detect.model.refiners import Refiner

SMALL = (
    *("method=midlevel", "proposals=votes", "data.images=12"),
    *("features=timm", "features.name=resnet18.a1_in1k", "features.layer=-2"),
    *("method.elements=30", "method.localisers=5", "method.dimensions=48"),
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, cache_dir):
    root = tmp_path_factory.mktemp("export")
    run("train", *SMALL, f"run_dir={root / 'run'}", f"cache_dir={cache_dir}")
    run("export", f"model={root}/run/model.ckpt", "confidence=0.2", f"run_dir={root / 'deploy'}")
    return root


@pytest.fixture(scope="module")
def picture():
    return to_pil(detect.read_dataset("demo", split="test")[0].source)


def test_the_graph_gives_the_models_detections_at_any_size(folder, picture):
    model = detect.load(folder / "run/model.ckpt", "cpu")
    session = onnxruntime.InferenceSession(folder / "deploy/model.onnx")
    assert [output.name for output in session.get_outputs()] == ["boxes", "confidences", "labels"]
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == [*model.classes]
    for size in (256, 192), (200, 230), (560, 420):
        image = np.asarray(picture.resize(size))
        boxes, confidences, labels = map(torch.from_numpy, session.run(None, {"image": image}))
        assert confidences.min() >= 0.2
        found = model.detect(image, confidence=0.6, scale="fit")
        overlaps, rows = iou(found.boxes, boxes).max(1)
        assert overlaps.min() > 0.9
        assert labels[rows].tolist() == found.labels.tolist()
        torch.testing.assert_close(confidences[rows], found.confidences, atol=0.1, rtol=0)
    for size in (1, 1), (900, 3):
        boxes, *_ = session.run(None, {"image": np.asarray(picture.resize(size))})
        assert boxes.shape == (0, 4)


def test_the_documented_example_needs_only_onnxruntime_numpy_and_pillow(folder, picture):
    venv.create(folder / "env", symlinks=True)
    (packages,) = folder.glob("env/lib/*/site-packages")
    for package in map(distribution, ("onnxruntime", "numpy", "pillow")):
        for name in {file.parts[0] for file in package.files} - {".."}:
            (packages / name).symlink_to(package.locate_file(name))
    page = (ROOT / "docs/applications.md").read_text(encoding="utf-8")
    example = re.search(r"## ONNX.*?```python\n(.*?)```", page, re.DOTALL)[1]
    picture.save(folder / "photo.jpg", quality=95)
    bare = "import importlib.util; assert not importlib.util.find_spec('torch')\n"
    line = [folder / "env/bin/python", "-I", "-c", bare + example]
    name, _, *box = subprocess.check_output(line, cwd=folder, text=True).splitlines()[0].split()
    best = detect.load(folder / "run/model.ckpt", "cpu").detect(folder / "photo.jpg")
    assert name == best.names[0]
    assert list(map(float, box)) == pytest.approx(best.boxes[0].tolist(), abs=3)


def test_a_part_that_fixes_the_size_of_the_image_is_caught(folder):
    class Fixed(Refiner):
        def forward(self, found, scorer):
            found.boxes.mul_(100 / int(scorer.scene.size[1]))
            return found

    detector = detect.load(folder / "run/model.ckpt", "cpu").detector
    detector.refiners, detector.edges = [Fixed()], None
    with pytest.raises(detect.InputError, match="could not be exported: at another image size"):
        export_onnx(detector)


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("arpool", "method=arpool and features=sift and proposals=selective_search"),
        ("midlevel-dinov2", "proposals=selective_search"),
    ],
)
def test_other_models_are_told_what_to_train(name, parts, tmp_path):
    with pytest.raises(SystemExit, match=f"Error: {parts} cannot be exported. Train with"):
        run("export", f"model={ROOT}/tests/models/format1/{name}.ckpt", f"run_dir={tmp_path}")


def test_a_crowded_class_keeps_the_promising_proposals_that_its_best_ones_miss():
    boxes = torch.tensor([[0.0, 0, 9, 9]] * 201 + [[20, 0, 29, 9], [40, 0, 49, 9]])
    crowded = torch.tensor([1.0] * 200 + [0.5, 0.5, -2])
    labels, rows = best_proposals(torch.stack([crowded - 9, crowded]), boxes)
    assert (labels[400:].tolist(), rows[400:].tolist()) == ([1], [201])


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(37, 20), (5, 64), (1, 50), (18, 7)])
def test_the_graph_resizes_as_torch_does(mode, size):
    images = torch.rand(1, 3, 37, 20, generator=torch.Generator().manual_seed(0))
    ours, torchs = (
        resize(images, size, mode=mode, antialias=True)
        for resize in (operators.interpolate, F.interpolate)
    )
    torch.testing.assert_close(ours, torchs, atol=1e-4, rtol=0)
