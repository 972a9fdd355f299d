"""Small sets laid out as real tools write them, and the right boxes for each."""

import json
from pathlib import Path

import pytest
from label_files import objects_of

from detect.data import read_dataset
from detect.errors import InputError

CASES = Path(__file__).with_name("cases")
EXPECTED = json.loads((CASES / "expected.json").read_bytes())
AMBIGUOUS = {
    "exif-stored-frame-csv": "only fit it when it is turned.*data.exif=false",
    "yolo-pose-without-shape": r"keypoints.*kpt_shape: \[2, 2\]",
}


def read(name, **options):
    case = EXPECTED[name]
    dataset = read_dataset(case["format"], CASES / name, case.get("split"), **options)
    assert not dataset.skipped and not any(sample.difficult.any() for sample in dataset)
    return {
        sample.source.name: [[label, *box] for label, box in objects_of(dataset, index)]
        for index, sample in enumerate(dataset)
    }


@pytest.mark.parametrize("name", sorted(EXPECTED.keys() - AMBIGUOUS))
def test_boxes(name):
    assert read(name) == EXPECTED[name]["boxes"]


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_ambiguous_sets_are_refused(name):
    with pytest.raises(InputError, match=AMBIGUOUS[name]):
        read(name)


def test_the_advice_on_exif_works():
    name = "exif-stored-frame-csv"
    assert read(name, exif=False) == EXPECTED[name]["boxes"]
