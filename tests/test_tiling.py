"""Tiling, mostly around a detector of bright rectangles whose right answers are known exactly."""

import json
import math
import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from commands import ROOT, SMALL, build, read_json, run, runner, write_demo
from pycocotools import mask as coco_mask
from scipy import ndimage
from torchvision.ops import box_iou

import detect
from detect.api import Model
from detect.boxes import centres, sides
from detect.data import read_dataset
from detect.drawing.canvas import to_pil
from detect.model.calibration import Calibration
from detect.model.checkpoint import load_model
from detect.model.detector import Detector
from detect.model.framing import Framing
from detect.model.frontend import Frontend
from detect.model.head import Head, Scorer
from detect.model.seams import in_core
from detect.model.suppression import Suppression
from detect.model.tiling import Tiling
from detect.proposals import Proposer
from detect.proposals.file import FileProposals
from detect.structures import Dataset, Detections, Regions, Sample
from detect.training.passes import photo
from detect.training.tiles import as_trained, choose_framing, tiles_of

CPU = torch.device("cpu")
USUAL = Tiling(300 * 300, 64, 300 * 300, 300, 1.0, [[math.log(40), 0.1]])
"""Trained on photos of 300x300 with objects of 40 px."""
seen = []


class Blobs(Proposer):
    def forward(self, scene):
        slices = ndimage.find_objects(ndimage.label(scene.pixels()[0].numpy() > 127)[0])
        boxes = [[x.start, y.start, x.stop, y.stop] for y, x in slices]
        return Regions.from_boxes(scene.size, torch.tensor(boxes).float().view(-1, 4))


class AnyProposal(Head, Scorer):
    """Fires on each proposal of over 20 px, even a piece, and puts a keypoint at its centre."""

    def forward(self, scene):
        seen.append(scene.size)
        boxes = scene.regions().boxes
        boxes = boxes[sides(boxes).amax(1) > 20]
        points = F.pad(centres(boxes), (0, 1), value=2)[:, None]
        labels = torch.zeros(len(boxes), dtype=torch.int64)
        found = Detections(boxes, labels + 1.0, labels, self.classes, boxes, keypoints=points)
        scorer = Scorer()
        scorer.scene, scorer.candidates = scene, lambda: found
        return scorer


class NoMaps(Frontend):
    def extract(self, scenes):
        pass


def model(tiling=USUAL, proposer=None):
    frontend = NoMaps(Framing(), [], proposer or Blobs(), tiling)
    parts = AnyProposal(("box",)), [], Suppression(0.3, support=0.01), Calibration({"box": 0.0})
    seen.clear()
    return Model(Detector(frontend, *parts, {"box": 1}, {}, {}, torch.zeros(0)), CPU)


def painted(size, boxes):
    image = torch.zeros(3, *size, dtype=torch.uint8)
    for x1, y1, x2, y2 in boxes.long().tolist():
        image[:, y1:y2, x1:x2] = 255
    return image


def scattered(size, step=97, side=40, seed=0):
    """Squares on a shaken lattice, so that they meet the seams in every way."""
    corners = torch.cartesian_prod(*(torch.arange(0, n - step, step) for n in size[::-1]))
    corners += torch.randint(step - side - 8, corners.shape, generator=torch.manual_seed(seed))
    return torch.cat([corners, corners + side], 1).float()


def assert_each_found_once(found, boxes, iou=0.9):
    assert len(found) == len(boxes)
    assert box_iou(boxes, found.boxes).amax(1).min() > iou


@pytest.mark.parametrize("seed", range(20))
def test_a_grid_covers_the_photo_and_each_small_object_is_whole_in_its_one_tile(seed):
    draw = np.random.default_rng(seed)
    size, scale = tuple(draw.integers(1, 2500, 2).tolist()), float(draw.uniform(0.2, 2))
    grid = USUAL.grid(size, scale)
    assert max(math.prod(tile.size) for tile in grid) < 1.03 * USUAL.tile_pixels
    assert len({tile.size for tile in grid}) == 1
    corners = torch.tensor(draw.uniform(0, 1, (300, 2)) * size[::-1]).float()
    ends = (corners + USUAL.overlap_px / scale - 2).minimum(torch.tensor(size[::-1]))
    boxes = torch.cat([corners, ends], 1)
    owned = torch.stack([in_core(boxes, tile, slack=0) for tile in grid])
    assert (owned.sum(0) == 1).all()
    windows = torch.tensor([tile.window for tile in grid])[owned.long().argmax(0)]
    assert (boxes[:, :2] >= windows[:, :2]).all() and (boxes[:, 2:] <= windows[:, 2:]).all()


@pytest.mark.parametrize("scale", ["auto", 1, 0.7, 1.5])
def test_objects_on_seams_are_found_once_with_their_keypoints(scale):
    boxes = scattered((900, 1200))
    found = model().detect(painted((900, 1200), boxes), scale=scale)
    assert_each_found_once(found, boxes)
    torch.testing.assert_close(found.keypoints[:, 0, :2], centres(found.boxes))
    assert max(map(math.prod, seen)) < 1.03 * USUAL.tile_pixels


