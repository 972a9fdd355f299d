import numpy as np
import pytest
from label_files import BOX, read_one, voc_object, voc_xml, write, write_image, write_set
from PIL import Image
from pycocotools import mask as coco_mask

from detect.data import read_dataset
from detect.errors import InputError

PART = voc_object("head", (12, 22, 20, 30)).replace("object>", "part>")
REORDERED = (
    "<object><bndbox><ymax>60</ymax><xmax>50</xmax><ymin>21</ymin><xmin>11</xmin></bndbox>"
    "<name>cat</name></object>"
)
SAME = {
    "clean": voc_xml(voc_object(extra="<pose>Left</pose><difficult>0</difficult>")),
    "no difficult or pose": voc_xml(),
    "size 0": voc_xml(size=(0, 0)),
    "empty size": voc_xml(size=("", "")),
    "no size": voc_xml(size=None),
    "names a missing image": voc_xml(filename="old.jpg"),
    "part": voc_xml(voc_object(extra=PART)),
    "other order": voc_xml(REORDERED),
    "namespace": voc_xml().replace("<annotation>", '<annotation xmlns="urn:voc">'),
}


@pytest.fixture
def root(tmp_path):
    write_image(tmp_path / "a.jpg")
    return tmp_path


@pytest.mark.parametrize("name", SAME)
def test_same_as_clean(root, name):
    write(root / "a.xml", SAME[name])
    sample = read_one("voc", root)[0]
    assert (sample.id, sample.size, sample.difficult.tolist()) == ("a", (80, 100), [False])


@pytest.mark.parametrize(
    ("corners", "box", "warning"),
    [
        ((11.5, 21, 50, 60), [10.5, 20, 50, 60], None),
        (("11,5", 21, 50, 60), [10.5, 20, 50, 60], None),
        ((0, 0, 50, 60), [0, 0, 50, 60], None),
        ((50, 21, 11, 60), BOX, ["swapped", "a.xml"]),
    ],
)
def test_corners(root, corners, box, warning):
    write(root / "a.xml", voc_xml(voc_object(corners=corners)))
    read_one("voc", root, box, warning)


def test_a_zero_based_box_does_not_shift_others(root):
    write(root / "a.xml", voc_xml(voc_object(corners=(0, 0, 50, 60)) + voc_object()))
    assert read_dataset("voc", root)[0].boxes[1].tolist() == BOX


def test_own_name_wins_over_filename(root):
    write_image(root / "b.jpg")
    write(root / "a.xml", voc_xml(filename="b.jpg"))
    dataset = read_dataset("voc", root)
    assert [sample.id for sample in dataset] == ["a"]
    assert any("a.xml names b.jpg, not a.jpg" in warning for warning in dataset.warnings)


def test_filename_is_followed_if_no_image_has_the_own_name(root):
    write(root / "0001.xml", voc_xml())
    read_one("voc", root)


@pytest.mark.parametrize(
    ("image", "xml"),
    [("0AF.jpg", "0af.xml"), ("pics/a.jpg", "any name/a.xml"), ("a.jpg", "a.jpg.XML")],
)
def test_layouts(tmp_path, image, xml):
    write_image(tmp_path / image)
    write(tmp_path / xml, voc_xml(filename=image))
    write(tmp_path / "._a.xml", b"\0\5")
    write(tmp_path / "project.xml", "<project/>")
    read_one("voc", tmp_path)


def test_no_object_is_a_negative(root):
    write(root / "a.xml", voc_xml(""))
    assert read_dataset("voc", root)[0].boxes.shape == (0, 4)


def test_an_image_without_xml_is_not_part_of_the_set(root):
    write(root / "a.xml", voc_xml())
    write_image(root / "b.jpg")
    read_one("voc", root, warning=["no labels", "(1)", "b.jpg"])


@pytest.mark.parametrize(
    ("xml", "cause"),
    [
        ("", "empty"),
        (voc_xml()[:-30], "damaged.*line 4"),
        (voc_xml(voc_object(corners=(11, "NaN", 50, 60))), "object 1: <ymin> must be a number"),
        (voc_xml(voc_object(name="")), "class name is missing"),
        (voc_xml("<object><name>cat</name></object>"), "<bndbox>"),
        (voc_xml(voc_object(corners=(0.1, 0.25, 0.5, 0.75))), "fractions"),
    ],
)
def test_damaged(root, xml, cause):
    write(root / "a.xml", xml)
    with pytest.raises(InputError, match=f"a.xml: .*{cause}"):
        read_dataset("voc", root)


def test_a_namesake_in_another_split_does_not_stand_in(tmp_path):
    write_set(tmp_path, "voc", ["train/a.jpg", "train/b.jpg", "test/a.jpg"])
    (tmp_path / "train/a.jpg").unlink()
    with pytest.raises(InputError, match="train/a.xml: the image a.jpg is missing"):
        read_dataset("voc", tmp_path, "train")


def test_masks_follow_their_objects_when_classes_are_dropped(tmp_path):
    write_image(tmp_path / "JPEGImages/a.jpg")
    objects = voc_object("dog") + voc_object(extra="<difficult>1</difficult>")
    write(tmp_path / "Annotations/a.xml", voc_xml(objects))
    instances = np.zeros((80, 100), np.uint8)
    instances[:5], instances[20:60, 10:50], instances[70:] = 1, 2, 255
    Image.fromarray(instances).save(write(tmp_path / "SegmentationObject/a.png", ""))
    sample = read_one("voc", tmp_path, classes="cat")[0]
    assert sample.difficult.tolist() == [True]
    assert coco_mask.toBbox(sample.masks[0]).tolist() == [10, 20, 40, 40]


def test_a_box_that_cvat_rotated(tmp_path):
    write_image(tmp_path / "a.jpg")
    angle = (
        "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
    )
    write(tmp_path / "a.xml", voc_xml(voc_object(corners=(11, 31, 50, 50), extra=angle)))
    read_one("voc", tmp_path, [20, 20, 40, 60])
