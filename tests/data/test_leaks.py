"""No photo is on both sides of a split that the product makes."""

import random
import shutil
from collections import Counter
from types import SimpleNamespace

import pytest
import torch
from label_files import BOX, write, write_image, write_labels, write_set
from test_data_module import printed

from detect.data import read_dataset
from detect.data.module import DetectionData
from detect.data.splits import threshold_images
from detect.errors import InputError


def names(dataset):
    return {sample.name for sample in dataset}


def photos(count):
    return [f"{number}.png" for number in range(count)]


def write_copies(root, files, copies):
    """Write `files`, and {copy: original} byte for byte."""
    write_set(root, "csv", [*files, *copies])
    for copy, original in copies.items():
        shutil.copy(root / original, root / copy)


def test_samples_know_their_file_and_their_copies(tmp_path):
    variants = ["x/a_png.rf.1.png", "y/a_png.rf.2.png", "a.png"]
    write_copies(tmp_path, [*variants, "b.png", "c.png"], {"d.png": variants[0], "e.png": "b.png"})
    groups = {}
    for sample in read_dataset("csv", tmp_path):
        groups.setdefault(sample.group, set()).add(sample.name)
    assert list(groups.values()) == [{*variants, "d.png"}, {"b.png", "e.png"}, {"c.png"}]


@pytest.mark.parametrize("named", [{}, {"train": "all"}, {"test": "holdout"}])
def test_identical_files_stay_together(tmp_path, named):
    write_copies(tmp_path, photos(20), {f"more/copy {name}": name for name in photos(20)})
    data = DetectionData("csv", tmp_path, **named)
    assert len(data.train_set) + len(data.test_set) == 40
    assert not {s.digest for s in data.train_set} & {s.digest for s in data.test_set}


def test_added_photos_and_copies_move_no_other(tmp_path):
    write_set(tmp_path, "csv", photos(30))
    before = names(DetectionData("csv", tmp_path).test_set)
    write_copies(tmp_path, photos(200), {f"!{name}": name for name in photos(30)})
    after = names(DetectionData("csv", tmp_path).test_set)
    assert after & set(photos(30)) == before
    assert 25 <= len(after & set(photos(200))) <= 55


@pytest.mark.parametrize("seed", range(5))
def test_both_sides_of_a_tiny_set_have_objects(tmp_path, seed):
    images = {name: ((100, 80), [("cat", BOX)] * (name < "2")) for name in photos(6)}
    for name in images:
        write_image(tmp_path / name)
    write_labels(tmp_path, "csv", images)
    data = DetectionData("csv", tmp_path, seed=seed)
    assert [sum(len(s.labels) for s in side) for side in (data.train_set, data.test_set)] == [1, 1]


def test_one_photo_cannot_be_split(tmp_path):
    write_set(tmp_path, "csv", ["a.rf.1.png", "a.rf.2.png"])
    with pytest.raises(InputError, match="all 2 images are copies of one photo"):
        DetectionData("csv", tmp_path).summary()


@pytest.mark.parametrize(
    ("folder", "named"), [("test", {}), ("x", {"test": "list.txt"}), ("x", {"train": "x"})]
)
def test_the_rest_has_no_copy_of_what_was_taken(tmp_path, folder, named):
    taken = [f"{folder}/a.png", f"{folder}/b.rf.1.png"]
    write_copies(tmp_path, [*taken, "b.rf.2.png", "c.png"], {"d.png": taken[0]})
    write(tmp_path / "list.txt", "\n".join(taken))
    data = DetectionData("csv", tmp_path, **named)
    assert sorted([names(data.train_set), names(data.test_set)], key=len) == [{"c.png"}, set(taken)]
    assert "(2): b.rf.2.png, d.png" in printed(data)


def test_a_datasets_own_splits_are_kept_with_a_warning(tmp_path):
    files = ["train/a.rf.1.png", "train/b.png", "test/a.rf.2.png", "test/c.png"]
    write_copies(tmp_path, files, {"test/d.png": "train/b.png"})
    data = DetectionData("csv", tmp_path)
    assert (len(data.train_set), len(data.test_set)) == (2, 3)
    assert "too high (2): test/a.rf.2.png, test/d.png" in printed(data)


def images_of(labels, copies=1):
    """Stand-ins for samples, from each photo's labels."""
    return [
        SimpleNamespace(
            group=str(photo),
            labels=torch.tensor(row, dtype=torch.int64),
            difficult=torch.zeros(len(row), dtype=torch.bool),
        )
        for photo, row in enumerate(labels)
        for _ in range(copies)
    ]


@pytest.mark.parametrize("seed", range(30))
def test_threshold_images_keep_copies_together_and_leave_enough(seed):
    rng = random.Random(seed)
    rows = [rng.choices(range(4), (30, 9, 3, 1), k=rng.randrange(4)) for _ in range(10 + 3 * seed)]
    images = images_of(rows, copies := 1 + seed % 3)
    chosen = threshold_images(images, seed)
    assert set(Counter(images[index].group for index in chosen).values()) == {copies}
    assert 0.08 * len(images) <= len(chosen) <= 0.2 * len(images) + 2
    totals = Counter(label for image in images for label in image.labels.tolist())
    held = Counter(label for index in chosen for label in images[index].labels.tolist())
    assert all(totals[label] - count >= max(3, count + 1) for label, count in held.items())


@pytest.mark.parametrize(
    ("rows", "copies", "count"),
    [
        ([[0]] * 3, 1, 0),
        ([[0]] * 4, 1, 1),
        ([[0]] * 3, 3, 3),
        ([[0] * 4, [0] * 6], 1, 1),
        ([[0]] * 4 + [[1]], 1, 1),
        ([[0]] * 2000, 1, 200),
    ],
    ids=["fewest", "one-spare", "large-groups", "two-photos", "rare-class", "many"],
)
def test_how_many_threshold_images(rows, copies, count):
    assert len(threshold_images(images_of(rows, copies), 0)) == count


def test_threshold_images_outlast_added_photos():
    before, after = (set(threshold_images(images_of([[0]] * n), 0)) for n in (300, 600))
    assert len(before ^ (after & set(range(300)))) <= 3
    assert before != set(threshold_images(images_of([[0]] * 300), 1))
