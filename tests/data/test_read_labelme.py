import base64
import io
import json

import numpy as np
import pytest
from label_files import BOX, mask_of, objects_of, read_one, write, write_image
from PIL import Image

from detect.data import read_dataset
from detect.errors import InputError


def shape(kind="rectangle", points=((10, 20), (50, 60)), **fields):
    return {"label": "cat", "shape_type": kind, "points": points, "group_id": None, **fields}


def save(root, *shapes, name="a.json", image="a.jpg"):
    write_image(root / "a.jpg")
    write(root / "settings.json", "{}")
    document = {"shapes": shapes, "imagePath": image, "imageHeight": 80, "imageWidth": 100}
    write(root / name, json.dumps(document))
    return root


@pytest.mark.parametrize(
    "shapes",
    [
        [shape(points=[(50, 20), (10, 60)])],
        [shape(points=[(10, 20), (50, 20), (50, 60), (10, 60)])],
        [shape("oriented_rectangle", [(30, 20), (50, 40), (30, 60), (10, 40)])],
        [shape(None, [(10, 20), (50, 20), (30, 60)])],
        [shape("circle", [(30, 40), (42, 56)])],
        [shape("polygon", [(x, 20), (x + 9, 20), (x, 60)], group_id=0) for x in (10, 41)],
        [shape(), shape(label="_background_")],
    ],
)
def test_shapes(tmp_path, shapes):
    read_one("labelme", save(tmp_path, *shapes))


def test_a_mask_is_a_png_of_its_box(tmp_path):
    patch, png = np.tri(40, dtype=np.uint8), io.BytesIO()
    Image.fromarray(patch).save(png, "PNG")
    mask = shape("mask", [(10, 20), (49, 59)], mask=base64.b64encode(png.getvalue()).decode())
    found = mask_of(read_one("labelme", save(tmp_path, mask)))
    assert (found[20:60, 10:50] == patch).all() and found.sum() == patch.sum()


def test_labels_in_another_folder_under_another_name(tmp_path):
    read_one("labelme", save(tmp_path, shape(), name="labels/first.json", image="..\\a.jpg"))


def test_no_shapes_is_a_negative_and_no_file_is_not(tmp_path):
    write_image(tmp_path / "b.jpg")
    dataset = read_dataset("labelme", save(tmp_path))
    assert len(dataset) == 1 and objects_of(dataset) == [] and "b.jpg" in dataset.warnings[0]


def test_an_ignored_region_is_no_class(tmp_path):
    dataset = read_dataset("labelme", save(tmp_path, shape(label="__ignore__"), shape()))
    assert (dataset.classes, objects_of(dataset)) == (("cat",), [("cat", BOX)] * 2)
    assert dataset[0].difficult.tolist() == [False, True]


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (shape(points=[(10, 20)]), "'rectangle' with 1 points"),
        (shape("polygon"), "3 or more points"),
        (shape(points=[10, 20, 50, 60]), "pairs"),
        (shape("mask", mask="AAAA"), "not a PNG"),
        (shape(label=" "), "class name is missing"),
    ],
)
def test_damaged(tmp_path, record, cause):
    with pytest.raises(InputError, match=f"a.json: shape 1: .*{cause}"):
        read_dataset("labelme", save(tmp_path, record))
