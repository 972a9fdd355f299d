import math
from dataclasses import replace
from unittest import mock

import pytest
import timm
import torch
import torch.nn.functional as F
from commands import run, scores
from safetensors.torch import save_file
from torchvision.ops import roi_align

import detect
from detect.arpool.pooling import Fc7Pooler
from detect.arpool.rows import score
from detect.features import Backbone, Fc7, backbone
from detect.features.fc7 import _fast_head
from detect.features.layouts import CONTEXT
from detect.features.weights import load_network
from detect.linear import Linear
from detect.training.scenes import Scene

RESNET = "resnet18.a1_in1k"
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def image():
    return detect.read_dataset("demo", split="test")[0].source


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The hub's weights in a local file, and other weights."""
    folder = tmp_path_factory.mktemp("weights")
    for name, pretrained in ("same", True), ("other", False):
        save_file(
            timm.create_model(RESNET, pretrained).state_dict(), folder / f"{name}.safetensors"
        )
    return str(folder / "same.safetensors"), str(folder / "other.safetensors")


def test_the_hub_and_a_local_file_give_the_same_map(image, files, device):
    hub = Backbone(f"timm/{RESNET}", layer=-2, zoom=1).pinned(device)
    (remote,), (local,) = (
        one([image.to(device)])[0] for one in (hub, replace(hub, weights=files[0]))
    )
    assert remote.values.shape == (12, 16, 256)
    torch.testing.assert_close(remote.values, local.values)
    with pytest.raises(detect.InputError, match="not the weights"):
        replace(hub, weights=files[1])([image.to(device)])


def test_tiles_join_into_the_whole_map(image, monkeypatch):
    features = Backbone(RESNET, layer=1, zoom=1)
    ((whole,),) = features([image])
    monkeypatch.setattr(backbone, "TILE_CELLS", 24)
    monkeypatch.setattr(backbone, "TILE_MARGIN_CELLS", 8)
    ((tiled,),) = features([image])
    torch.testing.assert_close(tiled.values, whole.values, atol=0.1, rtol=0.03)  # Half precision.


def test_a_failed_download_says_what_to_supply():
    load_network.cache_clear()
    with (
        mock.patch("timm.models._builder.load_state_dict_from_hf", side_effect=OSError("offline")),
        pytest.raises(detect.InputError, match=f"timm/{RESNET}.*offline.*features.weights=FILE"),
    ):
        Backbone(RESNET).pinned(CPU)
    with pytest.raises(detect.InputError, match="no model called"):
        Backbone("resnet19").pinned(CPU)
    with pytest.raises(detect.InputError, match="does not exist"):
        Backbone(RESNET, weights="nowhere.safetensors").pinned(CPU)


def test_dinov2_takes_any_size(image, device):
    pyramids = Backbone("vit_small_patch14_dinov2.lvd142m", zoom=1)(
        [image.to(device), image[:, :5, :9].to(device)]
    )
    assert [level.values.shape for (level,) in pyramids] == [(14, 18, 384), (2, 2, 384)]


def test_pooled_fc7_is_most_like_the_warped_fc7_of_the_same_box(image, device):
    fc7, image = Fc7(rank=256), image.to(device)
    boxes = torch.tensor(
        [[0.0, 0, 256, 60], [10, 60, 130, 190], [130, 60, 250, 190]], device=device
    )
    pooled, warped = (
        fc7.over(fc7([image])[0])(boxes, boxes.new_zeros(3).long()),
        fc7.warped(image, boxes),
    )
    alike = F.normalize(pooled - pooled.mean(0)) @ F.normalize(warped - warped.mean(0)).T
    assert alike.argmax(1).tolist() == [0, 1, 2]
    assert replace(fc7, dense=True)([image])[0][0].values.shape == (6, 8, 4096)


def test_pooled_fc7_samples_each_map_as_roi_align_does(image, device):
    fc7 = Fc7(rank=256)
    maps = [level for (level,) in fc7([image[:, :90].to(device), image[..., :150].to(device)])]
    boxes = torch.tensor([[-40.0, 10, 200, 130], [30, 70, 190, 150]], device=device)
    fast = fc7.over(maps)(boxes, torch.arange(2, device=device))
    down, up, bias6, weights7, bias7 = (
        v.float() for v in _fast_head(fc7.network(boxes.device).pre_logits, 256)
    )
    for level, box, own in zip(maps, boxes, fast):
        pool5 = F.max_pool2d(level.values.permute(2, 0, 1)[None].float(), 2, 1, padding=1)
        cells = roi_align(pool5, [level.to_cells(box[None]) + 0.5], 7, 1, 1, aligned=True)
        fc6 = (up @ (down @ cells.permute(0, 2, 3, 1).flatten()) + bias6).relu()
        assert F.cosine_similarity(own, (weights7 @ fc6 + bias7).relu(), 0) > 0.999


def test_fc7_scores_are_those_of_its_rows(image, device):
    fc7, image = Fc7(rank=256), image.to(device)
    scene = Scene((192, 256), [fc7], lambda: image, list, lambda _: fc7([image])[0])
    boxes = torch.tensor([[[0.0, 0, 256, 60], [10, 60, 130, 190]]] * 2, device=device)
    masks = torch.stack([CONTEXT, CONTEXT & CONTEXT[0]]).to(device)
    pooler, models = (
        Fc7Pooler([scene], fc7),
        Linear(torch.randn(2, 4 * 4096), torch.ones(2)).to(device),
    )
    rows = pooler(boxes, masks)
    torch.testing.assert_close(rows.float().norm(dim=2).cpu(), torch.ones(2, 2), atol=2e-3, rtol=0)
    torch.testing.assert_close(
        pooler.scores(boxes, masks, models), score(rows, models), atol=5e-3, rtol=0
    )


@pytest.mark.parametrize(
    "settings",
    [
        "method=arpool method.exemplars=3",
        "method=arpool method.exemplars=3 method.matching=sift method.matching_words=64",
        "method=midlevel method.regions=5",
    ],
)
def test_training_on_a_backbone(settings, image, files, tmp_path, cache_dir):
    features = (
        "features=timm",
        f"features.name={RESNET}",
        "features.layer=-2",
        f"features.weights={files[0]}",
    )
    run(
        "train",
        *settings.split(),
        *features,
        "data.images=20",
        f"run_dir={tmp_path}",
        f"cache_dir={cache_dir}",
    )
    assert scores(tmp_path)["voc07_map"] > 60
    assert (tmp_path / "model.ckpt").stat().st_size < 10e6
    found = detect.load(tmp_path / "model.ckpt").detect(image, -math.inf)[0]
    if evidence := found.explain()[0].evidence:
        total = evidence.contributions.sum() + evidence.bias
        assert total.item() == pytest.approx(found.scores.item(), abs=1e-3)
    with pytest.raises(detect.InputError, match="not the weights"):
        detect.load(tmp_path / "model.ckpt", weights=files[1])
