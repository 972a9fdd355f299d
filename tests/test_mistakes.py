import csv
import re
from collections import Counter
from dataclasses import replace

import pytest
import torch
from commands import read_json, run, write_demo
from torchvision.ops import box_iou

from detect import read_dataset
from detect.data.demo import demo_dataset
from detect.evaluation import evaluate
from detect.evaluation.mistakes import COLUMNS, Mistakes
from detect.report.recipe import confidence_setting
from detect.spreadsheets import write_csv
from detect.structures import Detections


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def slow_mistakes(dataset, rows):
    """The file, class and left edge of each miss and false alarm among predicted rows."""
    missed, false = [], []
    for image in dataset:
        names, found = [dataset.classes[label] for label in image.labels], set()
        for row in (row for row in rows if row["file_name"] == image.name):
            x, y, width, height = row["bbox"]
            ious = box_iou(torch.tensor([[x, y, x + width, y + height]]), image.boxes)[0].tolist()
            own = [(iou, n) for n, iou in enumerate(ious) if names[n] == row["category_name"]]
            iou, number = max(own, default=(0, None))
            if iou >= 0.5 and number not in found:
                found.add(number)
            else:
                false.append((image.name, row["category_name"], x))
        for number in set(range(len(names))) - found:
            missed.append((image.name, names[number], image.boxes[number, 0].item()))
    return sorted(missed), sorted(false)


def test_the_page_counts_the_mistakes_that_prediction_makes(trained, tmp_path, cache_dir):
    swapped = {"horse": "robot", "robot": "horse"}
    turns = iter(range(100))
    data = write_demo(
        tmp_path / "data", 4, lambda name: name if next(turns) % 2 else swapped.get(name, name)
    )
    model, scored, predicted = f"model={trained}/model.ckpt", tmp_path / "a", tmp_path / "b"
    run("evaluate", model, *data, "data.test=all", f"run_dir={scored}", f"cache_dir={cache_dir}")
    run("predict", model, f"source={tmp_path}/data", "pictures=false", f"run_dir={predicted}")
    dataset = read_dataset("csv", tmp_path / "data")
    missed, false = slow_mistakes(dataset, read_json(predicted / "detections.json"))
    assert missed
    assert false

    rows = read_csv(scored / "mistakes.csv")
    for expected, is_miss in ((missed, True), (false, False)):
        own = [row for row in rows if (row["kind"] == "missed") == is_miss]
        listed = sorted((row["file"], row["class"], float(row["x1"])) for row in own)
        assert listed == [(*names, pytest.approx(x, abs=0.5)) for *names, x in expected]
    page = (scored / "report.html").read_text(encoding="utf-8")
    assert f"missed {len(missed)}, and raised {len(false)} false alarm" in page
    cells = re.findall(r'">(\w+)</th>\s*<td>\d+</td><td>(\d+)</td><td>(\d+)</td>', page)
    for column, expected in ((1, missed), (2, false)):
        counts = Counter({row[0]: int(row[column]) for row in cells})
        assert counts == Counter(name for _, name, _ in expected)
    assert f"detect-evaluate {model}" in page


@pytest.fixture
def mistakes():
    """Three cats and a dog. Cats are detected on a cat, on the dog, and on the other two cats."""
    boxes = torch.tensor([[0.0, 0, 10, 10]]) + 20 * torch.arange(4)[:, None]
    no, demo = torch.zeros(4, dtype=torch.bool), demo_dataset("test", 1)
    labels = {"labels": torch.tensor([0, 1, 0, 0]), "keypoints": torch.zeros(4, 0, 3)}
    image = replace(demo[0], name="=a.jpg", boxes=boxes, difficult=no, crowd=no, **labels)
    image = replace(image, masks=(None,) * 4)
    dataset = replace(demo, samples=[image], classes=("cat", "dog"))
    scores = torch.tensor([0.9007, 0.8, 0.7, 0.2])
    found = Detections(boxes, scores, no.long(), ("cat",), confidences=scores)
    return Mistakes.of(dataset, evaluate(dataset, [found]), lambda found: found[found.scores > 0.5])


def test_each_mistake_has_its_cause_and_the_worst_class_is_first(mistakes, tmp_path):
    write_csv(tmp_path / "mistakes.csv", COLUMNS, mistakes.rows())
    keys = "file", "class", "kind", "confidence", "x1", "note"
    assert [[row[key] for key in keys] for row in read_csv(tmp_path / "mistakes.csv")] == [
        ["'=a.jpg", "dog", "missed", "", "20.0", "never found"],
        ["'=a.jpg", "cat", "similar", "0.8", "20.0", "labelled as dog"],
        ["'=a.jpg", "cat", "missed", "0.2", "60.0", "scored too low"],
    ]


def test_a_cut_keeps_the_most_recall_at_its_precision(mistakes):
    assert mistakes.operating_point(0, 90) == (0.9, pytest.approx(100 / 3))
    assert mistakes.operating_point(0, 75) == (0.2, 100)
    assert mistakes.operating_point(1, 90) is None
    assert confidence_setting({"Cat": 0.9}, {"cat": 0.5, "dog": 0.4}) == "'confidence={cat:0.9}'"
    assert confidence_setting({"é": 0.9}, {"é": 0.5, "dog": 0.4}) == "'confidence=[0.9,0.4]'"
