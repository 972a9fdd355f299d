import json
import random
from dataclasses import replace
from fractions import Fraction

import pytest
import torch
from commands import run, scores, write_demo
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detect.data import read_dataset
from detect.errors import InputError
from detect.evaluation import (
    best_thresholds,
    evaluate,
    matching_recall,
    mean_keypoints,
    read_detections,
    voc_ap,
    write_detections,
    write_voc_results,
)
from detect.structures import Dataset, Detections, Sample

CLASSES = ("cat", "dog", "car")
SIZE = (100, 100)
BOX, FAR = (0, 0, 10, 10), (50, 50, 60, 60)


def labelled(*images):
    """Each image is a list of (label, box) or (label, box, "difficult" or "crowd")."""
    samples = [
        Sample(
            id=index,
            source=torch.zeros(3, *SIZE, dtype=torch.uint8),
            digest="",
            size=SIZE,
            boxes=torch.tensor([row[1] for row in rows], dtype=torch.float32).view(-1, 4),
            labels=torch.tensor([row[0] for row in rows], dtype=torch.int64),
            difficult=torch.tensor([len(row) > 2 for row in rows], dtype=torch.bool),
            crowd=torch.tensor(["crowd" in row for row in rows], dtype=torch.bool),
            masks=(None,) * len(rows),
            keypoints=torch.zeros(len(rows), 0, 3),
        )
        for index, rows in enumerate(images)
    ]
    return Dataset(samples, CLASSES, (0, 5, 7))


def detected(*images, classes=CLASSES):
    """Each image is a list of (label, box, score)."""
    return [
        Detections(
            boxes=torch.tensor([row[1] for row in rows], dtype=torch.float32).view(-1, 4),
            scores=torch.tensor([row[2] for row in rows], dtype=torch.float32),
            labels=torch.tensor([row[0] for row in rows], dtype=torch.int64),
            classes=classes,
        )
        for rows in images
    ]


def with_fields(dataset, **fields):
    return replace(dataset, samples=[replace(sample, **fields) for sample in dataset])


def random_case(seed, flags, most_detections=25):
    """Boxes on a coarse grid and few distinct scores, so that IoUs and scores often tie."""
    rng = random.Random(seed)

    def box():
        x, y = rng.randrange(3), rng.randrange(3)
        return x, y, x + rng.randint(2, 4), y + rng.randint(2, 4)

    truth = [
        [(rng.randrange(3), box(), *rng.choice(flags)) for _ in range(rng.randrange(6))]
        for _ in range(15)
    ]
    found = [
        [(rng.randrange(3), box(), rng.randint(-4, 4) / 4) for _ in range(count)]
        for count in rng.choices(range(most_detections), k=len(truth))
    ]
    return truth, found


def area(box):
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)


def intersection(a, b):
    return area((max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])))


def iou(a, b):
    return Fraction(intersection(a, b), area(a) + area(b) - intersection(a, b))


def slow_ap(truth, found, label):
    """The 11-point and all-point AP, from their definitions, in exact arithmetic."""
    positives = sum(row[0] == label and len(row) == 2 for rows in truth for row in rows)
    ranked = [
        (image, *row[1:]) for image, rows in enumerate(found) for row in rows if row[0] == label
    ]
    taken, false, points = set(), 0, []
    for image, box, _ in sorted(ranked, key=lambda row: -row[2]):
        own = [row for row in truth[image] if row[0] == label and "crowd" not in row]
        crowds = [row for row in truth[image] if row[0] == label and "crowd" in row]
        best = max(range(len(own)), key=lambda i: iou(box, own[i][1]), default=None)
        is_hit = best is not None and iou(box, own[best][1]) >= 0.5
        if is_hit and "difficult" in own[best]:
            continue
        if is_hit and (image, best) not in taken:
            taken.add((image, best))
        elif any(2 * intersection(box, crowd[1]) >= area(box) for crowd in crowds):
            continue
        else:
            false += 1
        points.append((Fraction(len(taken), positives), Fraction(len(taken), len(taken) + false)))

    def mean_precision(recalls):
        best = [max((p for r, p in points if r >= recall), default=0) for recall in recalls]
        return float(100 * sum(best) / len(best))

    return (
        mean_precision([Fraction(i, 10) for i in range(11)]),
        mean_precision([Fraction(i + 1, positives) for i in range(positives)]),
    )