def test_tiles_in_batches_give_the_same(like_a_gpu):
    boxes = scattered((900, 900))
    assert_each_found_once(model().detect([painted((900, 900), boxes)] * 2)[1], boxes)


@pytest.mark.parametrize("side", [100, 250, 450, 800])
def test_an_object_larger_than_the_overlap_or_a_tile_is_found_once_and_whole(side):
    boxes = torch.tensor([[205.0, 195, 205 + side, 195 + side], [20, 20, 60, 60]])
    assert_each_found_once(model().detect(painted((1100, 1200), boxes), scale=1), boxes)


def test_a_sharper_photo_gives_what_the_photo_gave_from_three_looks():
    boxes = scattered((300, 300))
    assert_each_found_once(model().detect(painted((1200, 1200), 4 * boxes)), 4 * boxes, 0.99)
    assert len(seen) == 3


def test_a_view_that_is_both_wider_and_sharper_is_found():
    boxes = 2 * scattered((600, 600))
    found = model().detect(painted((1200, 1200), boxes))
    assert_each_found_once(found, boxes)
    assert found.tiles[0, 4] / (found.tiles[0, 3] - found.tiles[0, 1]) == pytest.approx(0.5, 0.01)


def test_a_wider_view_is_searched_at_its_own_scale_though_one_tile_there_is_empty():
    boxes = scattered((600, 1200), 140, 30) + torch.tensor([0, 600, 0, 600])
    boxes = torch.cat([boxes, torch.tensor([[350.0, 20, 430, 100]])])
    image = painted((1200, 1200), boxes)
    image[1, :200, :200] = torch.randint(256, (200, 200), generator=torch.manual_seed(0))
    assert_each_found_once(model().detect(image), boxes)


def test_one_object_is_found_far_from_the_most_detailed_tile():
    boxes = torch.tensor([[1000.0, 1100, 1040, 1140]])
    image = painted((1200, 1200), boxes)
    image[1, :300, :300] = torch.randint(256, (300, 300), generator=torch.manual_seed(0))
    assert_each_found_once(model().detect(image), boxes)
    assert len(model().detect(torch.zeros_like(image))) == 0


@pytest.mark.parametrize(("size", "scale"), [((400, 400), "auto"), ((1200, 1200), "fit")])
def test_a_usual_or_fitted_photo_gets_one_look(size, scale):
    found = model().detect(painted(size, scattered(size)), scale=scale)
    assert seen == [Framing().size(size)] and found.tiles is None


@pytest.mark.parametrize("scale", ["big", 0, -1, True, None, math.nan, 100, [1]])
def test_a_wrong_scale_is_refused(scale):
    with pytest.raises(detect.InputError, match="scale must be auto, fit or a number"):
        model().detect(torch.zeros(3, 9, 9), scale=scale)


def test_a_files_proposals_land_where_they_are_in_the_photo(tmp_path):
    boxes = scattered((600, 900))[:20]  # Some tiles have none.
    rows = [{"file_name": "a.png", "bbox": [x, y, 40, 40]} for x, y, *_ in boxes.tolist()]
    (tmp_path / "boxes.json").write_text(json.dumps(rows))
    to_pil(painted((600, 900), boxes[:0])).save(tmp_path / "a.png")
    own = model(proposer=FileProposals(str(tmp_path / "boxes.json")))
    assert_each_found_once(own.detect(tmp_path / "a.png", scale=1.3), boxes, 0.999)


def test_a_model_of_format_1_warns_and_tiles_only_when_given_a_number():
    folder = ROOT / "tests/models/format1"
    old, image = detect.load(folder / "midlevel.ckpt", CPU), torch.zeros(3, 1500, 2000).byte()
    assert not old.detector.frontend.tiling.applies((1500, 2000), "auto")
    with pytest.warns(UserWarning, match="scale=NUMBER"):
        model(old.detector.frontend.tiling).detect(image)
    with warnings.catch_warnings(action="error"):
        model(old.detector.frontend.tiling).detect(image, scale="fit")
        assert len(seen) == 1
        model(old.detector.frontend.tiling).detect(image, scale=0.5)
        assert len(seen) > 1


