"""A warm result must equal a cold one, whatever changed in between."""

import errno
import zlib
from dataclasses import fields, replace
from functools import cache
from unittest import mock

import pytest
from commands import build, runner, write_demo
from PIL import Image, ImageOps

from detect import files
from detect.arpool import clustering, regression, svr
from detect.data import read_dataset
from detect.data.demo import demo_dataset
from detect.features import Hog
from detect.hashing import fingerprint
from detect.midlevel import elements, examples
from detect.threads import single_threaded
from detect.training.keys import stage_key
from detect.training.passes import find_all

BASES = {
    "arpool": "method=arpool method.N=8 method.N_train=8 method.exemplars=2 "
    "method.most_matches=15 method.most_hard_negatives=5",
    "midlevel": "method=midlevel method.elements=6 method.ranked=8 method.localisers=2 "
    "method.dimensions=12",
}
FEATURES = {
    "arpool": "features.step_px=12 features.words=32",
    "midlevel": "method.window_cells=3 features.levels_per_octave=1 "
    "features.test_levels_per_octave=1 features.upsample=1.0",
}
CHANGES = {
    "arpool": {
        "N": 3, "N_train": 5, "L": 3, "exemplars": 3, "pooling": "spm", "part_overlap": 0.7,
        "whole_box": False, "context": False, "true_boxes": False, "mirror": False,
        "likeness": 0.0, "vote": False, "rescore": False, "transfer": "score",
        "box_regression": False, "box_penalty": 9.0, "C": 0.02, "epsilon": 0.2, "nms_iou": 0.6,
        "blend": 0.0, "support": 0.4, "nesting": 0.4, "proposals.limit": 300,
        "features.step_px": 10, "features.bin_sizes_px": [5], "features.words": 24,
        "features.neighbours": 2, "near_misses": 3, "finalists": 1, "seed": 1,
        "most_matches": "null", "most_hard_negatives": 1, "features.root": False,
        "labelled_masks": False, "most_negative_images": 1,
    },
    "midlevel": {
        "elements": 4, "localisers": 0, "miner": "means", "regions": 5, "window_cells": 2,
        "dimensions": 8, "reach": 1.2, "positive_iou": 0.6, "negative_iou": 0.1, "C": 3.0,
        "box_regression": False, "box_penalty": 9.0, "nms_iou": 0.6, "blend": 0.0,
        "support": 0.1, "nesting": 0.4, "dilation": 2.0, "overhang": 0.0, "all_levels": True,
        "response_threshold": "null", "positive_weight": 1.0, "box_iou": 0.6, "ranked": 12,
        "features.levels_per_octave": 2, "features.test_levels_per_octave": 2,
        "features.upsample": 0.8, "rescore": True, "proposals.limit": 300, "seed": 1,
    },
}  # fmt: skip
ELSEWHERE = {
    "edges",
    "heat_weight",
    "matching",
    "matching_words",
    "crowds",
    "features",
    "proposals",
    "pooler",
}
ELSEWHERE |= {"prefer_labelled", "matching_root"}  # test_arpool_paper.py
ELSEWHERE |= {"view_objects"}  # test_votes.py
ELSEWHERE |= {"dense_transfer"}  # test_dense_transfer.py


@pytest.fixture(autouse=True)
def low_caps(monkeypatch):
    """Limits that only a large dataset would reach."""
    monkeypatch.setattr(elements, "MOST_LOCALISERS", 2)
    monkeypatch.setattr(examples, "HARD_NEGATIVES", (100, 200))
    monkeypatch.setattr(clustering, "MOST_CLUSTERED", 3)
    monkeypatch.setattr(regression, "MOST_ROWS", 40)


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


@cache
def method(name, *changes):
    return build(*BASES[name].split(), *FEATURES[name].split(), *changes)


def outcome(method, dataset, cache, seed=0):
    model = method.fit(run := runner(cache, seed), dataset)
    return fingerprint(model, find_all(run, "test", model, dataset.samples[:2]).detections)


@pytest.mark.parametrize("name", BASES)
def test_every_setting_is_changed(name):
    settings = {field.name for field in fields(method(name))} | {
        f"features.{field.name}" for field in fields(method(name).features)
    }
    assert settings - CHANGES[name].keys() - ELSEWHERE <= {"features.codebook"}


@pytest.fixture(scope="module")
def first_outcomes():
    return {}


