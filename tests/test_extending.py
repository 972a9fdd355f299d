"""Parts from outside the package, and proposals from a file."""

import json
import re
import sys

import pytest
import torch
from commands import ROOT, SMALL, read_json, run, scores, without_images, write_demo

import detect
from detect.features import Hog
from detect.proposals import FileProposals
from detect.scenes import Photo


def test_the_page_on_extending_runs(tmp_path, cache_dir, monkeypatch):
    page = (ROOT / "docs/extending.md").read_text(encoding="utf-8")
    for name, text in re.findall(r"(?ms)^`(\S+)`:\n\n```\w+\n(.*?)```", page):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for command, arguments in re.findall(r"(?m)^detect-(\w+) (.*)", page):
        run(command, *arguments.split(), f"cache_dir={cache_dir}")
    assert scores(tmp_path / "scored") == scores(tmp_path / "mine")
    assert scores(tmp_path / "mine")["voc07_map"] > 30
    detector = detect.load("mine/model.ckpt").detector
    parts = detector.frontend.extractors[0], detector.frontend.proposer, detector.head.pooler
    assert [part.kind for part in parts] == ["my_edges", "large_boxes", "root_averages"]


@pytest.mark.parametrize("method", SMALL)
def test_training_and_predicting_on_proposals_from_a_file(method, tmp_path, cache_dir):
    data, file = write_demo(tmp_path / "data", 10, zoom=2.5), tmp_path / "boxes.json"
    rows = [
        {"file_name": photo.name, "bbox": [x1, y1, x2 - x1, y2 - y1]}
        for photo in (tmp_path / "data").glob("*.png")
        for x1, y1, x2, y2 in detect.propose(photo).boxes[:300].tolist()
    ]
    file.write_text(json.dumps(rows))
    settings = *without_images(SMALL[method]), *data, "data.train=all", "data.test=all"
    places = f"cache_dir={cache_dir}", f"run_dir={tmp_path / 'run'}"
    run("train", *settings, "proposals=file", f"proposals.path={file}", *places)
    assert scores(tmp_path / "run")["voc07_map"] > 70

    x1, y1, x2, y2 = detect.read_dataset("csv", tmp_path / "data")[0].boxes[0].tolist()
    file.rename(other := tmp_path / "other.json")
    other.write_text(json.dumps([{"image_id": "0", "bbox": [x1, y1, x2 - x1, y2 - y1]}]))
    photo = f"model={tmp_path}/run/model.ckpt", f"source={tmp_path}/data/0.png", "threshold=-inf"
    with pytest.raises(SystemExit, match="give proposals.path=FILE"):
        run("predict", *photo, f"run_dir={tmp_path / 'found'}")
    run("predict", *photo, f"proposals.path={other}", f"run_dir={tmp_path / 'found'}")
    found = read_json(tmp_path / "found/detections.json")
    assert len(found) == 3  # One box, for each class.
    assert found[0]["bbox"] == pytest.approx([x1, y1, x2 - x1, y2 - y1], abs=0.2 * (x2 - x1))


A, B = {"file_name": "a/1.png"}, {"file_name": "b/1.png"}


@pytest.mark.parametrize(
    ("keys", "photos", "outcome"),
    [
        ([{"image_id": 5}], [("a/000005.jpg", "000005")], 5),
        ([A, B], [("/x/b/1.png", None)], ("b", "1.png")),
        ([{"image_id": 1}], [("1.png", None)], "no boxes for 1.png"),
        ([{"image_id": 1}], [("train/a.png", 1), ("test/b.png", 1)], "match the same rows"),
        ([{"file_name": "1.png"}], [("a/1.png", 1), ("b/1.png", 2)], "match the same rows"),
        ([A, B], [("1.png", 1)], "several entries"),
        ([{}], [("1.png", 1)], "must be a JSON list"),
    ],
)
def test_rows_are_matched_to_one_photo_or_refused(keys, photos, outcome, tmp_path):
    (tmp_path / "boxes.json").write_text(json.dumps([key | {"bbox": [1, 2, 3, 4]} for key in keys]))
    proposer = FileProposals(str(tmp_path / "boxes.json"))
    photos = [Photo((9, 9), *photo) for photo in photos]
    if isinstance(outcome, str):
        with pytest.raises(detect.InputError, match=outcome):
            proposer.check(photos)
    else:
        assert proposer._key(photos[0]) == outcome
        assert torch.equal(proposer._boxes[outcome], torch.tensor([[1.0, 2, 4, 6]]))


def test_a_part_cannot_take_the_kind_of_a_built_in_one():
    with pytest.raises(detect.InputError, match="kind 'hog'; give yours another"):
        type("Mine", (Hog,), {"__module__": __name__}, kind="hog")