@pytest.mark.parametrize("seed", range(6))
def test_voc_ap_matches_the_definition(seed, device):
    truth, found = random_case(seed, [(), (), (), (), ("difficult",), ("crowd",)])
    dataset, detections = labelled(*truth), [image.to(device) for image in detected(*found)]
    per_class, quick = (
        evaluate(dataset, detections).metrics["per_class"],
        voc_ap(dataset, detections),
    )
    for label, name in enumerate(CLASSES):
        row = per_class[name]
        assert (row["voc07_ap"], row["voc_ap"]) == pytest.approx(slow_ap(truth, found, label))
        assert quick[name] == row["voc07_ap"]


@pytest.mark.parametrize(("seed", "most_detections"), [(0, 5), (1, 25), (2, 500), (3, 9), (4, 60)])
def test_coco_ap_matches_plain_pycocotools_on_the_written_file(seed, most_detections, tmp_path):
    truth, found = random_case(seed, [(), (), (), ("crowd",), ("difficult",)], most_detections)
    dataset, detections = labelled(*truth), detected(*found)
    objects = [(image, row) for image, rows in enumerate(truth) for row in rows]
    coco = COCO()
    coco.dataset = {
        "images": [{"id": sample.id} for sample in dataset],
        "categories": [{"id": category} for category in dataset.category_ids],
        "annotations": [
            {
                "id": number,
                "image_id": image,
                "category_id": dataset.category_ids[label],
                "bbox": [x1, y1, x2 - x1, y2 - y1],
                "area": -1 if "difficult" in flags else 1,  # Out of range, and so ignored.
                "iscrowd": "crowd" in flags,
            }
            for number, (image, (label, (x1, y1, x2, y2), *flags)) in enumerate(objects, 1)
        ],
    }
    coco.createIndex()
    plain = COCOeval(coco, coco.loadRes(str(save(tmp_path, dataset, detections))), "bbox")
    plain.evaluate()
    plain.accumulate()
    plain.summarize()
    metrics = evaluate(dataset, detections).metrics
    assert [metrics["coco_ap"], metrics["coco_ap50"]] == pytest.approx(100 * plain.stats[:2])
    per_class = plain.eval["precision"][..., 0, -1].mean((0, 1))
    assert [row["coco_ap"] for row in metrics["per_class"].values()] == pytest.approx(
        100 * per_class
    )


@pytest.mark.parametrize(("objects", "capped"), [(100, 100), (140, 100 * 72 / 101)])
def test_cocos_limit_on_a_crowded_image_is_reported(objects, capped):
    boxes = [(x, 0, x + 1, 1) for x in range(objects)]
    result = evaluate(labelled([(0, b) for b in boxes]), detected([(0, b, 1) for b in boxes]))
    assert (result.metrics["voc_map"], result.metrics["coco_ap"]) == pytest.approx((100, capped))
    assert result.metrics.get("coco_ap_uncapped") == (100 if objects > 100 else None)
    assert len(result.warnings) == (objects > 100)


@pytest.mark.parametrize(
    ("extra_objects", "rows", "ap"),
    [
        ([], [(0, BOX, 1)], 100),
        ([], [(0, (0, 0, 10, 20), 1)], 100),
        ([], [(0, (0, 0, 10, 20.01), 1)], 0),
        ([], [(0, (5, 5, 5, 5), 2), (0, BOX, 1)], 50),
        ([], [(0, FAR, 1), (0, BOX, 1)], 50),
        ([(0, FAR, "difficult")], [(0, FAR, 2), (0, BOX, 1)], 100),
        ([(0, (40, 40, 99, 99), "crowd")], [(0, FAR, 3), (0, FAR, 2), (0, BOX, 1)], 100),
        ([(1, (40, 40, 99, 99), "crowd")], [(0, FAR, 2), (0, BOX, 1)], 50),
        ([], [], 0),
    ],
    ids=["exact", "half", "under", "point", "tie", "difficult", "crowd", "other-crowd", "none"],
)
def test_borderline_cases(extra_objects, rows, ap, capsys):
    metrics = evaluate(labelled([(0, BOX), *extra_objects], []), detected(rows, [])).metrics
    assert [metrics[key] for key in ("voc07_map", "voc_map", "coco_ap50")] == pytest.approx(
        [ap] * 3
    )
    assert json.loads(json.dumps(metrics, allow_nan=False)) == metrics
    assert capsys.readouterr().out == ""


