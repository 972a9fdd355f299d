import os
import random

import pytest
import torch
from label_files import (
    BOX,
    FORMATS,
    objects_of,
    orientation,
    read_one,
    write_image,
    write_labels,
    write_set,
)

from detect.data import read_dataset
from detect.data.text import MAX_LABEL_BYTES
from detect.errors import InputError

every_format = pytest.mark.parametrize("format", FORMATS)
formats_with_sizes = pytest.mark.parametrize("format", ["voc", "coco"])


@every_format
@pytest.mark.parametrize("seed", range(4))
def test_write_and_read_back(tmp_path, format, seed):
    draw = random.Random(seed)
    images = {}
    for number in range(8):
        file = draw.choice(["", "x/", "x/y z/"]) + draw.choice(["é ", "v1.", ""]) + f"{number}.png"
        size = draw.randint(20, 200), draw.randint(20, 200)
        objects = []
        for _ in range(draw.randint(0, 4)):
            (x1, x2), (y1, y2) = (sorted(draw.sample(range(0, 8 * s + 1, 9), 2)) for s in size)
            name = draw.choice(["cat", "toy car", "łódź", "7"])
            objects.append((name, [x1 / 8, y1 / 8, x2 / 8, y2 / 8]))
        images[file] = size, objects
        write_image(tmp_path / file, size)
    write_labels(tmp_path, format, images)
    dataset = read_dataset(format, tmp_path)
    found = {
        sample.source.relative_to(tmp_path).as_posix(): (sample.size[::-1], objects_of(dataset, i))
        for i, sample in enumerate(dataset)
    }
    assert found == images


@every_format
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_as_windows_saves_them(tmp_path, format, encoding):
    for file in write_set(tmp_path, format):
        file.write_bytes(("\n" + file.read_text()).replace("\n", "\r\n\r\n").encode(encoding))
    read_one(format, tmp_path)


@every_format
def test_outer_spaces_are_dropped(tmp_path, format):
    write_set(tmp_path, format, objects=[(" cat ", BOX), (" toy car", BOX)])
    assert read_dataset(format, tmp_path).classes == ("cat", "toy car")


def test_characters_that_nobody_sees_make_no_new_class(tmp_path):
    write_set(tmp_path, "csv", objects=[(name, BOX) for name in ("cat", "cat\0", "\u200bcat")])
    assert read_dataset("csv", tmp_path).classes == ("cat",)


@pytest.mark.parametrize("format", ["voc", "csv"])
def test_letter_case_is_merged(tmp_path, format):
    write_set(tmp_path, format, objects=[("Cat", BOX), ("cat", BOX)])
    dataset = read_dataset(format, tmp_path)
    assert objects_of(dataset) == [("cat", BOX)] * 2
    assert "'Cat'" in dataset.warnings[0]


@every_format
@pytest.mark.parametrize("name", ["a.JPG", "a.v2.jpg"])
def test_a_png_under_any_name(tmp_path, format, name):
    write_set(tmp_path, format, [name])
    write_image(tmp_path / name, format="PNG")
    read_one(format, tmp_path)


@every_format
def test_a_tiny_box_is_kept(tmp_path, format):
    write_set(tmp_path, format, objects=[("cat", [10, 20, 12, 22])])
    read_one(format, tmp_path, [10, 20, 12, 22], ["too small", "a.jpg"])


@every_format
def test_a_box_with_no_area_is_dropped(tmp_path, format):
    write_set(tmp_path, format, objects=[("cat", [101, 20, 105, 60]), ("cat", BOX)])
    read_one(format, tmp_path, warning=["no area", "a.jpg"])


@pytest.mark.parametrize("side", [1, 8])
def test_a_tiny_image_is_kept(tmp_path, side):
    write_set(tmp_path, "voc", objects=[("cat", [0, 0, side, side])], size=(side, side))
    assert "too small to learn from" in read_dataset("voc", tmp_path).warnings[-1]


@pytest.mark.parametrize("size", [(8000, 200), (4000, 3000)])
def test_large_images_keep_their_pixels(tmp_path, size):
    write_set(tmp_path, "yolo", size=size)
    assert read_one("yolo", tmp_path)[0].size == size[::-1]


@formats_with_sizes
def test_a_wrong_size(tmp_path, format):
    write_set(tmp_path, format, size=(200, 160))
    write_image(tmp_path / "a.jpg")
    with pytest.raises(InputError, match="200x160, but a.jpg is 100x80"):
        read_dataset(format, tmp_path)


@every_format
def test_labels_mean_the_shown_frame(tmp_path, format):
    write_set(tmp_path, format)
    write_image(tmp_path / "a.jpg", (80, 100), exif=orientation(6))
    assert read_one(format, tmp_path)[0].size == (80, 100)


@formats_with_sizes
def test_labels_that_ignore_exif(tmp_path, format):
    write_set(tmp_path, format, size=(80, 100))
    write_image(tmp_path / "a.jpg", (80, 100), exif=orientation(6))
    with pytest.raises(InputError, match="may ignore its EXIF.*data.exif=false"):
        read_dataset(format, tmp_path)
    assert not read_one(format, tmp_path, exif=False)[0].exif


