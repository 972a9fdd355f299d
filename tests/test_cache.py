"""A warm result must equal a cold one, whatever changed in between."""

import errno
import zlib
from dataclasses import fields, replace
from unittest import mock

import pytest
from commands import write_demo
from PIL import Image, ImageOps

from detect.arpool.model import RegionPooling
from detect.data import read_dataset
from detect.data.demo import demo_dataset
from detect.features import Backbone, Hog, Sift
from detect.midlevel import model as midlevel
from detect.runs.trainers import make_trainer
from detect.training.keys import fingerprint
from detect.training.threads import single_threaded

BASES = {
    "arpool": RegionPooling(Sift(step_px=12, words=32), N=8, N_train=8, exemplars=2),
    "midlevel": midlevel.MidLevel(
        Hog(1, 1, 1.0), elements=6, localisers=2, window_cells=3, dimensions=12
    ),
}
CHANGES = {
    "arpool": {
        "N": 3, "N_train": 5, "L": 3, "exemplars": 3, "pooling": "spm", "part_overlap": 0.7,
        "whole_box": False, "context": False, "true_boxes": False, "mirror": False,
        "likeness": 0.0, "vote": False, "rescore": False, "transfer": "score",
        "box_regression": False, "box_penalty": 9.0, "C": 0.02, "epsilon": 0.2, "nms_iou": 0.6,
        "blend": 0.0, "support": 0.4, "nesting": 0.4,
        "features.step_px": 10, "features.bin_sizes_px": [5], "features.words": 24,
        "features.neighbours": 2, "near_misses": 3, "finalists": 1, "seed": 1,
    },
    "midlevel": {
        "elements": 4, "localisers": 0, "miner": "modes", "regions": 5, "window_cells": 2,
        "dimensions": 8, "reach": 1.2, "positive_iou": 0.6, "negative_iou": 0.1, "C": 3.0,
        "box_regression": False, "box_penalty": 9.0, "nms_iou": 0.6, "blend": 0.0,
        "support": 0.1, "nesting": 0.4,
        "features.levels_per_octave": 2, "features.test_levels_per_octave": 2,
        "features.upsample": 0.8, "rescore": True, "seed": 1,
    },
}  # fmt: skip
NEED_A_BACKBONE = {"matching", "matching_words"}


@pytest.fixture(autouse=True)
def short_ranking(monkeypatch):
    monkeypatch.setattr(midlevel, "MOST_ELEMENTS", 8)
    monkeypatch.setattr(midlevel, "MOST_LOCALISERS", 2)


@pytest.fixture(autouse=True)
def one_thread():
    """Results are compared bit for bit, and sums round differently on more threads."""
    with single_threaded():
        yield


@pytest.fixture(scope="module")
def dataset():
    return demo_dataset("train", 7)


@pytest.fixture(scope="module")
def warm(tmp_path_factory):
    return tmp_path_factory.mktemp("warm")


def outcome(method, dataset, cache, seed=0):
    method = replace(method)
    method.attach(make_trainer(accelerator="cpu"), cache, seed)
    model = method.fit(dataset)
    return fingerprint(model, method.find_all("test", model, dataset.samples[:2]).detections)


@pytest.mark.parametrize("name", BASES)
def test_every_setting_is_changed(name):
    method = BASES[name]
    settings = {field.name for field in fields(method)} | {
        f"features.{field.name}" for field in fields(method.features)
    }
    assert settings - CHANGES[name].keys() - NEED_A_BACKBONE <= {"features", "features.codebook"}


@pytest.mark.parametrize(
    ("name", "key"), [(name, key) for name in CHANGES for key in CHANGES[name]]
)
def test_after_a_changed_setting(name, key, dataset, warm, tmp_path):
    method, value, seed = BASES[name], CHANGES[name][key], 0
    before = outcome(method, dataset, warm)
    if key == "seed":
        seed = value
    elif key.startswith("features."):
        method = replace(method, features=replace(method.features, **{key.split(".")[1]: value}))
    else:
        method = replace(method, **{key: value})
    assert (
        before != outcome(method, dataset, warm, seed) == outcome(method, dataset, tmp_path, seed)
    )


def test_after_each_changed_setting_of_a_backbone(dataset, warm, tmp_path):
    features = Backbone("resnet18.a1_in1k", layer=1, zoom=0.4)
    methods = [replace(BASES["arpool"], features=features)]
    for change in {"layer": 2}, {"zoom": 0.5}:
        methods.append(replace(methods[0], features=replace(features, **change)))
    for words in 16, 32:
        methods.append(replace(methods[0], matching="sift", matching_words=words))
    methods += [
        replace(BASES["midlevel"], features=features, window_cells=1, regions=n) for n in (5, 7)
    ]
    results = [outcome(method, dataset, warm) for method in methods]
    assert results == [outcome(m, dataset, tmp_path / str(n)) for n, m in enumerate(methods)]
    assert len(set(results)) == len(results)


@pytest.mark.parametrize("name", BASES)
def test_after_changed_pixels_and_then_a_changed_label(name, tmp_path):
    write_demo(root := tmp_path / "data", 7)

    def change_pixels():
        ImageOps.invert(Image.open(root / "0.png")).save(root / "0.png")

    def change_label():
        first, *others = (root / "labels.csv").read_text().splitlines()
        file, x1, *rest = first.split(",")
        (root / "labels.csv").write_text(
            "\n".join([",".join([file, str(float(x1) + 9), *rest]), *others])
        )

    before = outcome(BASES[name], read_dataset("csv", root), tmp_path / "warm")
    for change in change_pixels, change_label:
        change()
        dataset = read_dataset("csv", root)
        after = outcome(BASES[name], dataset, tmp_path / "warm")
        assert before != after == outcome(BASES[name], dataset, tmp_path / change.__name__)
        before = after


@pytest.mark.parametrize("name", BASES)
def test_damaged_entries_are_computed_again(name, dataset, tmp_path):
    before = outcome(BASES[name], dataset, tmp_path)
    for number, file in enumerate(sorted(tmp_path.rglob("*.stage"))):
        content = bytearray(file.read_bytes())
        content[len(content) // 2] ^= 1
        file.write_bytes([content, content[:100], b""][number % 3])
    assert outcome(BASES[name], dataset, tmp_path) == before


def test_a_full_disk_leaves_no_partial_entry(dataset, warm, tmp_path):
    full = [0] * 20 + [OSError(errno.ENOSPC, "No space left on device")] * 20
    real = zlib.crc32

    def fail_late(content):
        if error := full.pop(0):
            raise error
        return real(content)

    with (
        mock.patch("detect.training.cache.zlib", crc32=fail_late),
        pytest.raises(OSError, match="No space"),
    ):
        outcome(BASES["arpool"], dataset, tmp_path)
    assert not list(tmp_path.rglob("*.part"))
    assert outcome(BASES["arpool"], dataset, tmp_path) == outcome(BASES["arpool"], dataset, warm)