def test_a_recall_of_exactly_three_tenths_reaches_that_point():
    detections = detected(*[[(0, BOX, 1)]] * 3, *[[]] * 7)
    assert voc_ap(labelled(*[[(0, BOX)]] * 10), detections) == {"cat": pytest.approx(400 / 11)}


def test_classes_are_paired_by_name():
    detections = detected([(0, FAR, 2), (1, BOX, 1), (2, BOX, 1)], classes=("ufo", "DOG", "car"))
    metrics = evaluate(labelled([(1, BOX), (0, FAR)]), detections).metrics
    assert {k: row["voc_ap"] for k, row in metrics["per_class"].items()} == {"cat": 0, "dog": 100}
    assert metrics["voc07_map"] == 50


def test_a_renamed_class_gets_a_warning():
    rows = [(0, FAR, 2), (1, BOX, 1)]
    dataset = labelled([(0, FAR), (1, BOX)])
    (warning,) = evaluate(dataset, detected(rows, classes=("kitten", "dog"))).warnings
    assert "not scored: kitten (1)" in warning and "score 0: cat." in warning
    assert not evaluate(dataset, detected(rows, classes=("cat", "dog", "unused"))).warnings


def test_images_may_list_their_classes_differently():
    detections = detected([(0, BOX, 1)]) + detected([(1, BOX, 1)], classes=("dog", "cat"))
    assert voc_ap(labelled([(0, BOX)], [(0, BOX)]), detections) == {"cat": 100}


@pytest.mark.parametrize(
    ("dataset", "detections", "message"),
    [
        (labelled([(0, BOX)]), detected([], classes=("ufo",)), "no name in common"),
        (labelled([(0, BOX)]), [], "for 0 images, not 1"),
        (labelled([(0, BOX)]), detected([(0, BOX, torch.nan)]), "not finite"),
        (labelled([(0, BOX, "difficult")]), detected([]), "Nothing to evaluate"),
        (labelled(), [], "Nothing to evaluate"),
    ],
)
def test_what_cannot_be_scored_is_refused(dataset, detections, message):
    with pytest.raises(InputError, match=message):
        evaluate(dataset, detections)


def test_false_positives_take_the_first_kind_that_fits():
    dog, car = (30, 0, 40, 10), (35, 0, 45, 10)
    dataset = labelled([(0, BOX), (1, dog), (2, car)], [(0, BOX)] * 7)
    boxes = [BOX, BOX, (0, 0, 10, 1), dog, (41, 0, 45, 10), FAR, FAR, FAR, BOX]
    detections = detected([(0, box, -rank) for rank, box in enumerate(boxes)], [])
    shares = evaluate(dataset, detections).metrics["per_class"]["cat"]["diagnosis"]
    eighths = {"correct": 1, "localisation": 2, "similar": 1, "other": 1, "background": 3}
    assert shares == {kind: 12.5 * count for kind, count in eighths.items()}


def test_ap_by_size_is_normalised_to_the_whole_class():
    boxes = [(0, 0, side, side) for side in range(10, 20)]
    found = [[(0, FAR, 2)], [], *([(0, box, 1)] for box in boxes[2:])]
    metrics = evaluate(labelled(*([(0, box)] for box in boxes)), detected(*found)).metrics
    full = 100 * 10 / 11
    expected = {"XS": 0, "S": 50 * 5 / 6, "M": full, "L": full, "XL": full}
    assert metrics["ap_by_size"] == pytest.approx(expected)


def test_matching_recall_lets_one_candidate_cover_two_objects():
    dataset = labelled([(0, BOX), (0, (0, 0, 10, 20)), (0, FAR), (0, FAR, "difficult"), (1, BOX)])
    recall = matching_recall(dataset, detected([(0, BOX, 0), (1, FAR, 0)]))
    assert recall == {"cat": pytest.approx(200 / 3), "dog": 0}