@pytest.mark.parametrize(
    ("name", "key"), [(name, key) for name in CHANGES for key in CHANGES[name]]
)
def test_after_a_changed_setting(name, key, dataset, warm, first_outcomes, tmp_path):
    if name not in first_outcomes:
        first_outcomes[name] = outcome(method(name), dataset, warm)
    value, prefix = CHANGES[name][key], "" if "." in key or key == "seed" else "method."
    changed, seed = method(name, f"{prefix}{key}={value}"), value if key == "seed" else 0
    after = outcome(changed, dataset, warm, seed)
    assert first_outcomes[name] != after == outcome(changed, dataset, tmp_path, seed)


def test_after_each_changed_setting_of_a_backbone(dataset, warm, tmp_path):
    resnet = "features=timm features.name=resnet18.a1_in1k features.layer=1 features.zoom=0.4"
    changes = [
        ("arpool", ""),
        ("arpool", "features.layer=2"),
        ("arpool", "features.zoom=0.5"),
        ("arpool", "method.matching=sift method.matching_words=16"),
        ("arpool", "method.matching=sift method.matching_words=32"),
        ("midlevel", "method.regions=5"),
        ("midlevel", "method.regions=7"),
    ]
    methods = [build(*f"{BASES[name]} {resnet} {change}".split()) for name, change in changes]
    results = [outcome(method, dataset, warm) for method in methods]
    assert results == [outcome(m, dataset, tmp_path / str(n)) for n, m in enumerate(methods)]
    assert len(set(results)) == len(results)


OWN_CODE = """
SHIFT = {constant}

def helper(images):
    return {expression}

class Own(Hog):
    def extract(self, images):  {comment}
        return super().extract(helper(images))
"""


def own_extractor(constant=0.5, expression="images * SHIFT", comment=""):
    namespace = {"Hog": Hog, "__name__": "users_module"}
    exec(OWN_CODE.format(constant=constant, expression=expression, comment=comment), namespace)
    return namespace["Own"](1, 1, 1.0)


def test_keys_follow_a_users_code_and_constants_but_not_its_comments():
    edits = {}, {"comment": "# A note"}, {"constant": 0.6}, {"expression": "images + SHIFT"}
    first, same, *others = (stage_key(own_extractor, own_extractor(**edit)) for edit in edits)
    assert first == same
    assert len({first, *others}) == 3


def test_after_an_edit_to_a_users_extractor(dataset, warm, tmp_path):
    before = outcome(replace(method("midlevel"), features=own_extractor()), dataset, warm)
    edited = replace(method("midlevel"), features=own_extractor(expression="images.flip(1)"))
    assert before != outcome(edited, dataset, warm) == outcome(edited, dataset, tmp_path)


def test_keys_follow_the_constants_of_the_code_that_a_stage_runs(monkeypatch):
    before = stage_key(svr.train_svrs), stage_key(regression.fit_regressor)
    monkeypatch.setattr(svr, "HARD_SCORE", 0.1)
    assert stage_key(svr.train_svrs) != before[0]
    assert stage_key(regression.fit_regressor) == before[1]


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

    before = outcome(method(name), read_dataset("csv", root), tmp_path / "warm")
    for change in change_pixels, change_label:
        change()
        dataset = read_dataset("csv", root)
        after = outcome(method(name), dataset, tmp_path / "warm")
        assert before != after == outcome(method(name), dataset, tmp_path / change.__name__)
        before = after


@pytest.mark.parametrize("name", BASES)
def test_damaged_entries_are_computed_again(name, dataset, tmp_path):
    before = outcome(method(name), dataset, tmp_path)
    for number, file in enumerate(sorted(tmp_path.rglob("*.stage"))):
        content = bytearray(file.read_bytes())
        content[len(content) // 2] ^= 1
        file.write_bytes([content, content[:100], b""][number % 3])
    assert outcome(method(name), dataset, tmp_path) == before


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
        outcome(method("arpool"), dataset, tmp_path)
    assert not list(tmp_path.rglob("*.part"))
    assert outcome(method("arpool"), dataset, tmp_path) == outcome(method("arpool"), dataset, warm)


def test_keys_do_not_follow_the_state_of_the_process(tmp_path):
    before = stage_key(files.write_text)
    files.protect(tmp_path)
    assert stage_key(files.write_text) == before
