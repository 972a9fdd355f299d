import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from commands import ROOT, read_json, run
from PIL import Image
from pycocotools import mask as coco_mask

import detect
from detect.data.module import DetectionData
from detect.evaluation.masks import encode_mask
from detect.labelling.labels import trace
from detect.model.checkpoint import save_model

MODELS = ROOT / "tests/models/format1"
FORMATS = ["yolo", "coco", "voc", "labelstudio"]


@pytest.fixture(scope="module", params=["boxes", "keypoints", "masks"])
def exported(request, tmp_path_factory):
    """A run on awkward files, with a model that gives each kind of label."""
    root = tmp_path_factory.mktemp(request.param, numbered=False)
    method = "midlevel" if request.param == "boxes" else "arpool"
    model = detect.load(MODELS / f"{method}.ckpt").detector
    save_model(replace(model, learned_masks=request.param == "masks"), root / "model.ckpt")
    (root / "photos").mkdir()
    shutil.copy(MODELS / "scene.png", root / "photos/classes.png")
    (exif := Image.Exif())[0x0112] = 6
    turned = Image.open(MODELS / "scene.png").convert("RGB").rotate(90, expand=True)
    turned.save(root / "photos/café #1.jpg", exif=exif)
    Image.new("RGB", (40, 30)).save(root / "photos/blank.bmp")
    places = f"model={root}/model.ckpt", f"source={root}/photos", f"run_dir={root}/run"
    command = "predict", *places, f"export=[{','.join(FORMATS)}]", "confidence=0.05"
    run(*command)
    return root, command


@pytest.mark.parametrize("format", FORMATS)
def test_an_export_reads_back(exported, format):
    root, _ = exported
    dataset = detect.read_dataset(format, root / "run/labels" / format)
    rows = read_json(root / "run/detections.json")
    assert len(dataset) == 3 and sum(len(image.boxes) for image in dataset) == len(rows) > 1
    for image in dataset:
        own = [row for row in rows if image.source.name.startswith(row["image_id"])]
        assert [dataset.classes[n] for n in image.labels] == [row["category_name"] for row in own]
        for number, row in enumerate(own):
            x, y, width, height = row["bbox"]
            box = pytest.approx([x, y, x + width, y + height], abs=0.5 if format == "voc" else 0.02)
            assert image.boxes[number].tolist() == box
            assert any(image.masks) == (root.name == "masks")
            if image.masks[number] and number == 0:  # In VOC, it may hide the others.
                assert coco_mask.iou([image.masks[number]], [row["segmentation"]], [0]) > 0.6
            if (format, root.name) in [("yolo", "keypoints"), ("coco", "masks")]:
                points = image.keypoints[number].flatten().tolist()
                assert points == pytest.approx(row["keypoints"][: len(points)], abs=0.02)
                assert points


def test_exports_join_a_first_batch_as_training_images(exported):
    folder = exported[0] / "run/labels"
    data = DetectionData("voc", [folder / name for name in FORMATS[::-1]], test="holdout")
    names = [image.name for image in [*data.train_set, *data.test_set]]
    assert len(names) == 3 and all(name.startswith("yolo/") for name in names)
    assert not data._plan.catalog.splits


def test_corrected_labels_are_kept(exported):
    root, command = exported
    one, whole = (
        root / "run/labels/yolo/labels/blank.txt",
        root / "run/labels/coco/annotations.json",
    )
    written = {file: file.read_bytes() for file in (one, whole)}
    one.write_text("0 0.5 0.5 0.2 0.2\n")
    run(*command)
    whole.write_text("mine")
    with pytest.raises(SystemExit, match="annotations.json .* has been edited"):
        run(*command)
    assert (one.read_text(), whole.read_text()) == ("0 0.5 0.5 0.2 0.2\n", "mine")
    for file, content in written.items():
        file.write_bytes(content)


@pytest.mark.parametrize("share", [0, 0.3, 0.6, 1])
def test_any_mask_gives_an_outline_that_fills_its_box(share):
    mask = torch.rand(48, 48, generator=torch.Generator().manual_seed(0)) < share
    points = trace(mask, np.array(box := [2.0, 3.0, 50.0, 20.0]))
    assert [*points.min(0), *points.max(0)] == pytest.approx(box)
    if share == 1:
        drawn = coco_mask.frPyObjects([points.ravel().tolist()], 30, 60)
        assert coco_mask.iou(drawn, [encode_mask(mask, box, (30, 60))], [0]) > 0.95