@pytest.mark.parametrize(
    ("rows", "cuts"),
    [
        ([(0, BOX, 3), (0, FAR, 1), (1, FAR, 5)], {"cat": 2}),
        ([(0, BOX, 3), (0, FAR, 3), (0, FAR, -1)], {"cat": 1}),
        ([(0, BOX, 3)], {"cat": 3}),
    ],
    ids=["midway", "tie", "last"],
)
def test_best_thresholds(rows, cuts):
    assert best_thresholds(labelled([(0, BOX), (1, BOX)]), detected(rows)) == cuts


def test_keypoint_recall_in_its_three_forms_and_for_the_mean():
    box = (10, 10, 50, 30)
    truth = torch.tensor([[[10.0, 10, 2], [50, 30, 1], [30, 20, 2], [0, 0, 0]]])
    dataset = with_fields(labelled([(0, box)], [(0, box)]), keypoints=truth)
    # At the tolerance, on another keypoint, and absent. The lower-scoring detection is not used.
    guess = torch.tensor([[20.0, 10, 2], [10, 10, 2], [30, 20, 0]])
    detections = detected([(0, box, 1), (0, box, 2)], [])
    detections[0] = replace(detections[0], keypoints=torch.stack([truth[0, :3], guess]))
    means = mean_keypoints(dataset)
    assert means["cat"].tolist() == [[0, 0, 1], [1, 1, 1], [0.5, 0.5, 1], [0, 0, 0]]

    metrics = evaluate(dataset, detections, means).metrics
    forms = ("keypoint_recall", "keypoint_recall_detected", "keypoint_recall_nearest")
    assert [metrics[form] for form in forms] == pytest.approx([100 / 6, 100 / 3, 100])
    assert [metrics["keypoint_baseline"][form] for form in forms] == [50, 100, 100]
    curve = dict(zip(*metrics["keypoint_curve"].values()))
    assert (curve[0.24], curve[0.25]) == (0, metrics["keypoint_recall"])
    assert "keypoint_recall" not in evaluate(dataset, detected([], []), means).metrics
    assert mean_keypoints(labelled([(0, box)], [])) == {}


def test_mask_iou_beside_the_filled_box():
    left_half = rle.frPyObjects([[20, 10, 40, 10, 40, 30, 20, 30]], *SIZE)[0]
    dataset = with_fields(labelled([(0, (20, 10, 60, 30))]), masks=(left_half,))
    (found,) = detected([(0, (20, 10, 60, 30), 1)])
    assert "mask_iou" not in evaluate(dataset, [found]).metrics
    found = replace(found, masks=torch.tensor([[[True, False], [True, False]]]))
    metrics = evaluate(dataset, [found]).metrics
    assert (metrics["mask_iou"], metrics["mask_iou_baseline"]) == (100, 50)


def save(folder, dataset, detections, **options):
    path, ids = folder / "detections.json", dict(zip(dataset.classes, dataset.category_ids))
    images, sizes = [sample.id for sample in dataset], [sample.size for sample in dataset]
    write_detections(path, images, sizes, detections, ids, **options)
    return path


def test_a_written_file_reads_back_exactly(tmp_path):
    rows = [(0, (0.1, 1 / 3, 70.7, 9.9), 1 / 3), (1, (-5, 90, 10, 120), -1e-9), (0, (5,) * 4, 0)]
    dataset, detections = labelled([], []), detected(rows, [], classes=("Dog", "ufo"))
    detections[0] = replace(
        detections[0],
        exemplars=torch.tensor([4, 2, 0]),
        masks=torch.ones(3, 4, 4, dtype=torch.bool),
        keypoints=torch.linspace(0.1, 9, 18).view(3, 2, 3),
    )
    assert "keypoints" not in json.loads(save(tmp_path, dataset, detections).read_text())[0]
    path = save(tmp_path, dataset, detections, transfer=True, file_names=["a.png", "b.png"])
    written, dataset = json.loads(path.read_text()), named(["a.png", "b.png"], ids=[1, 0])
    assert [(row["category_id"], row["exemplar"]) for row in written] == [(5, 4), (-1, 2), (5, 0)]
    assert [rle.area(row["segmentation"]) for row in written] == [710, 100, 0]
    first, second = read_detections(path, dataset)
    assert (first.names, len(second)) == (["Dog", "ufo", "Dog"], 0)
    for field in ("boxes", "scores", "keypoints"):
        assert torch.equal(getattr(first, field), getattr(detections[0], field))