@every_format
def test_up_to_a_tenth_of_the_images_are_left_out(tmp_path, format):
    write_set(tmp_path, format, [f"{number}.jpg" for number in range(30)])
    os.truncate(tmp_path / "0.jpg", (tmp_path / "0.jpg").stat().st_size - 20)
    os.truncate(tmp_path / "1.jpg", 0)
    (tmp_path / "2.jpg").unlink()
    dataset = read_dataset(format, tmp_path)
    assert len(dataset) == 27
    causes = [cause for _, cause in sorted(dataset.skipped.items())]
    assert all(word in cause for word, cause in zip(["truncated", "empty", "missing"], causes))
    assert len(causes) == 3
    os.truncate(tmp_path / "3.jpg", 0)
    with pytest.raises(InputError, match="4 of 30 images"):
        read_dataset(format, tmp_path)


@every_format
def test_a_huge_label_file_is_refused_unread(tmp_path, format):
    os.truncate(write_set(tmp_path, format)[-1], MAX_LABEL_BYTES + 1)
    with pytest.raises(InputError, match="larger than the limit"):
        read_dataset(format, tmp_path)


@pytest.mark.parametrize("format", ["voc", "yolo", "csv"])
def test_ids_differ_where_stems_repeat(tmp_path, format):
    write_set(tmp_path, format, ["x/a.jpg", "x/b.jpg", "y/a.jpg"])
    assert [sample.id for sample in read_dataset(format, tmp_path)] == ["x/a.jpg", "b", "y/a.jpg"]


def test_classes_are_kept_in_the_order_given(tmp_path):
    write_set(tmp_path, "coco", objects=[("ant", BOX), ("bee", BOX), ("cat", BOX)])
    dataset = read_dataset("coco", tmp_path, classes=["cat", "Ant"])
    assert (dataset.classes, dataset.category_ids) == (("cat", "ant"), (2, 0))
    assert dataset[0].labels.tolist() == [1, 0]
    with pytest.raises(InputError, match="no class 'dog'; it has ant, bee, cat"):
        read_dataset("coco", tmp_path, classes="dog")


def test_the_wrong_format_gets_a_hint(tmp_path):
    write_set(tmp_path, "coco")
    with pytest.raises(InputError, match="has VOC labels.*may suit data=coco"):
        read_dataset("voc", tmp_path)


@pytest.mark.parametrize(
    ("format", "name", "split", "images", "masks"),
    [
        ("voc", "voc07-5", "test", 396, True),
        ("voc", "bccd", "val", 87, False),
        ("voc", "chess-voc", None, 11, False),
        ("coco", "coco-tiny", "val2017", 50, True),
    ],
)
def test_real_sets(real_data, format, name, split, images, masks):
    dataset = read_dataset(format, real_data / name, split)
    assert (len(dataset), dataset.skipped) == (images, {})
    assert any(any(sample.masks) for sample in dataset) == masks
    assert any(sample.keypoints.any() for sample in dataset) == (format == "coco")


def test_two_exports_of_one_set_agree(real_data):
    yolo, coco = (read_dataset(f, real_data / f"sharks-{f}") for f in ("yolo", "coco"))
    assert yolo.classes == coco.classes and len(yolo) == len(coco) == 10
    twins = {sample.source.name.partition(".rf.")[0]: sample for sample in coco}
    for sample in yolo:
        twin = twins[sample.source.name.partition(".rf.")[0]]
        assert sample.labels.tolist() == twin.labels.tolist()
        # The two exports hold the same square pictures at different sizes.
        boxes = sample.boxes * twin.size[0] / sample.size[0]
        torch.testing.assert_close(boxes, twin.boxes, atol=0.5, rtol=0)


@every_format
def test_a_box_mostly_outside_its_image(tmp_path, format):
    write_set(tmp_path, format, objects=[("cat", [90, 20, 120, 60])])
    read_one(format, tmp_path, [90, 20, 100, 60], ["mostly outside", "a.jpg"])
    write_set(tmp_path, format, [f"{n}.jpg" for n in "abcde"], [("cat", [90, 20, 120, 60])])
    with pytest.raises(InputError, match="5 of 5 boxes.*mostly outside.*four values"):
        read_dataset(format, tmp_path)


def test_one_turned_photo_casts_doubt_on_the_others_of_its_file(tmp_path):
    images = {f"{number}.jpg": ((100, 80), [("cat", BOX)]) for number in range(20)}
    for number, file in enumerate(images):
        write_image(tmp_path / file, exif=orientation(6 if number < 2 else 1))
    write_labels(tmp_path, "csv", images | {"0.jpg": ((100, 80), [("cat", [10, 20, 90, 60])])})
    assert list(read_dataset("csv", tmp_path).skipped) == ["0.jpg", "1.jpg"]


@pytest.mark.parametrize("format", ["voc", "coco", "csv"])
def test_images_that_no_label_names_are_counted(tmp_path, format):
    write_set(tmp_path, format)
    write_image(tmp_path / "b.jpg")
    read_one(format, tmp_path, warning=["no labels", "(1): b.jpg"])


@every_format
@pytest.mark.parametrize("names", [("my%20caf%C3%A9", "my café"), ("my café", "my%20caf%C3%A9")])
def test_a_name_that_is_encoded_on_one_side(tmp_path, format, names):
    write_set(tmp_path, format, [f"{names[0]}.jpg"])
    (tmp_path / f"{names[0]}.jpg").rename(tmp_path / f"{names[1]}.jpg")
    read_one(format, tmp_path)
