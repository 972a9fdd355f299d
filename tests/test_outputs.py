"""A run keeps the user's files, and a prediction continues where it stopped."""

import errno
import os
import resource
import shutil
import signal
import time
from pathlib import Path
from unittest import mock

import pytest
from commands import ROOT, finish, read_json, run, start
from PIL import Image

from detect import InputError, files
from detect.data import find_images
from detect.runs import predicting
from detect.runs.folder import RunFolder

MODELS = ROOT / "tests/models/format1"
NOT_OURS = "was not written by detect, or has been edited"


def contents(folder):
    found = (file for file in folder.rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in found}


def put(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    for name in "ab":
        shutil.copy(MODELS / "scene.png", tmp_path / f"photos/{name}.png")
    return tmp_path / "photos"


def prediction(photos, name="run"):
    places = f"source={photos}", f"run_dir={photos.parent / name}"
    return f"model={MODELS}/midlevel.ckpt", "threshold=0.1", *places


def predict(photos, name="run"):
    """Run the command, and return the names of the photos that it worked on."""
    real, seen = predicting.Model.process, []

    def process(model, images, *others, **options):
        seen.extend(image.relative_to(photos).as_posix() for image in images)
        return real(model, images, *others, **options)

    with mock.patch.object(predicting.Model, "process", process):
        run("predict", *prediction(photos, name))
    return seen


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *(("train", n) for n in ("config.yaml", "model.ckpt", "metrics.json", "report.html")),
        *(("train -m", n) for n in ("config.yaml", "multirun.yaml", "sweep.csv", "sweep.png")),
        *(("predict", n) for n in ("config.yaml", "skipped.json", "explanations/a.0.jpg")),
        ("predict -m", "multirun.yaml"),
    ],
)
def test_a_users_file_is_kept(command, name, photos, tmp_path):
    own = put(tmp_path / "run" / name, "run_id: 42\n")
    log = put(tmp_path / "run/logs/version_0/metrics.csv")
    training = "data.images=3", f"run_dir={tmp_path / 'run'}", f"cache_dir={tmp_path / 'cache'}"
    with pytest.raises(SystemExit, match=f"{Path(name).parts[0]} {NOT_OURS}"):
        run(*command.split(), *(training if "train" in command else prediction(photos)))
    assert (own.read_text(), log.read_text()) == ("run_id: 42\n", "mine")


def test_any_file_of_a_run_is_replaced_only_while_it_is_as_written(tmp_path):
    RunFolder(tmp_path, {}).claim()
    for text in "first", "second":
        files.write_text(tmp_path / "results/a.txt", text)
    (tmp_path / "link.txt").symlink_to(tmp_path / "results/a.txt")
    for path in tmp_path / "link.txt", put(tmp_path / "b.txt"), put(tmp_path / "results/a.txt"):
        with pytest.raises(InputError, match=NOT_OURS):
            files.write_text(path, "third")
    assert (tmp_path / "b.txt").read_text() == (tmp_path / "link.txt").read_text() == "mine"
    assert not list(tmp_path.rglob("*.part"))


def test_a_file_of_detections_is_known_by_its_bytes(tmp_path):
    folder, file = RunFolder(tmp_path / "run", {}), put(tmp_path / "found.json")
    folder.claim(file)
    files.write_text(folder.path / "metrics.json", "{}")
    folder.claim(put(file))
    with pytest.raises(InputError, match="a run with other"):
        folder.claim(put(file, "other"))


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EDQUOT])
def test_a_full_disk_is_named_and_keeps_the_old_file(number, tmp_path):
    path = put(tmp_path / "model.ckpt")
    with pytest.raises(OSError, match="^the disk is full, so .*model.ckpt could not be written"):  # noqa: SIM117
        with files.atomic(path) as scratch:
            scratch.write_text("half")
            raise OSError(number, os.strerror(number))
    assert contents(tmp_path) == {"model.ckpt": b"mine"}


def test_a_prediction_continues_after_a_full_disk_and_follows_its_source(photos, monkeypatch):
    monkeypatch.setattr("detect.api.workers", lambda _: 1)
    real, saves = Path.write_bytes, iter([False, True])

    def save(*arguments, **options):
        if next(saves):
            raise OSError(errno.ENOSPC, "No space left on device")
        real(*arguments, **options)

    with (
        mock.patch.object(Path, "write_bytes", save),
        pytest.raises(SystemExit, match="^Error: the disk is full"),
    ):
        predict(photos)
    assert predict(photos) == ["b.png"]
    assert predict(photos) == []

    (photos / "more").mkdir()
    shutil.copy(photos / "a.png", photos / "c.png")
    shutil.copy(photos / "a.png", photos / "more/b.png")  # Now the id "b" is ambiguous.
    assert predict(photos) == ["b.png", "c.png", "more/b.png"]

    (photos / "a.png").unlink()
    Image.new("RGB", (40, 30)).save(photos / "c.png")
    assert predict(photos) == ["c.png"]

    predict(photos, "fresh")
    resumed, fresh = photos.parent / "run", photos.parent / "fresh"
    assert contents(resumed / "pictures") == contents(fresh / "pictures")
    rows = read_json(resumed / "detections.json")
    assert rows == read_json(fresh / "detections.json")
    assert {row["file_name"] for row in rows} - {"c.png"} == {"b.png", "more/b.png"}


def test_a_picture_that_is_cut_short_is_not_finished(photos):
    predict(photos, "whole")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    size = (photos.parent / "whole/pictures/a.jpg").stat().st_size
    resource.setrlimit(resource.RLIMIT_FSIZE, (size - 1, limits[1]))
    try:
        with pytest.raises(SystemExit, match="the disk is full, so .*jpg"):
            predict(photos)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(photos.parent.glob("run/pictures/*"))


def test_a_sweeps_plot_is_not_a_photo(photos):
    before = find_images(photos)
    with pytest.raises(SystemExit, match="give model="):
        run("predict", "-m", f"run_dir={photos / 'sweep'}")
    shutil.copy(photos / "a.png", photos / "sweep/sweep.png")
    assert find_images(photos) == before


def test_all_new_photos_at_the_same_path_are_another_run(photos):
    (photos / "b.png").unlink()
    predict(photos)
    before = contents(photos.parent / "run/pictures")
    Image.new("RGB", (40, 30)).save(photos / "a.png")
    with pytest.raises(SystemExit, match="a run with other"):
        predict(photos)
    assert contents(photos.parent / "run/pictures") == before


def test_no_two_photos_share_an_id(tmp_path):
    names = "a.png", "A.jpg", "a.png.jpg", "b.png", "sub/c.png"
    found = predicting._photos([tmp_path / name for name in names], tmp_path)
    assert [photo.image_id for photo in found] == ["a.png", "A.jpg", "a.png.jpg", "b", "c"]
    assert tuple(photo.file_name for photo in found) == names


def test_ctrl_c_prints_one_line_and_keeps_finished_images(photos):
    for number in range(200):
        shutil.copy(photos / "a.png", photos / f"x{number}.png")
    process = start(
        "predict",
        *prediction(photos),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    folder = photos.parent / "run"
    while process.poll() is None and not any(folder.glob(".finished/*.json")):
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)
    (line,) = finish(process, 128 + signal.SIGINT).splitlines()
    assert line == f"Stopped. To continue, run the same command with run_dir={folder}"
    for file in photos.glob("x*"):
        file.unlink()
    assert len(predict(photos)) < 2
    assert {row["image_id"] for row in read_json(folder / "detections.json")} == {"a", "b"}
