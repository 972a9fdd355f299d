import shutil

import pytest
import torch
from commands import ROOT, SMALL, finish, read_json, run, scores, start, without_images, write_demo
from PIL import Image

import detect
from detect.cli import cache_command

EXPERIMENTS = sorted(file.stem for file in (ROOT / "conf/experiment").glob("*.yaml"))


@pytest.fixture
def places(tmp_path, cache_dir):
    return f"run_dir={tmp_path / 'run'}", f"cache_dir={cache_dir}"


def test_training_writes_the_run_files(trained):
    metrics = read_json(trained / "metrics.json")
    assert metrics["voc07_map"] > 70
    assert metrics.keys() >= {"voc_map", "coco_ap", "coco_ap50", "seconds", "skipped"}
    assert list(metrics["per_class"]) == ["digger", "horse", "robot"]
    if trained.name == "arpool":
        assert metrics["matching_recall"] > 80
        assert metrics["keypoint_recall"] > metrics["keypoint_baseline"]["keypoint_recall"]
        assert metrics["per_class"]["horse"]["exemplars"] == 4
    assert "Why it fired" in (trained / "report.html").read_text(encoding="utf-8")
    assert "seconds/test" in (trained / "logs/version_0/metrics.csv").read_text()
    assert "seed: 0" in (trained / "config.yaml").read_text()


def test_the_same_seed_gives_the_same_metrics(trained, tmp_path):
    run("train", *SMALL[trained.name], f"run_dir={tmp_path}", f"cache_dir={tmp_path / 'cold'}")
    assert scores(tmp_path) == scores(trained)


def test_a_reloaded_model_gives_the_same_detections(trained, tmp_path):
    model, places = (
        f"model={trained}/model.ckpt",
        [f"run_dir={tmp_path}", f"cache_dir={tmp_path / 'cold'}"],
    )
    run("evaluate", model, "data.images=24", *places)
    assert read_json(tmp_path / "detections.json") == read_json(trained / "detections.json")
    assert scores(tmp_path) == scores(trained)


def test_evaluating_a_file_of_detections(trained, tmp_path, places):
    run("evaluate", f"detections={trained}/detections.json", "data.images=24", *places)
    for key in "voc07_map", "coco_ap":
        assert scores(tmp_path / "run")[key] == pytest.approx(scores(trained)[key])


def test_classes_are_matched_by_name(trained, tmp_path, places):
    run(
        "evaluate",
        f"model={trained}/model.ckpt",
        "data.images=24",
        "data.classes=[robot,digger]",
        *places,
    )
    before, after = scores(trained)["per_class"], scores(tmp_path / "run")["per_class"]
    assert {name: row["coco_ap"] for name, row in after.items()} == {
        name: before[name]["coco_ap"] for name in ("robot", "digger")
    }


def test_another_holdout_is_scored_without_the_training_images(tmp_path, cache_dir, capsys):
    data, model = (*write_demo(tmp_path / "data", 14), f"cache_dir={cache_dir}"), tmp_path / "run"
    small = "features.words=64", "method.exemplars=2", "data.holdout=0.3"
    run("train", *small, *data, f"run_dir={model}")

    def files(folder):
        return {row["file_name"] for row in read_json(folder / "detections.json")}

    def scored(*settings):
        folder = tmp_path / settings[0].replace("=", "")
        run("evaluate", f"model={model}/model.ckpt", *data, *settings, f"run_dir={folder}")
        return files(folder)

    assert scored("seed=1", "data.holdout=0.7") <= files(model)
    assert "left out" in " ".join(capsys.readouterr().out.split())
    assert len(scored("data.test=all")) == 14
    assert "scores are too high" in " ".join(capsys.readouterr().out.split())