def test_a_file_without_detections_is_valid(tmp_path):
    dataset = labelled([(0, BOX)])
    detections = read_detections(save(tmp_path, dataset, detected([])), dataset)
    assert evaluate(dataset, detections).metrics["coco_ap"] == 0


ROW = {"image_id": 0, "category_id": 5, "bbox": [0, 0, 1, 1], "score": 1}


@pytest.mark.parametrize(
    ("own", "given"), [(7, "7"), ("7", 7), ("000007", 7), (0, 0.0), ("a", "a")]
)
def test_ids_match_across_types_and_the_name_wins(own, given, tmp_path):
    path = tmp_path / "found.json"
    row = ROW | {"image_id": given}
    path.write_text(json.dumps([row, row | {"category_id": "0"}, row | {"category_name": "car"}]))
    (found,) = read_detections(path, with_fields(labelled([]), id=own))
    assert found.names == ["dog", "cat", "car"]


def named(names, ids=None):
    """A dataset whose image i has one cat, at x = 10 i."""
    dataset = labelled(*([(0, (10 * i, 0, 10 * i + 9, 9))] for i in range(len(names))))
    pairs = zip(dataset, names, ids or range(len(names)))
    return replace(dataset, samples=[replace(s, name=name, id=id) for s, name, id in pairs])


def read_perfect(folder, dataset, key, values, **fields):
    """Read a file whose row i is the cat of image i, and return the rows found in each image."""
    rows = [
        {"category_id": 0, "bbox": [10 * i, 0, 9, 9], "score": i, **fields, key: value}
        for i, value in enumerate(values)
    ]
    (path := folder / "found.json").write_text(json.dumps(rows))
    return [found.scores.tolist() for found in read_detections(path, dataset)]


