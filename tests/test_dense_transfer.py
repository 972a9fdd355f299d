from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from commands import build, runner
from pycocotools import mask as rle

from detect import InputError
from detect.evaluation import evaluate, mean_keypoints
from detect.evaluation.masks import encode_mask, stretch_mask
from detect.features import Extractor, FeatureMap
from detect.model.masks import follow_edges
from detect.structures import Dataset, Detections, Sample
from detect.training.dense import fit_dense_transfer, heat_targets

SIZE = 96
BODY, HEAD, SHADOW, GROUND = (200, 40, 40), (40, 40, 220), (30, 30, 30), (60, 180, 60)


class Colours(Extractor, kind="test_colours"):
    """A cell says how much of it has each of the four colours."""

    def extract(self, images):
        colours = images.new_tensor([BODY, HEAD, SHADOW, GROUND])[:, :, None, None] / 255
        near = ((images[:, None] - colours).abs().sum(2) < 0.3).float()
        maps = F.avg_pool2d(near, 4).permute(0, 2, 3, 1)
        return [[FeatureMap(values, (0, 0, SIZE, SIZE))] for values in maps]


def beetle(seed, masked):
    """A disc with a head, which its mask leaves out. Its shadow fills its box's lower corners."""
    random = np.random.default_rng(seed)
    (x, y), angle = random.integers(30, 66, 2), random.uniform(0, 2 * np.pi)
    head = x + 13 * np.cos(angle), y + 13 * np.sin(angle)
    ys, xs = np.mgrid[:SIZE, :SIZE] + 0.5
    disc, pixels = np.hypot(xs - x, ys - y) < 20, np.full((SIZE, SIZE, 3), GROUND, np.uint8)
    pixels[y : y + 20, x - 20 : x + 20], pixels[disc] = SHADOW, BODY
    on_head = np.hypot(xs - head[0], ys - head[1]) < 7
    pixels[on_head] = HEAD
    no = torch.zeros(1, dtype=torch.bool)
    return Sample(
        seed,
        torch.from_numpy(pixels).permute(2, 0, 1),
        f"{seed:024x}",
        (SIZE, SIZE),
        torch.tensor([[x - 20.0, y - 20, x + 20, y + 20]]).float(),
        no.long(),
        no,
        no,
        (rle.encode(np.asfortranarray(disc & ~on_head, np.uint8)) if masked else None,),
        torch.tensor([[[*head, 2], [0, 0, 0]]]).float(),
    )


def transfer(tmp_path, device, masked, confidence=1.0):
    """The metrics of masks and keypoints in the true boxes of unseen beetles."""
    train, test = (
        Dataset([beetle(seed, flag) for seed in seeds], ("beetle",), (1,))
        for seeds, flag in ((range(8), masked), (range(8, 14), True))
    )
    method = replace(build("method=midlevel", "proposals.limit=10"), features=Colours())
    run = runner(tmp_path, device=device)
    data = method.prepare(run, train)
    dense, scenes = fit_dense_transfer(data).to(device), method.prepare(run, test).scenes
    found, one = [], torch.ones(1)
    for index, image in enumerate(test):
        own = Detections(image.boxes, one, image.labels, test.classes, confidences=confidence * one)
        found.append(dense(own.to(device), scenes[index], (one < 0).to(device)).to("cpu"))
    assert not any(own.keypoints[:, 1].any() for own in found)  # It was never labelled.
    return evaluate(test, found, mean_keypoints(train)).metrics


def test_boxes_alone_give_masks_and_labelled_masks_give_better_ones(tmp_path, device):
    from_boxes, from_masks = (transfer(tmp_path, device, masked) for masked in (False, True))
    assert from_boxes["mask_iou"] > from_boxes["mask_iou_baseline"] + 8
    assert from_masks["mask_iou"] > from_boxes["mask_iou"] + 2
    assert from_boxes["keypoint_curve"]["recall"][10] == 100
    assert from_boxes["keypoint_baseline"]["keypoint_curve"]["recall"][10] < 50


def test_a_weak_box_gets_the_filled_box_and_the_mean_pose(tmp_path, device):
    metrics = transfer(tmp_path, device, False, confidence=0.01)
    assert metrics["mask_iou"] == metrics["mask_iou_baseline"]
    assert metrics["keypoint_curve"] == metrics["keypoint_baseline"]["keypoint_curve"]


def test_a_labelled_mask_decides_which_points_of_its_box_are_the_object():
    image = beetle(0, masked=True)
    points = image.boxes[0, :2] + torch.tensor([[20.0, 20], [1, 1], [-5, -5]])
    for masks, expected in ((image.masks, [1, 0, 0]), ((None,), [1, 1, 0])):
        assert heat_targets(replace(image, masks=masks), points, 1)[0][:, 0].tolist() == expected


def test_a_blurred_outline_moves_to_the_edge_of_the_colours():
    columns = torch.arange(24).expand(1, 1, 24, 24)
    colours, values = (columns < 10).float().expand(-1, 3, -1, -1), ((11 - columns) / 2).sigmoid()
    assert torch.equal(follow_edges(values, colours) > 0.5, columns < 10)


@pytest.mark.parametrize("box", [(3, 2, 15, 9), (-4, -4, 30, 30), (0, 0, 5, 12), (40, 3, 50, 9)])
def test_run_lengths_are_those_of_the_stretched_mask(box):
    noise = torch.rand(5, 5, generator=torch.Generator().manual_seed(0))
    for mask in (noise > 0.4, noise >= 0, noise < 0):
        whole = rle.encode(np.asfortranarray(stretch_mask(mask, box, (12, 20)), np.uint8))
        assert encode_mask(mask, box, (12, 20))["counts"] == whole["counts"].decode()


def test_only_a_dense_map_has_dense_transfer():
    assert build("method=midlevel", "features=dinov2").dense_transfer
    assert not build("method=arpool", "features=fc7").dense_transfer
    with pytest.raises(InputError, match="no dense map"):
        build("method=arpool", "method.dense_transfer=true")