def test_a_finished_run_is_kept(trained, tmp_path, places):
    folder = shutil.copytree(trained, tmp_path / "run")
    before = {file: file.read_bytes() for file in folder.glob("*.*")}
    for command in (
        ("train", *SMALL[trained.name], "seed=1"),
        ("evaluate", f"model={folder}/model.ckpt"),
    ):
        with pytest.raises(SystemExit, match="holds the results of a run with other"):
            run(*command, *places)
    assert {file: file.read_bytes() for file in folder.glob("*.*")} == before
    run("train", *SMALL[trained.name], *places)
    assert scores(folder) == scores(trained)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train data=voc", "data.root"),
        ("train data=voc data.root=nowhere", "nowhere"),
        ("train data.classes=[zebra]", "zebra.*digger"),
        ("train +method.exemplar=3", "did you mean method.exemplars"),
        ("train +sead=3", "did you mean seed"),
        ("train method.N=0", "method.N must be a whole number, at least 1"),
        ("train method.L=abc", "method.L must be"),
        ("train seed=1.5", "seed must be"),
        ("train trainer.devices=0", "trainer"),
        ("train method=midlevel method.regions=6", "method.regions must be one of 5, 7"),
        ("train method=midlevel features=sift", "hog, fc7, dinov2 or timm"),
        ("train method=arpool features=hog", "sift, fc7, dinov2 or timm"),
        ("train features=timm", "features.name"),
        ("train data.images=1", "no class has the 3 training objects"),
        ("train data.images=24 features.words=128 method.exemplars=99", "has only"),
        ("evaluate", "give either model"),
        ("evaluate model=nothing.ckpt", "no model file at nothing.ckpt"),
        ("evaluate detections=nothing.json", "nothing.json"),
    ],
)
def test_bad_input_gets_one_message(arguments, message, places):
    with pytest.raises(SystemExit, match=f"(?s)^Error: .*{message}"):
        run(*arguments.split(), *places)


def test_a_mistyped_key_has_no_traceback(tmp_path):
    output = finish(start("train", "method.n=3", cwd=tmp_path), code=1)
    assert "method.n" in output
    assert "Traceback" not in output


@pytest.mark.parametrize("command", ["train", "evaluate", "predict", "export"])
def test_help_shows_examples(command, tmp_path):
    assert f"Examples:\n  detect-{command}" in finish(start(command, "--help", cwd=tmp_path))


@pytest.mark.parametrize("method", SMALL)
def test_one_class_in_every_image_beside_a_rare_class_and_blank_images(
    method, tmp_path, places, capsys
):
    data = write_demo(tmp_path / "data", 16, lambda name: "thing")
    for name, size in ("blank.png", (200, 150)), ("dot.png", (1, 1)), ("strip.png", (900, 9)):
        Image.new("RGB", size).save(tmp_path / "data" / name)
    with (tmp_path / "data/labels.csv").open("a") as file:
        file.write("0.png,1,1,30,30,rare\nblank.png,,,,,\ndot.png,,,,,\nstrip.png,5,2,7,4,thing\n")
    run("train", *without_images(SMALL[method]), *data, "data.train=all", "data.test=all", *places)
    assert "'rare' is not trained" in capsys.readouterr().out
    per_class = scores(tmp_path / "run")["per_class"]
    assert per_class["rare"]["voc07_ap"] == 0
    assert per_class["thing"]["voc07_ap"] > 50


@pytest.mark.parametrize("method", SMALL)
def test_three_objects_in_one_image_are_enough(method, tmp_path, places):
    data = write_demo(tmp_path / "data", 1)
    rows = "".join(f"0.png,{x},40,{x + 70},150,thing\n" for x in (5, 90, 170))
    (tmp_path / "data/labels.csv").write_text(rows)
    run("train", f"method={method}", *data, "data.train=all", "data.test=all", *places)
    assert scores(tmp_path / "run")["voc07_map"] > 0


