import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hydra.utils import instantiate
from label_files import BOX, write, write_image, write_labels, write_set
from omegaconf import OmegaConf
from rich.console import Console

from detect.data.demo import demo_dataset
from detect.data.formats import FORMATS
from detect.data.module import DetectionData
from detect.errors import InputError

PROJECT = Path(__file__).parents[2]
FLAT = [f"{number}.jpg" for number in range(20)]


def ids(dataset):
    return {sample.id for sample in dataset}


def printed(data, *splits):
    console = Console(width=300)
    with console.capture() as capture:
        console.print(data.summary(*splits))
    return capture.get()


@pytest.mark.parametrize(
    ("folders", "named", "train", "test"),
    [
        ("train valid test", {}, "train", "test"),
        ("train valid", {}, "train", "valid"),
        ("train valid test", {"train": "train+val"}, "train valid", "test"),
        ("train valid test", {"train": "test"}, "test", "valid"),
        ("train valid test", {"test": "train"}, "valid test", "train"),
        ("one test", {}, "one", "test"),
        ("one two", {"train": "one"}, "one", "two"),
        ("one two", {"test": "list.txt"}, "two", "one"),
    ],
)
def test_splits(tmp_path, folders, named, train, test):
    write_set(tmp_path, "voc", [f"{name}/{name}.jpg" for name in folders.split()])
    write(tmp_path / "list.txt", "one\\one.jpg")
    data = DetectionData("voc", tmp_path, **named)
    assert (ids(data.train_set), ids(data.test_set)) == (set(train.split()), set(test.split()))


def test_image_lists(tmp_path):
    write_set(tmp_path, "voc", ["a.jpg", "b 1.jpg", "c.jpg"])
    lists = {"train": "a", "trainval": "a\nb 1", "test": "c", "cat_val": "b 1 -1", "2024": "c"}
    for name, text in lists.items():
        write(tmp_path / f"ImageSets/Main/{name}.txt", text)
    write(tmp_path / "ImageSets/Layout/test.txt", "a")
    data = DetectionData("voc", tmp_path)
    assert (ids(data.train_set), ids(data.test_set)) == ({"a", "b 1"}, {"c"})
    data = DetectionData("voc", tmp_path, train="cat_val", test=2024)
    assert (ids(data.train_set), ids(data.test_set)) == ({"b 1"}, {"c"})


@pytest.mark.parametrize("named", [{}, {"train": "all"}, {"test": "holdout"}])
def test_the_seeded_split(tmp_path, named):
    write_set(tmp_path, "csv", FLAT)
    data, again, other = (DetectionData("csv", tmp_path, seed=s, **named) for s in (0, 0, 1))
    assert len(data.train_set) + len(data.test_set) == 20 and 1 <= len(data.test_set) <= 9
    assert not ids(data.train_set) & ids(data.test_set)
    assert ids(data.test_set) == ids(again.test_set) != ids(other.test_set)


def test_holdout_never_touches_the_test_split_and_keeps_copies_together(tmp_path):
    copies = [f"train/{photo}.rf.{copy}.jpg" for photo in "abcd" for copy in "123"]
    write_set(tmp_path, "voc", [*copies, "test/t.jpg"])
    data = DetectionData("voc", tmp_path, test="holdout", holdout=0.5)
    train, test = ({name[0] for name in ids(d)} for d in (data.train_set, data.test_set))
    assert train and test and not train & test and train | test == set("abcd")


def test_explicit_overlap_warns(tmp_path):
    write_set(tmp_path, "voc")
    assert "overlap in 1 images" in printed(DetectionData("voc", tmp_path, "all", "all"))


def test_evaluation_needs_no_training_split(tmp_path):
    write_set(tmp_path, "voc", ["test/a.jpg", "test/b.jpg"])
    data = DetectionData("voc", tmp_path)
    assert len(data.test_set) == 2 and "train" not in printed(data, "test")
    with pytest.raises(InputError, match="none is left to train on"):
        data.summary()


def test_the_tenth_is_of_both_splits(tmp_path):
    write_set(tmp_path, "voc", [*(f"train/{name}" for name in FLAT), "test/a.jpg", "test/b.jpg"])
    os.truncate(tmp_path / "test/a.jpg", 0)
    assert "Left out test/a.jpg" in printed(DetectionData("voc", tmp_path))


def test_images_per_class_and_the_summary(tmp_path):
    names = {"a": "[b]cat", "b": "[b]cat", "c": "dog", "d": "ant", "test/t": "ant"}
    images = {f"{stem}.jpg": ((100, 80), [(name, BOX)] * 2) for stem, name in names.items()}
    for file in images:
        write_image(tmp_path / file)
    write_labels(tmp_path, "csv", images)
    data = DetectionData("csv", tmp_path, classes=["dog", "[b]cat"], images_per_class=1)
    assert (ids(data.train_set), ids(data.test_set)) == ({"a", "c"}, {"t"})
    rows = [line.split() for line in printed(data).splitlines()]
    assert ["[b]cat", "1", "2", "0", "0"] in rows and ["all", "2", "4", "1", "0"] in rows


def test_the_demo_arrives_unchanged():
    data = DetectionData("demo", images=4)
    assert (len(data.train_set), len(data.test_set)) == (4, 2)
    for ours, drawn in zip(data.train_set, demo_dataset("train", 4)):
        assert (ours.id, ours.digest, ours.masks) == (drawn.id, drawn.digest, drawn.masks)
        for name in ("source", "boxes", "labels", "keypoints"):
            assert torch.equal(getattr(ours, name), getattr(drawn, name))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"format": "kitti"}, "data.format"),
        ({"root": None}, "add data.root="),
        ({"root": "absent"}, "no folder"),
        ({"root": __file__}, "is a file"),
        ({"exif": "no"}, "data.exif"),
        ({"classes": []}, "data.classes"),
        ({"train": ["a"]}, "data.train"),
        ({"test": "tset"}, "no split.*'tset'.*choose from all"),
        ({"holdout": 1}, "data.holdout"),
        ({"images_per_class": 0}, "data.images_per_class"),
        ({"images": 5}, "only for the demo"),
    ],
)
def test_wrong_settings(tmp_path, settings, message):
    write_set(tmp_path, "voc")
    with pytest.raises(InputError, match=message):
        DetectionData(**{"format": "voc", "root": tmp_path, **settings}).summary()


@pytest.mark.parametrize("format", FORMATS)
def test_configs_match_the_constructor(format):
    base, own = (OmegaConf.load(PROJECT / f"conf/data/{name}.yaml") for name in ("base", format))
    assert own.pop("defaults") == ["base", "_self_"]
    config = OmegaConf.create(
        {"seed": 3, "data": OmegaConf.merge(base, own, {"classes": ["a", 1]})}
    )
    data = instantiate(config.data)
    assert (data.format, data.seed, data.classes) == (format, 3, ("a", "1"))


def test_reading_data_needs_no_framework():
    code = "import sys, detect.data; assert not {'lightning', 'hydra', 'scipy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=PROJECT, check=True)