@pytest.mark.parametrize(
    "given",
    [
        ["test/a.png", "test/more/a.png"],
        ["a.png", "more/a.png"],
        ["/home/me/data/test/a.png", "/home/me/data/test/more/a.png"],
        ["C:\\data\\Test\\A.PNG", "C:\\data\\test\\more\\a.png"],
        ["./a.png", "./more/a.png", "broken.png"],
    ],
)
def test_the_file_name_wins_over_the_id(given, tmp_path):
    dataset = replace(named(["test/a.png", "test/more/a.png"]), skipped={"test/broken.png": ""})
    assert read_perfect(tmp_path, dataset, "file_name", given, image_id=1) == [[0], [1]]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["train/x/a.png"], "train/x/a.png is not in the test data.*data.test=all"),
        (["a.png"], "could be any of test/x/a.png, test/y/a.png"),
        (["test/x/a.png", "y/a.png"], "is not in the test data"),
        (["x/a.png", "a.png"], "row 2: file_name a.png is not"),
        (["x/a.png", "b.png"], "row 2: file_name b.png is not"),
    ],
)
def test_a_namesake_never_stands_in(given, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_perfect(tmp_path, named(["test/x/a.png", "test/y/a.png"]), "file_name", given)


NUMBERED = ["images/1.png", "images/2.png", "images/3.png"]


@pytest.mark.parametrize(
    ("names", "ids", "given", "fields"),
    [
        (NUMBERED, [2, 3, 1], ["1", "2", "3"], {"category_name": "cat"}),
        (NUMBERED, [2, 3, 1], [2, 3, 1], {"category_name": "cat"}),
        (NUMBERED, [2, 3, 1], [2, 3, 1], {}),
        (NUMBERED, [2, 3, 1], ["2", "3", "1"], {}),
        (NUMBERED, ["2", "3", "1"], ["2", "3", "1"], {"category_name": "cat"}),
        (["a.png", "b.v2.png", "c/d.png"], [2, 3, 1], ["a", "b.v2", "d"], {}),
        (["a.png", "b.png", "c/a.png"], list("xyz"), ["a.png", "b", "c/a.png"], {}),
    ],
    ids=["predicted", "scored", "coco", "coco-as-text", "text-ids", "stems", "repeated-stems"],
)
def test_rows_without_file_names(names, ids, given, fields, tmp_path):
    found = read_perfect(tmp_path, named(names, ids), "image_id", given, **fields)
    assert found == [[0], [1], [2]]


@pytest.mark.parametrize(
    ("ids", "given", "fields", "message"),
    [
        ([2, 3, 1], [1, 2, 3], {}, "add file_name"),
        (["2", "3", "1"], ["1", "2", "3"], {"category_name": "cat"}, "add file_name"),
        ([2, 3, 1], ["2", "3", "1"], {"category_name": "cat"}, "add file_name"),
        ([2, 3, 4], ["2", "3", "4"], {"category_name": "cat"}, "image_id 4 is not"),
        ([7, 8, 9], [1, 2, 3], {}, "image_id 1 is not"),
    ],
)
def test_stems_are_never_taken_for_ids(ids, given, fields, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_perfect(tmp_path, named(NUMBERED, ids), "image_id", given, **fields)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Cannot read"),
        ("[{", "not valid JSON"),
        ({"annotations": []}, "must hold COCO results"),
        ([ROW, 3], "row 2: expected an object"),
        ([ROW | {"image_id": 9}], "image_id 9 is not in the test data"),
        ([ROW | {"category_id": 1}], r"category_id 1 is not .* \[0, 5, 7\]"),
        ([ROW | {"category_name": "ufo"}], "no name in common"),
        ([ROW | {"category_name": 5}], "category_name must be"),
        ([{"image_id": 0, "category_id": 0, "score": 1}], "bbox is missing"),
        ([ROW | {"bbox": [0, 0, 1]}], "bbox must be"),
        ([ROW | {"bbox": [0, 0, -1, 1]}], "bbox must be"),
        ([ROW | {"bbox": [0, 0, 1e99, 1]}], "bbox must be"),
        ([ROW | {"score": torch.nan}], "score must be a finite number; got nan"),
        ([ROW | {"score": "1"}], "score must be"),
        ([ROW | {"keypoints": [1, 2]}], "keypoints must be"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(content, message, tmp_path):
    path = tmp_path / "found.json"
    if content is not None:
        path.write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(InputError, match=message):
        read_detections(path, labelled([]))


def test_voc_results_are_one_based_with_a_file_per_class(tmp_path):
    dataset, detections = with_fields(labelled([]), id="000001"), detected([(1, BOX, -0.25)])
    write_voc_results(tmp_path, dataset, detections, "comp3", 2007, "test")
    files = {path.name: path.read_text() for path in (tmp_path / "results/VOC2007/Main").iterdir()}
    assert files == {
        "comp3_det_test_cat.txt": "",
        "comp3_det_test_dog.txt": "000001 -0.25 1 1 10 10\n",
        "comp3_det_test_car.txt": "",
    }
    slashed = replace(dataset, classes=("cat", "dog", "tv/monitor"))
    with pytest.raises(InputError, match="tv/monitor"):
        write_voc_results(tmp_path, slashed, detections, "comp4", 2007, "test")


def test_the_command_matches_files_and_warns_of_a_renamed_class(tmp_path, capsys):
    data = write_demo(tmp_path / "data", 3)
    dataset = read_dataset("csv", tmp_path / "data")
    rows = [
        {
            "image_id": "0",
            "file_name": sample.name,
            "category_name": dataset.classes[label].replace("horse", "pony"),
            "bbox": [x1, y1, x2 - x1, y2 - y1],
            "score": 1,
        }
        for sample in dataset
        for label, (x1, y1, x2, y2) in zip(sample.labels, sample.boxes.tolist())
    ]
    (path := tmp_path / "found.json").write_text(json.dumps(rows))
    places = f"run_dir={tmp_path / 'run'}", f"cache_dir={tmp_path / 'cache'}"
    run("evaluate", f"detections={path}", *data, "data.test=all", *places)
    aps = {name: row["voc_ap"] for name, row in scores(tmp_path / "run")["per_class"].items()}
    assert aps.pop("horse") == 0 and set(aps.values()) == {100}
    assert "pony" in capsys.readouterr().out
    assert "Was a class renamed?" in (tmp_path / "run/report.html").read_text(encoding="utf-8")
