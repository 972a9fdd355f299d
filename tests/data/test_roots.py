import pytest
from label_files import BOX, write_set

from detect import InputError
from detect.cli.settings import quote_paths
from detect.data.module import DetectionData

OTHER = [20, 30, 70, 70]


def contents(dataset):
    return {
        image.name: ([dataset.classes[label] for label in image.labels], image.unlabelled)
        for image in dataset
    }


def joined(tmp_path, format="voc", **settings):
    return DetectionData(format, [tmp_path / "old", tmp_path / "new"], **settings)


@pytest.mark.parametrize("format", ["voc", "coco", "yolo", "csv"])
def test_a_root_gives_no_negatives_for_a_class_that_it_never_names(format, tmp_path):
    write_set(tmp_path / "old", "voc")
    write_set(tmp_path / "new", format, ["b.jpg"], [("Cat", BOX), ("dog", OTHER)])
    for formats in "voc", ["voc", format]:
        dataset = joined(tmp_path, formats, test="none").train_set
        assert [name.lower() for name in dataset.classes] == ["cat", "dog"]
        assert [(len(image.boxes), image.unlabelled) for image in dataset] == [
            (1, ("dog",)),
            (2, ()),
        ]
        assert dataset[1].boxes.round().tolist() == [BOX, OTHER]
        assert any("old never names dog" in warning for warning in dataset.warnings)
    complete = joined(tmp_path, test="none", complete=True).train_set
    assert not any(image.unlabelled for image in complete)


def test_a_later_root_corrects_a_photo(tmp_path):
    write_set(tmp_path / "old", "voc", ["a.jpg", "b.jpg"])
    write_set(tmp_path / "new", "voc", ["a.jpg"], [("cat", OTHER)])
    dataset = joined(tmp_path, test="none").train_set
    assert {s.name: s.boxes.tolist() for s in dataset} == {"old/b.jpg": [BOX], "new/a.jpg": [OTHER]}


def test_a_later_root_adds_a_class_to_a_photo(tmp_path):
    write_set(tmp_path / "old", "voc")
    write_set(tmp_path / "new", "voc", objects=[("dog", OTHER)])
    assert contents(joined(tmp_path, test="none").train_set) == {
        "old/a.jpg": (["cat"], ("dog",)),
        "new/a.jpg": (["dog"], ("cat",)),
    }


def test_splits_join_and_a_root_without_any_is_trained_on(tmp_path):
    write_set(tmp_path / "old", "voc", ["train/a.jpg", "test/b.jpg"])
    write_set(tmp_path / "new", "voc", ["c.jpg"])
    data = joined(tmp_path)
    assert list(contents(data.train_set)) == ["old/train/a.jpg", "new/c.jpg"]
    assert list(contents(data.test_set)) == ["old/test/b.jpg"]
    assert list(contents(joined(tmp_path, test="new").test_set)) == ["new/c.jpg"]
    everything = joined(tmp_path, test="none")
    assert len(everything.train_set) == 3
    with pytest.raises(InputError, match="nothing to score"):
        everything.summary("test")


def test_wrong_roots_get_a_message(tmp_path):
    write_set(tmp_path / "old", "voc")
    with pytest.raises(InputError, match="no folder .*new"):
        joined(tmp_path).summary()
    with pytest.raises(InputError, match="one for each of 2 roots"):
        joined(tmp_path, ["voc"] * 3)


def test_a_list_of_roots_needs_no_inner_quotes():
    assert quote_paths(["data.root=[café, 2024]"]) == ["data.root=['café','2024']"]
