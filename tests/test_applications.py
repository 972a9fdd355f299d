"""Video, counts, crops, and what programs pass to a model and get back."""

import csv
import io
import itertools
import math
import shutil
import weakref
from dataclasses import replace
from functools import partial

import av
import numpy as np
import pytest
import torch
from commands import ROOT, read_json, run
from PIL import Image

import detect
from detect.data import find_images
from detect.data.video import Video
from detect.model.checkpoint import load_model, save_model
from detect.model.exclusion import Exclusion
from detect.runs.pictures import class_folders
from detect.spreadsheets import write_csv
from detect.structures import Detections
from detect.threads import streamed

MODELS = ROOT / "tests/models/format1"
SCENE = MODELS / "scene.png"
PIXELS = np.array(Image.open(SCENE).convert("RGB"))


@pytest.fixture(scope="module")
def model():
    return detect.load(MODELS / "midlevel.ckpt")


def film(path, frames, degrees=0, flip=False, **options):
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream("libx264", 10, {"crf": "10", "preset": "veryfast"})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        if degrees or flip:
            stream.set_display_rotation(degrees, hflip=flip)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame.copy(), "rgb24")))
        container.mux(stream.encode(None))
    return path


def noise(count):
    return list(np.random.default_rng(0).integers(0, 256, (count, 32, 48, 3), np.uint8))


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def predict(source, folder, *settings):
    places = f"model={MODELS}/midlevel.ckpt", f"source={source}", f"run_dir={folder}"
    run("predict", *places, "threshold=0.1", *settings)


