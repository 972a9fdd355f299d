"""Which files are data, and which names are splits."""

import pytest
from label_files import FORMATS, read_one, write, write_image, write_set

from detect.data import find_images, read_dataset
from detect.data.formats import read_catalog
from detect.errors import InputError


def write_run(folder):
    write(folder / "config.yaml", "seed: 0\nrun_id: 'abc'\n")
    write(folder / "metrics.csv", "step,mAP\n0,1\n")
    write(folder / "detections.json", "[{")
    write_image(folder / "pictures/a.jpg")
    write_set(folder / "labels/voc", "voc", objects=[("dog", [1, 1, 30, 30])])


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("run", ["runs/test", ".", "day1"])
def test_results_are_not_data(tmp_path, format, run):
    write_set(tmp_path, format, ["day1/a.jpg"])
    write_run(tmp_path / run)
    assert read_one(format, tmp_path)[0].source == tmp_path / "day1/a.jpg"


def test_results_are_not_predicted_on_unless_named(tmp_path):
    photo = write_image(tmp_path / "day1/a.jpg")
    write(tmp_path / "day1/config.yaml", "my_run_id: 1\n")
    write_run(tmp_path / "out")
    for source in (tmp_path, tmp_path / "**/*.jpg", tmp_path / "*"):
        assert find_images(source) == [photo]
    for source in ("out/pictures", "out/pictures/*.jpg"):
        assert find_images(tmp_path / source) == [tmp_path / "out/pictures/a.jpg"]
    assert read_dataset("voc", tmp_path / "out/labels/voc").classes == ("dog",)


@pytest.mark.parametrize(
    ("folders", "splits"),
    [
        ("street test_track", {}),
        ("train_station test_track crashTest valid_tickets", {}),
        ("train test test_track", {"train": "train", "test": "test"}),
        ("train/test_track val", {"train": "train/test_track", "val": "val"}),
        ("street test_images", {"test": "test_images"}),
        ("obj_train_data val2017", {"train": "obj_train_data", "val": "val2017"}),
        ("cats_train cats_test", {"train": "cats_train", "test": "cats_test"}),
        ("train test_final", {"train": "train", "test": "test_final"}),
    ],
)
def test_folders_that_name_splits(tmp_path, folders, splits):
    write_set(tmp_path, "voc", [f"{folder}/a.jpg" for folder in folders.split()])
    catalog = read_catalog("voc", str(tmp_path), [None, None])
    found = {s: [catalog.name(e.image.parent) for e in own] for s, own in catalog.splits.items()}
    assert found == {split: [folder] for split, folder in splits.items()}


def test_a_label_file_that_only_holds_the_word(tmp_path):
    write_set(tmp_path, "coco")[0].rename(tmp_path / "instances_test_track.json")
    catalog = read_catalog("coco", str(tmp_path), [None, None])
    assert "test" not in catalog.splits
    assert "data.test=instances_test_track.json" in catalog.warnings[0]


KITTI = "Car 0.00 0 -1.58 10.0 20.0 50.0 60.0 1.65 1.67 3.64 -0.65 1.71 46.70 -1.59\n"


@pytest.mark.parametrize("format", ["coco", "yolo", "csv", "labelme"])
@pytest.mark.parametrize(
    ("file", "text", "advice"),
    [
        ("label_2/a.txt", KITTI, "KITTI, which is not read: convert"),
        ("via.json", '{"a.jpg1": {"regions": [{"shape_attributes": {}}]}}', "from VIA as COCO"),
        ("via.csv", "filename,region_shape_attributes\na.jpg,{}", "from VIA as COCO"),
        ("a.txt", "gsd:0.1\n1 1 9 1 9 9 1 9 plane 0", "DOTA"),
        ("annotations.xml", "<annotations></annotations>", "data=cvat"),
        ("p.json", '[{"annotations": [{"result": [{"from_name": "l"}]}]}]', "data=labelstudio"),
    ],
)
def test_other_formats_are_named(tmp_path, format, file, text, advice):
    write_image(tmp_path / "a.jpg")
    write(tmp_path / file, text)
    with pytest.raises(InputError, match=f"{file} looks like.*{advice}"):
        read_dataset(format, tmp_path)
