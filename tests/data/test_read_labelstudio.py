import json
from itertools import groupby

import numpy as np
import pytest
from label_files import BOX, mask_of, objects_of, read_one, write, write_image

from detect.data import read_dataset
from detect.errors import InputError

RECTANGLE = {"x": 10, "y": 25, "width": 40, "height": 50}
SIZE = {"original_width": 100, "original_height": 80}


def result(shape=RECTANGLE, key="rectanglelabels", names=("cat",), **fields):
    return {"value": {**shape, **({key: names} if key else {})}, **SIZE, **fields}


def task(*results, image="/data/upload/1/a.jpg", **fields):
    return {"id": 1, "data": {"photo": image}, "annotations": [{"result": results}], **fields}


def export(root, *tasks, image="a.jpg"):
    write_image(root / image)
    write(root / "project-1.json", json.dumps(tasks))
    return root


@pytest.mark.parametrize(
    ("results", "box"),
    [
        ([result(), {"value": {"choices": ["night"]}}, {"type": "relation"}], BOX),
        ([result(original_width=1, original_height=1)], BOX),
        ([result(RECTANGLE | {"x": 50, "width": 30, "rotation": 90})], [10, 20, 50, 50]),
        ([result(key=None, id="r"), result(key="labels", id="r")], BOX),
        ([result({"points": [(10, 25), (50, 25), (30, 75)]}, "polygonlabels")], BOX),
        ([result({"x": 30, "y": 50, "radiusX": 20, "radiusY": 25}, "ellipselabels")], BOX),
    ],
)
def test_shapes(tmp_path, results, box):
    read_one("labelstudio", export(tmp_path, task(*results)), box)


def test_a_brush_mask(tmp_path):
    expected = np.zeros((80, 100), bool)
    expected[20:60, 10:50] = np.tri(40)
    bits = f"{4 * expected.size:032b}{7:05b}" + "1111" * 4
    for value, run in groupby(expected.repeat(4) * 255):
        length = len(list(run))
        is_short = length == 4
        bits += f"{not is_short:b}00{length - 1:016b}" + f"{value:08b}" * (4 if is_short else 1)
    rle = [int(bits[start : start + 8].ljust(8, "0"), 2) for start in range(0, len(bits), 8)]
    export(tmp_path, task(result({"format": "rle", "rle": rle}, "brushlabels")))
    assert (mask_of(read_one("labelstudio", tmp_path)) == expected).all()


@pytest.mark.parametrize(
    "address",
    [
        "/data/upload/3/0a1b2c3d-my_café_1.jpg",
        "/data/local-files/?d=pets/my%20caf%C3%A9%20%281%29.jpg",
        "s3://pets/my%20caf%C3%A9%20(1).jpg?signature=a/b.c",
    ],
)
def test_addresses(tmp_path, address):
    read_one(
        "labelstudio", export(tmp_path, task(result(), image=address), image="my café (1).jpg")
    )


def test_json_min(tmp_path):
    label = [RECTANGLE | SIZE | {"rectanglelabels": [name]} for name in ("cat", "dog")]
    export(tmp_path, {"image": "a.jpg", "label": label, "annotation_id": 1})
    assert objects_of(read_dataset("labelstudio", tmp_path)) == [("cat", BOX), ("dog", BOX)]


def test_only_a_submitted_task_is_a_negative(tmp_path):
    tasks = [
        task(image="b.jpg", annotations=[], predictions=[{"result": [result()]}]),
        task(image="c.jpg", annotations=[{"result": [], "was_cancelled": True}]),
    ]
    for name in "bc":
        write_image(tmp_path / f"{name}.jpg")
    dataset = read_dataset("labelstudio", export(tmp_path, task(), *tasks))
    assert len(dataset) == 1 and objects_of(dataset) == []
    assert "b.jpg, c.jpg" in dataset.warnings[0]


def test_predictions_stand_in_only_where_nothing_is_annotated(tmp_path):
    export(tmp_path, task(annotations=[], predictions=[{"result": [result()]}]))
    read_one("labelstudio", tmp_path, warning=["predictions"])


@pytest.mark.parametrize("mark", [{"ground_truth": True}, {"updated_at": "2025-02-01"}])
def test_one_of_several_annotations_is_used(tmp_path, mark):
    annotations = [{"result": [result()], **mark}, {"result": [], "updated_at": "2025-01-01"}]
    read_one("labelstudio", export(tmp_path, task(annotations=annotations)), warning=["several"])


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (task(result(names=["cat", "dog"])), "one label; got cat, dog"),
        (task(result(key=None, type="rectanglelabels")), "one label; got none"),
        (task(result({"y": 25, "width": 40, "height": 50})), "x is missing"),
        (task(result(names=[])), "one label; got none"),
        (task(result(RECTANGLE | {"y": None})), "y is missing"),
        (task(result({"rle": [0, 1]}, "brushlabels")), "brush mask is damaged"),
        (task(result(), image="a.wav"), "one image"),
    ],
)
def test_damaged(tmp_path, record, cause):
    with pytest.raises(InputError, match=f"project-1.json: task 1: .*{cause}"):
        read_dataset("labelstudio", export(tmp_path, record))