def test_predicting_a_folder(trained, tmp_path, capsys):
    photos = tmp_path / "photos"
    write_demo(photos, 3)
    (photos / "more").mkdir()
    shutil.copy(photos / "1.png", photos / "more/0.png")
    (photos / "broken.jpg").write_bytes(b"\xff\xd8\xff")
    arguments = (
        f"model={trained}/model.ckpt",
        f"source={photos}",
        f"run_dir={photos / 'found'}",
        "explain=true",
    )
    for _ in range(2):  # The second run does not take the first one's pictures for photos.
        run("predict", *arguments)
        rows = read_json(photos / "found/detections.json")
        assert {row["image_id"] for row in rows} == {"0.png", "1", "2", "more/0.png"}
    assert "broken.jpg" in capsys.readouterr().err
    assert list(read_json(photos / "found/skipped.json")) == [str(photos / "broken.jpg")]
    assert len(list((photos / "found/pictures").rglob("*.jpg"))) == 4
    assert len(list((photos / "found/explanations").rglob("*.jpg"))) == len(rows)
    expected = detect.load(trained / "model.ckpt").detect(photos / "2.png")
    own = [row for row in rows if row["image_id"] == "2"]
    assert [row["category_name"] for row in own] == expected.names
    torch.testing.assert_close(
        torch.tensor([row["score"] for row in own]), expected.scores, atol=1e-3, rtol=0
    )
    if trained.name == "arpool":
        assert len(own[0]["keypoints"]) == 18
        assert own[0]["segmentation"]["size"] == [192, 256]


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_each_experiment_runs_shrunk(name, tmp_path, places):
    shrunk = [
        "data=demo",
        "data.images=6",
        "data.train=null",
        "data.test=null",
        "data.classes=[robot]",
    ]
    if name.startswith("midlevel"):
        shrunk += [
            "method.elements=8",
            "method.dimensions=16",
            "method.window_cells=3",
            "features.upsample=0.7",
        ]
    elif name.endswith("cnn"):
        shrunk += [
            "method.matching_words=32",
            "method.exemplars=1",
            "method.L=1",
            "method.N=2",
            "method.N_train=2",
        ]
    else:
        shrunk += ["features.words=32"]
    run("train", f"experiment={name}", *shrunk, *places)
    assert read_json(tmp_path / "run/detections.json")
    assert ("matching_recall" in scores(tmp_path / "run")) == name.startswith("arpool")


def test_a_sweep_shares_stages_and_ends_with_a_table(trained, tmp_path, cache_dir):
    key = "method.N" if trained.name == "arpool" else "method.elements"
    shared = cache_dir / ("svrs" if trained.name == "arpool" else "mining")
    before = set(shared.rglob("*"))
    fixed = [argument for argument in SMALL[trained.name] if not argument.startswith(f"{key}=")]
    run("train", "-m", *fixed, f"{key}=5,10", f"run_dir={tmp_path}", f"cache_dir={cache_dir}")
    assert set(shared.rglob("*")) == before
    table = [line.split(",") for line in (tmp_path / "sweep.csv").read_text().splitlines()]
    assert [row[:2] for row in table] == [["job", key], ["0", "5"], ["1", "10"]]
    assert float(table[2][2]) == round(scores(tmp_path / "1")["voc07_map"], 1)
    assert Image.open(tmp_path / "sweep.png").width > 400


def test_clearing_the_cache_deletes_only_its_own_files(trained, cache_dir, tmp_path, capsys):
    copy = shutil.copytree(cache_dir / "test", tmp_path / "test")
    shutil.copytree(cache_dir / "thresholds", tmp_path / "thresholds")
    foreign = [
        tmp_path / "notes.txt",
        next(copy.iterdir()) / "notes.txt",
        copy / "mine" / "0.stage",
    ]
    for file in foreign:
        file.parent.mkdir(exist_ok=True)
        file.write_text("keep")
    cache_command(["clear", "thresholds", f"--cache-dir={tmp_path}"])
    listing = capsys.readouterr().out
    assert "MB  test" in listing
    assert "thresholds" not in listing
    cache_command(["clear", f"--cache-dir={tmp_path}"])
    assert {file for file in tmp_path.rglob("*") if file.is_file()} == set(foreign)