def test_a_trained_model_finds_and_explains_objects_in_a_wide_view(trained):
    own = detect.load(trained / "model.ckpt")
    image = read_dataset("demo", split="test")[0].source
    height, width = image.shape[1:]
    wide = F.pad(image, (width // 4, 0, height // 2, 0), mode="replicate")
    alone, found = own.detect(image, -math.inf)[0], own.detect(wide, -math.inf, scale=1)
    assert found.tiles is not None
    expected = alone.boxes + torch.tensor([width // 4, height // 2] * 2)
    one = found[int((box_iou(found.boxes, expected)[:, 0] > 0.6).nonzero()[0])]
    (why,) = one.explain()
    if why.evidence is None:
        assert why.parts.any() and one.masks.any()
    else:
        total = why.evidence.contributions.sum() + why.evidence.bias
        assert total.item() == pytest.approx(one.scores.item(), abs=0.02)
        assert box_iou(why.evidence.boxes, one.boxes).max() > 0


def test_the_commands_take_a_scale(trained, tmp_path, cache_dir):
    data, file = write_demo(tmp_path / "data", 1, zoom=3), trained / "model.ckpt"
    common = f"model={file}", "scale=0.3333"
    run("predict", *common, f"source={tmp_path / 'data'}", f"run_dir={tmp_path / 'found'}")
    places = f"run_dir={tmp_path / 'scored'}", f"cache_dir={cache_dir}"
    run("evaluate", *common, *data, "data.test=all", *places)
    best = detect.load(file).detect(tmp_path / "data/0.png", scale=0.3333).scores[0].item()
    for folder in "found", "scored":
        rows = read_json(tmp_path / folder / "detections.json")
        assert max(row["score"] for row in rows) == pytest.approx(best, abs=0.01)
    assert load_model(file).frontend.tiling.usual_pixels is not None


def labelled(size, boxes, name="a"):
    image, flags = painted(size, boxes), torch.zeros(len(boxes), dtype=torch.bool)
    first = np.asfortranarray(painted(size, boxes[:1])[0].numpy() // 255)
    masks = coco_mask.encode(first), *[None] * (len(boxes) - 1)
    points = F.pad(centres(boxes), (0, 1), value=2)[:, None]
    return Sample(name, image, name * 32, size, boxes, flags.long(), flags, flags, masks, points)


def test_training_tiles_hold_each_object_once_with_its_labels():
    boxes = torch.cat([scattered((1500, 2000), 290, 30), torch.tensor([[2200.0, 900, 3500, 2500]])])
    dataset = Dataset([labelled((3000, 4000), boxes)], ("box",), (1,))
    framing, tiling = choose_framing(dataset)
    tiles = as_trained(dataset, tiling, seed=0)
    assert tiling.applies((3000, 4000), "fit") and framing.zoom == 1
    assert len(tiles) < len(tiling.grid((3000, 4000), 1))
    assert tiles_of([0], dataset, tiles) == list(range(len(tiles)))
    whole = [t.boxes[~t.difficult] + torch.tensor(photo(t).corner * 2) for t in tiles]
    assert sorted(torch.cat(whole).tolist()) == sorted(boxes.tolist())
    for tile in tiles:
        assert math.prod(framing.size(tile.size)) < 1.01 * framing.pixels
        assert framing.load(tile).equal(framing(painted(tile.size, tile.boxes)))
        own = ~tile.difficult
        torch.testing.assert_close(tile.keypoints[own, 0, :2], centres(tile.boxes[own]))
    ((tile, number),) = [(t, n) for t in tiles for n, mask in enumerate(t.masks) if mask]
    assert coco_mask.toBbox(tile.masks[number]).tolist() == [*tile.boxes[number, :2], 30, 30]


@pytest.mark.parametrize(("size", "side"), [((3000, 4000), 60), ((375, 500), 5)])
def test_photos_stay_whole_if_their_objects_are_visible_or_tiles_would_not_help(size, side):
    sample = replace(labelled((99, 99), torch.tensor([[0.0, 0, side, side]])), size=size)
    dataset = Dataset([sample], ("box",), (1,))
    framing, tiling = choose_framing(dataset)
    assert as_trained(dataset, tiling, seed=0) is dataset
    assert framing.size(size) == Framing.choose(dataset).size(size)


def test_training_in_tiles_finds_objects_that_framing_would_lose(tmp_path, monkeypatch):
    for module in "detect.model.framing", "detect.training.tiles":
        monkeypatch.setattr(f"{module}.USUAL_PIXELS", 40_000)
        monkeypatch.setattr(f"{module}.MOST_PIXELS", 40_000)
    size = 200, 1000  # Framed, the objects would have 13 px.
    photos = [labelled(size, scattered(size, 140, 30, seed), str(seed)) for seed in range(5)]
    method, dataset = build(*SMALL["midlevel"]), Dataset(photos[:4], ("box",), (1,))
    detector = method.fit(runner(tmp_path), dataset)
    assert detector.frontend.tiling.trained_in_tiles and detector.has_seen(photos).sum() == 4
    found = Model(detector, CPU).detect(photos[4].source, -math.inf)[: len(photos[4].boxes)]
    assert_each_found_once(found, photos[4].boxes, 0.7)
    neighbour = found[0].explain()[0].neighbours[0]
    assert neighbour.box.tolist() in photos[int(neighbour.file)].boxes.tolist()
    labels = torch.cat([one.boxes for one in dataset])
    assert sorted(detector.labelled.boxes.tolist()) == sorted(labels.tolist())
