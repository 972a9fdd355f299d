import numpy as np
import pytest
from label_files import BOX, mask_of, objects_of, read_one, write, write_image

from detect.data import read_dataset
from detect.errors import InputError

CAT = '<box label="cat" xtl="10.00" ytl="20.00" xbr="50.00" ybr="60.00"/>'
LEFT = '<polygon label="cat" points="10,20;20,20;20,60;10,60" group_id="4"/>'


def image(shapes=CAT, name="a.jpg", extra=""):
    return f'<image id="0" name="{name}" width="100" height="80" {extra}>{shapes}</image>'


def export(root, body, meta=""):
    write_image(root / "images/a.jpg")
    write(root / "annotations.xml", f"<annotations><meta>{meta}</meta>{body}</annotations>")
    return root


@pytest.mark.parametrize(
    ("shapes", "box"),
    [
        (CAT + '<tag label="night"/>', BOX),
        ('<box label="cat" xtl="10" ytl="30" xbr="50" ybr="50" rotation="270"/>', [20, 20, 40, 60]),
        ('<polygon label="cat" points="10.00,20.00;50.00,20.00;30.00,60.00"/>', BOX),
        ('<ellipse label="cat" cx="30" cy="40" rx="20" ry="10" rotation="90"/>', [20, 20, 40, 60]),
        (LEFT + '<polygon label="cat" points="40,20;50,20;50,60" group_id="4"/>', BOX),
        (LEFT + CAT.replace("/>", ' group_id="4"/>'), BOX),
    ],
)
def test_shapes(tmp_path, shapes, box):
    read_one("cvat", export(tmp_path, image(shapes)), box)


def test_a_mask_runs_along_rows_and_joins_its_group(tmp_path):
    mask = '<mask label="cat" rle="0,15,5" left="40" top="20" width="10" height="2" group_id="4"/>'
    expected = np.zeros((80, 100), bool)
    expected[20:60, 10:20] = expected[20, 40:50] = expected[21, 40:45] = True
    assert (mask_of(read_one("cvat", export(tmp_path, image(mask + LEFT)))) == expected).all()


def test_grouped_boxes_stay_apart_and_keep_their_flags(tmp_path):
    hard = CAT.replace("/>", ' group_id="1"><attribute name="difficult">true</attribute></box>')
    dataset = read_dataset("cvat", export(tmp_path, image(hard + CAT[:-2] + ' group_id="1"/>')))
    assert dataset[0].difficult.tolist() == [True, False]


def test_an_image_with_only_points_is_no_negative(tmp_path):
    write_image(tmp_path / "images/b.jpg")
    points = '<points label="cat" points="5,5"/>'
    dataset = read_dataset("cvat", export(tmp_path, image(CAT + points) + image(points, "b.jpg")))
    assert len(dataset) == 1 and "b.jpg" in dataset.warnings[0] and "points" in dataset.warnings[1]


def test_a_project_has_subsets_and_a_class_list(tmp_path):
    for subset in ("Train", "Validation"):
        write_image(tmp_path / "images" / subset / "a.jpg")
    kinds = {"dog": "any", "cat": "rectangle", "night": "tag"}
    labels = "".join(f"<label><name>{n}</name><type>{t}</type></label>" for n, t in kinds.items())
    body = image("", extra='subset="Train"') + image(extra='subset="Validation"')
    export(tmp_path, body, f"<project><labels>{labels}</labels></project>")
    train, val = (read_dataset("cvat", tmp_path, split) for split in ("train", "val"))
    assert (train.classes, objects_of(train), objects_of(val)) == (
        ("dog", "cat"),
        [],
        [("cat", BOX)],
    )
    assert val[0].source == tmp_path / "images/Validation/a.jpg"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('<track id="0" label="cat"/>', 'export as "CVAT for images"'),
        (image(CAT.replace('xtl="10.00"', "")), "a.jpg: <box>: xtl is missing"),
        (image('<mask label="c" rle="1,2" left="0" top="0" width="9" height="9"/>'), "add up"),
        (image('<blob label="cat"/>'), "unknown"),
        (image()[:-3], "damaged"),
    ],
)
def test_damaged(tmp_path, body, cause):
    with pytest.raises(InputError, match=f"annotations.xml: .*{cause}"):
        read_dataset("cvat", export(tmp_path, body))
