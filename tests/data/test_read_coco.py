import numpy as np
import pytest
from label_files import BOX, coco_json, read_one, write, write_image
from pycocotools import mask as coco_mask

from detect.data import read_dataset
from detect.data.module import DetectionData
from detect.errors import InputError

POLYGON = [10, 20, 50, 20, 50, 60, 10, 60]


@pytest.fixture
def labels(tmp_path):
    write_image(tmp_path / "images/a.jpg")
    return tmp_path / "result.json"


@pytest.mark.parametrize(("own", "used"), [(7, 7), ("img7", "img7"), ("7", 7), (7, "7"), (0, 0)])
def test_images_keep_their_own_id(labels, own, used):
    write(labels, coco_json({"id": own}, {"image_id": used, "id": 0}))
    assert read_one("coco", labels.parent)[0].id == own


@pytest.mark.parametrize("name", ["a.jpg", r"images\a.jpg", r"C:\Users\me\A.JPG", "../up/3/a.jpg"])
def test_images_are_found(labels, name):
    write(labels, coco_json({"file_name": name}))
    write(labels.with_name("detections.json"), "[]")
    read_one("coco", labels.parent)


def test_categories_keep_their_ids_even_without_objects(labels):
    project = {"id": 0, "name": "Cat", "supercategory": "none"}
    categories = [{"id": 900, "name": "dog"}, {"id": 3, "name": "cat", "supercategory": "Cat"}]
    write(labels, coco_json(categories=[project, *categories]))
    dataset = read_one("coco", labels.parent)
    assert (dataset.classes, dataset.category_ids) == (("cat", "dog"), (3, 900))


def test_files_that_number_classes_differently_are_matched_by_name(tmp_path):
    for split, names in {"train": ("cat", "dog"), "test": ("dog", "cat")}.items():
        write_image(tmp_path / split / "a.jpg")
        categories = [{"id": number, "name": name} for number, name in enumerate(names, 3)]
        write(tmp_path / split / "_annotations.coco.json", coco_json(categories=categories))
    data = DetectionData("coco", tmp_path)
    assert data.train_set.classes == data.test_set.classes == ("dog", "cat")
    assert (data.train_set[0].labels.item(), data.test_set[0].labels.item()) == (1, 0)
    assert data.test_set[0].id == 7
    assert {s.id for s in read_dataset("coco", tmp_path)} == {"train/a.jpg", "test/a.jpg"}


def test_a_crowd_is_difficult(labels):
    write(labels, coco_json(annotation={"iscrowd": 1}))
    sample = read_one("coco", labels.parent)[0]
    assert sample.crowd.tolist() == sample.difficult.tolist() == [True]


@pytest.mark.parametrize("form", ["polygons", "flat polygon", "runs", "compressed"])
def test_masks(labels, form):
    expected = np.zeros((80, 100), np.uint8, order="F")
    expected[20:60, 10:50] = 1
    compressed = coco_mask.encode(expected)
    segmentation = {
        "polygons": [POLYGON, [1, 1, 2, 2]],
        "flat polygon": POLYGON,
        "runs": {"size": [80, 100], "counts": [820, *[40] * 79, 4020]},
        "compressed": {"size": [80, 100], "counts": compressed["counts"].decode()},
    }[form]
    write(labels, coco_json(annotation={"segmentation": segmentation}))
    assert read_one("coco", labels.parent)[0].masks == (compressed,)


def test_a_polygon_stands_in_for_a_missing_box(labels):
    write(labels, coco_json(annotation={"segmentation": [POLYGON], "bbox": []}))
    read_one("coco", labels.parent, BOX)


def test_keypoints_come_from_the_file_beside_the_instances(labels):
    write(labels.with_name("instances_val.json"), coco_json())
    category = {"id": 3, "name": "cat", "keypoints": ["nose", "tail"]}
    poses = coco_json(annotation={"keypoints": [12, 22, 2, 0, 0, 0]}, categories=[category])
    write(labels.with_name("person_keypoints_val.json"), poses)
    dataset = read_one("coco", labels.parent)
    assert dataset.keypoint_names == {"cat": ("nose", "tail")}
    assert dataset[0].keypoints.tolist() == [[[12, 22, 2], [0, 0, 0]]]


def test_a_named_file_is_read_alone(labels):
    write(labels, coco_json())
    write(labels.with_name("broken.json"), "{")
    read_one("coco", labels.parent, split="result.json")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (coco_json(annotation={"image_id": 8}), "annotation 1: unknown image id 8"),
        (coco_json(annotation={"category_id": 4}), "annotation 1: unknown category id 4"),
        (coco_json(annotation={"bbox": [1, 2, 3]}), "annotation 1: bbox"),
        (coco_json(annotation={"segmentation": {"size": [80, 100], "counts": "99"}}), "add up"),
        (coco_json(categories=[{"id": 3, "name": "cat"}, {"id": 4, "name": "Cat"}]), "both"),
        (coco_json(images=[{"id": 7, "file_name": name} for name in "ab"]), "same id"),
        (coco_json(categories=None), "categories"),
        (coco_json()[:-9], "cut off.*line"),
    ],
)
def test_damaged(labels, text, cause):
    write(labels, text)
    with pytest.raises(InputError, match=f"result.json: .*{cause}"):
        read_dataset("coco", labels.parent)


RUNS = {"size": [80, 100], "counts": [820, *[40] * 79, 4020]}


@pytest.mark.parametrize(
    ("attributes", "crowd"),
    [(None, True), ({"occluded": False}, False), ({"occluded": False, "is_crowd": True}, True)],
)
def test_a_brush_mask_is_no_crowd(labels, attributes, crowd):
    mask = {"segmentation": RUNS, "bbox": None, "iscrowd": 1, "attributes": attributes}
    write(labels, coco_json(annotation=mask))
    assert read_one("coco", labels.parent)[0].crowd.item() == crowd


def test_the_box_of_an_outline_is_not_rotated_again(labels):
    ellipse = {"segmentation": RUNS, "attributes": {"rotation": 45}}
    write(labels, coco_json(annotation=ellipse))
    read_one("coco", labels.parent)


def test_tags_beside_the_boxes_are_passed_over(labels):
    write(labels, coco_json())
    tags = coco_json(annotations=[{"id": 1, "image_id": 7, "category_id": 3}])
    write(labels.with_name("labels_default.json"), tags)
    read_one("coco", labels.parent, warning=["labels_default.json", "no boxes"])