@pytest.mark.parametrize(("degrees", "flip"), [(0, 0), (90, 0), (180, 0), (-90, 0), (90, 1)])
def test_a_video_is_turned_as_a_player_turns_it(degrees, flip, tmp_path):
    stored = np.rot90(PIXELS[:, ::-1] if flip else PIXELS, -degrees // 90)
    file = film(tmp_path / "phone.mov", [stored], degrees, bool(flip))
    for turn, expected in (True, PIXELS), (False, stored):
        (frame,) = Video(file, turn=turn)
        assert np.abs(frame.pixels.astype(int) - expected).mean() < 6


@pytest.mark.parametrize(("name", "options"), [("a.mkv", {}), ("a.mp4", {"movflags": "faststart"})])
def test_a_damaged_tail_keeps_the_frames_before_it(name, options, tmp_path):
    whole = Video(file := film(tmp_path / name, noise(40), **options))
    frames = list(whole)
    assert [frame.seconds for frame in frames] == pytest.approx(np.arange(40) / 10)
    assert whole.damage is None
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    kept = list(cut := Video(file))
    assert 15 < len(kept) < 22
    assert np.array_equal(kept[12].pixels, frames[12].pixels)
    assert f"follows frame {len(kept) - 1}" in cut.damage


def test_a_folder_of_photos_and_videos(model, tmp_path, capsys):
    (source := tmp_path / "card").mkdir()
    shutil.copy(SCENE, source / "clip.png")
    Image.new("RGB", (40, 30)).save(source / "=blank.png")
    film(source / "clip.mov", [np.rot90(PIXELS)] * 3, -90)
    (source / "broken.mp4").write_text("not a video")
    predict(source, out := tmp_path / "run", "stride=2", "crops=true")

    expected = model.detect(SCENE, 0.1)
    header, *counts = table(out / "counts.csv")
    assert header == ["file", "frame", *model.classes]
    names = [["'=blank.png", ""], ["clip.mov", "0"], ["clip.mov", "2"], ["clip.png", ""]]
    assert [row[:2] for row in counts] == names
    assert set(counts[0][2:]) == {"0"}
    assert counts[3][2:] == [str(count) for count in expected.counts.values()]
    rows = read_json(out / "detections.json")
    assert len(rows) == sum(int(count) for row in counts for count in row[2:])
    best = next(row for row in rows if row.get("frame") == 2)
    assert (best["image_id"], best["seconds"]) == ("clip.mov_000002", pytest.approx(0.2))
    assert best["bbox"][:2] == pytest.approx(expected.boxes[0, :2].tolist(), abs=8)
    assert list(read_json(out / "skipped.json")) == [str(source / "broken.mp4")]

    drawn = list(Video(out / "pictures/clip.mov.mp4"))
    assert [frame.seconds for frame in drawn] == pytest.approx([0, 0.2])
    assert 1 < np.abs(drawn[1].pixels.astype(int) - PIXELS).mean() < 20
    assert len(list(out.glob("crops/*/*.jpg"))) == len(rows)
    crop = Image.open(out / f"crops/{expected.names[0]}/clip.0.jpg")
    assert crop.size == expected.crops()[0].size
    assert len(find_images(tmp_path, videos=True)) == 4

    predict(source, out, "stride=2", "crops=true")
    assert "Keeping 3" in capsys.readouterr().out
    assert read_json(out / "detections.json") == rows
    (source / "clip.mov").unlink()
    predict(source, out, "stride=2", "crops=true")
    assert not list(out.rglob("clip.mov*"))


def test_a_damaged_video_is_reported_by_the_command_and_in_python(model, tmp_path):
    file = film(tmp_path / "a.mkv", noise(40))
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    predict(file, tmp_path / "run", "stride=12")
    assert [row[1] for row in table(tmp_path / "run/counts.csv")] == ["frame", "0", "12"]
    assert "cut short" in read_json(tmp_path / "run/skipped.json")[str(file)]
    with pytest.warns(match="cut short"):
        assert [found.frame for found in model.stream(file, stride=12)] == [0, 12]
    with pytest.raises(detect.InputError, match="is a video; loop over model.stream"):
        model.detect(file)


def test_names_stay_text_and_stay_in_their_folder(tmp_path):
    write_csv(tmp_path / "a.csv", ["=1+1", "café, b"], [["-x", -1], [" @x", None]])
    assert table(tmp_path / "a.csv") == [["'=1+1", "café, b"], ["'-x", "-1"], ["' @x", ""]]
    folders = class_folders(("cat", "Cat", "a/b", "a_b", "..", "nul", "猫"))
    assert folders == ["cat", "Cat_", "a_b", "a_b_", "__", "nul_", "猫"]


def test_every_kind_of_source_gives_the_same_boxes(model, tmp_path):
    shutil.copy(SCENE, tmp_path / "a.png")
    find, blue_first = partial(model.detect, threshold=0.1), PIXELS[..., ::-1]
    expected = find(PIXELS)
    assert len(expected)
    with SCENE.open("rb") as file:
        results = [find(SCENE.read_bytes()), find(file)]
    results += find(tmp_path) + find(PIXELS[None])
    results += find(iter([blue_first, io.BytesIO(SCENE.read_bytes())]), bgr=True)
    assert len(results) == 6
    for found in results:
        torch.testing.assert_close(found.boxes, expected.boxes)
    assert results[2].file == tmp_path / "a.png"


def test_an_endless_stream_may_reuse_its_buffer_and_is_not_kept(model, monkeypatch):
    monkeypatch.setattr("detect.api.workers", lambda _: 2)

    def camera(buffer):
        for number in itertools.count():
            buffer[:] = number
            yield buffer

    results, held = model.stream(camera(np.zeros((16, 16, 3), np.uint8)), stride=2), []
    for number, found in zip(range(0, 16, 2), results):
        assert (found.pixels() == number).all()
        held.append(weakref.ref(found.pixels()))
    assert held[0]() is None


def test_a_stream_reads_little_ahead_and_yields_what_came_before_an_error():
    taken, cores = [], torch.get_num_threads()

    def items():
        for number in range(20):
            taken.append(number)
            yield number
        raise KeyError

    results = streamed(abs, items(), 2)
    assert (next(results), len(taken), torch.get_num_threads()) == (0, 4, cores)
    assert list(itertools.islice(results, 19)) == list(range(1, 20))
    with pytest.raises(KeyError):
        next(results)


def test_crops_and_how_a_result_reads(model):
    found = model.detect(SCENE, -math.inf)[:2]
    boxes = torch.tensor([[10.5, 20, 30.2, 40], [0, 0, 4, 4]])
    found = replace(found, boxes=boxes, labels=torch.tensor([1, 1]))
    assert np.array_equal(found.crops()[0], PIXELS[20:40, 10:31])
    assert found.crops(margin=0.5)[1].size == (6, 6)
    assert repr(found) == f"<Result: 2 {model.classes[1]} in scene.png, 256x192>"
    assert repr(found[:0]).startswith("<Result: nothing in")
    assert (found[:0].crops(), len(found), len(list(found))) == ([], 2, 2)
    assert repr(model).startswith("<Model: Mid-level Elements on HOG, for ")
    with pytest.raises(detect.InputError, match="no masks"):
        found.full_masks()


def test_full_masks_and_supervision(model):
    found = model.detect(SCENE, 0.1)[:1]
    half = torch.tensor([[[True, False]] * 2])
    found = replace(found, boxes=torch.tensor([[10.0, 20, 30, 50]]), masks=half)
    (mask,) = found.full_masks()
    assert mask.shape == found.size
    assert mask[20:50, 10:20].sum() == mask.sum() == 300
    pytest.importorskip("supervision")
    theirs = found.to_supervision()
    assert (theirs.area.tolist(), theirs["class_name"].tolist()) == ([300], found.names)
    assert theirs.confidence.tolist() == found.confidences.tolist()
    assert len(found[:0].to_supervision()) == 0


def test_an_object_keeps_its_more_confident_class_unless_the_labels_share_boxes(device):
    data, box = detect.read_dataset("demo", split="test"), [0.0, 0, 20, 20]

    def labelled(*labels):
        boxes, crowd = torch.tensor([box] * len(labels)), torch.zeros(len(labels), dtype=torch.bool)
        return replace(data[0], boxes=boxes, labels=torch.tensor(labels), crowd=crowd)

    samples = [labelled(0), labelled(1), labelled(2)] * 60 + [labelled(1, 2)] * 9 + [labelled(0, 1)]
    exclusion = Exclusion.fit(replace(data, samples=samples, classes=tuple("abc"))).to(device)

    def kept(labels, confidences, other=box):
        found = Detections(torch.tensor([box, other]), torch.ones(2), torch.tensor(labels), ())
        return exclusion(replace(found, confidences=torch.tensor(confidences))).labels.tolist()

    assert kept([0, 1], [0.6, 0.7]) == [1]
    assert kept([1, 0], [0.6, 0.6]) == [0]
    assert kept([1, 2], [0.6, 0.7]) == [1, 2]
    assert kept([0, 1], [0.6, 0.7], other=[5, 5, 15, 15]) == [0, 1]


def test_a_stored_model_excludes_classes_unless_it_is_of_format_1(model, tmp_path):
    detector = load_model(MODELS / "midlevel.ckpt")
    assert detector.exclusion is None
    rivals = ~torch.eye(len(model.classes), dtype=torch.bool)
    save_model(replace(detector, exclusion=Exclusion(rivals)), tmp_path / "model.ckpt")
    new, before = detect.load(tmp_path / "model.ckpt"), model.detect(SCENE, -9)
    assert len(new.detect(SCENE, -9)) < len(before) == len(new.detect(SCENE, -math.inf))
