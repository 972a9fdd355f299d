import pytest
from label_files import BOX, objects_of, read_one, voc_xml, write, write_image
from pycocotools import mask as coco_mask

from detect.data import read_dataset
from detect.data.module import DetectionData
from detect.errors import InputError

ROW = "0 0.3 0.5 0.4 0.5"
POLYGON = "0 0.1 0.25 0.5 0.25 0.3 0.75"


@pytest.fixture
def root(tmp_path):
    write_image(tmp_path / "images/a.jpg")
    write(tmp_path / "labels/a.txt", ROW)
    write(tmp_path / "data.yaml", "names: [cat]")
    write(tmp_path / "README.txt", "1. Unpack")
    return tmp_path


@pytest.mark.parametrize(
    ("text", "box"),
    [
        (ROW, BOX),
        ("0 0.5 0.5 1.002 0.5", [0, 20, 100, 60]),
        (POLYGON, BOX),
        (ROW.replace(" ", ","), BOX),
        (ROW.replace(" ", ", "), BOX),
        (ROW.replace(" ", "\t"), BOX),
        (ROW.replace(".", ","), BOX),
        ("0.0 3e-1 .5 0.4 0.5  # a cat", BOX),
    ],
)
def test_rows(root, text, box):
    write(root / "labels/a.txt", text)
    read_one("yolo", root, box)


def test_boxes_and_polygons_mix(root):
    write(root / "labels/a.txt", f"{ROW}\n{POLYGON}")
    dataset = read_dataset("yolo", root)
    assert objects_of(dataset) == [("cat", BOX)] * 2
    assert dataset[0].masks[0] is None
    assert coco_mask.area(dataset[0].masks[1]) == pytest.approx(800, abs=40)


def test_keypoints(root):
    write(root / "data.yaml", "names: {0: cat}\nkpt_shape: [2, 2]")
    write(root / "labels/a.txt", f"{ROW} 0.25 0.5 0 0")
    assert read_one("yolo", root)[0].keypoints.tolist() == [[[25, 40, 2], [0, 0, 0]]]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("0 30 40 40 40", "not normalised"),
        ("0 0.5 0.5 1.2 0.5", "not normalised"),
        ("0 0.3 0.5 0.4", "got 3 values"),
        ("1 0.3 0.5 0.4 0.5", "unknown class index 1"),
        ("0 0.3 0.5 nan 0.5", "must be a number"),
    ],
)
def test_damaged(root, row, cause):
    write(root / "labels/a.txt", f"{ROW}\n{row}")
    with pytest.raises(InputError, match=f"a.txt: line 2: .*{cause}"):
        read_dataset("yolo", root)


@pytest.mark.parametrize("file", ["labels/classes.txt", "obj.names", "_darknet.labels"])
def test_class_lists(root, file):
    (root / "data.yaml").unlink()
    write(root / file, "cat\ntoy car\n")
    assert read_one("yolo", root).classes == ("cat", "toy car")


def test_names_stay_text(root):
    write(root / "data.yaml", "names: [cat, no, 010]")
    assert read_one("yolo", root).classes == ("cat", "no", "010")


def test_classes_without_names_keep_their_numbers(root):
    (root / "data.yaml").unlink()
    assert read_dataset("yolo", root).classes == ("0",)


def test_a_class_list_may_not_declare_two_cases(root):
    write(root / "data.yaml", "names: [cat, Cat]")
    with pytest.raises(InputError, match="data.yaml: .*both 'cat'.*'Cat'"):
        read_dataset("yolo", root)


def test_empty_and_absent_label_files_are_negatives(root):
    write_image(root / "images/b.jpg")
    write_image(root / "images/backgrounds/c.jpg")
    write(root / "labels/b.txt", "")
    dataset = read_dataset("yolo", root)
    assert [len(sample.boxes) for sample in dataset] == [1, 0, 0]
    assert dataset.warnings == (
        "Images with no label file count as negatives (1): images/backgrounds/c.jpg",
    )


def test_an_image_labelled_in_another_format_is_no_negative(root):
    write_image(root / "images/b.jpg")
    write(root / "labels/b.xml", voc_xml())
    read_one("yolo", root, warning=["no labels", "b.jpg"])


def test_no_label_file_at_all(root):
    (root / "labels/a.txt").unlink()
    with pytest.raises(InputError, match="no image in .* has YOLO labels"):
        read_dataset("yolo", root)


def test_a_label_file_without_its_image(root):
    write(root / "labels/b.txt", ROW)
    with pytest.raises(InputError, match="b.txt: the image b is missing"):
        read_dataset("yolo", root)


@pytest.mark.parametrize("layout", ["{kind}/{split}", "{split}/{kind}"])
def test_paths_of_another_computer_and_an_unlabelled_test_split(tmp_path, layout):
    images = {s: layout.format(kind="images", split=s) for s in ("monday", "friday", "test")}
    for split, folder in images.items():
        write_image(tmp_path / folder / "a.jpg")
        if split != "test":
            write(tmp_path / folder.replace("images", "labels") / "a.txt", ROW)
    settings = "path: /gone\ntrain: C:/sets/{monday}\nval: ../{friday}\ntest: {test}\nnames: [cat]"
    write(tmp_path / "data.yaml", settings.format(**images))
    data = DetectionData("yolo", tmp_path)
    assert [sample.source for sample in data.train_set] == [tmp_path / images["monday"] / "a.jpg"]
    assert [sample.source for sample in data.test_set] == [tmp_path / images["friday"] / "a.jpg"]


def test_cvat_export(tmp_path):
    write_image(tmp_path / "obj_train_data/a.jpg")
    write(tmp_path / "obj_train_data/a.txt", ROW)
    write(tmp_path / "obj.names", "cat")
    write(tmp_path / "train.txt", "data/obj_train_data/a.jpg")
    read_one("yolo", tmp_path, split="train")


@pytest.mark.parametrize("row", [f"{ROW} 7", f"{ROW} 0.93", f"{POLYGON} 0"])
def test_a_track_id_or_confidence_ends_a_row(root, row):
    write(root / "labels/a.txt", row)
    read_one("yolo", root, warning=["track id", "a.txt"])


@pytest.mark.parametrize(("points", "shape"), [("0.2 0.4 1", "1, 3"), ("0.2 0.4 2 0 0 0", "2, 3")])
def test_keypoints_are_not_taken_for_a_polygon(root, points, shape):
    write(root / "labels/a.txt", f"{ROW} {points}")
    with pytest.raises(InputError, match=rf"kpt_shape: \[{shape}\]"):
        read_dataset("yolo", root)
    write(root / "data.yaml", f"names: [cat]\nkpt_shape: [{shape}]")
    read_one("yolo", root)
    write(root / "data.yaml", "names: [cat]\nkpt_shape: [5, 3]")
    with pytest.raises(InputError, match="asks for 19 values"):
        read_dataset("yolo", root)


def test_a_small_oriented_box_is_not_taken_for_keypoints(root):
    write(root / "labels/a.txt", "0 0.5 0.4 0.6 0.5 0.5 0.6 0.4 0.5")
    read_one("yolo", root, [40, 32, 60, 48])


def test_an_image_whose_label_file_may_be_misnamed_is_no_negative(root):
    for number in range(10):
        write_image(root / f"images/{number}.jpg")
        write(root / f"labels/{number}.txt", ROW)
    (root / "images/a.jpg").rename(root / "images/├⌐.jpg")
    dataset = read_dataset("yolo", root)
    assert [len(sample.boxes) for sample in dataset] == [1] * 10 and len(dataset.skipped) == 1


def test_path_keeps_another_version_out(tmp_path):
    for folder in ("v1/{}/test", "v2/{}/train", "v2/{}/val"):
        write_image(tmp_path / "sets" / folder.format("images") / "a.jpg")
        write(tmp_path / "sets" / folder.format("labels") / "a.txt", ROW)
    settings = "path: /gone/sets/v2\ntrain: images/train\nval: images/val\nnames: [cat]"
    write(tmp_path / "data.yaml", settings)
    assert DetectionData("yolo", tmp_path).test_set[0].name == "sets/v2/images/val/a.jpg"


def test_settings_that_contradict_label_studios_notes(root):
    write(root / "data.yaml", "names: [cat, dog]")
    notes = '{"categories": [{"id": 1, "name": "cat"}, {"id": 0, "name": "dog"}]}'
    write(root / "notes.json", notes)
    with pytest.raises(InputError, match="notes.json: it numbers the classes unlike"):
        read_dataset("yolo", root)
