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
from detect.arpool.pooling import Fc7Pooling
from detect.arpool.rows import score
from detect.devices import Profile, profile
from detect.features import Backbone, Extractor, Fc7, FeatureMap, backbone
from detect.features.fc7 import _fast_head
from detect.features.layouts import CONTEXT
from detect.features.weights import load_network
from detect.linear import Linear
from detect.scenes import Photo, Scene

RESNET = "resnet18.a1_in1k"
DINOV2 = "vit_small_patch14_dinov2.lvd142m"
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
    hub = Backbone(f"timm/{RESNET}", layer=-2, zoom=1).adapt(50, 190_000, device)
    (remote,), (local,) = (
        one([image.to(device)])[0] for one in (hub, replace(hub, weights=files[0]))
    )
    assert remote.values.shape == (13, 17, 256)
    torch.testing.assert_close(remote.values, local.values)
    with pytest.raises(detect.InputError, match="not the weights"):
        replace(hub, weights=files[1])([image.to(device)])


def test_tiles_join_into_the_whole_map(image, monkeypatch):
    features = Backbone(RESNET, layer=1, zoom=1).adapt(50, 190_000, CPU)
    monkeypatch.setattr(backbone, "TILE_CELLS", 999)
    ((whole,),) = features([image])
    monkeypatch.setattr(backbone, "TILE_CELLS", 24)
    monkeypatch.setattr(backbone, "TILE_MARGIN_CELLS", 8)
    ((tiled,),) = features([image])
    torch.testing.assert_close(tiled.values, whole.values, atol=0.1, rtol=0.03)  # Half precision.


def averaging_network(name, create=timm.create_model, **options):
    network = create(name, features_only=True, out_indices=options["out_indices"])
    for module in network.modules():
        if isinstance(module, torch.nn.Conv2d):
            module.weight.data.fill_(1 / module.weight[0].numel())
    return network


@pytest.mark.parametrize(("name", "layer"), [(RESNET, -2), ("inception_v3", 2), ("vgg11", 3)])
def test_cells_lie_where_the_map_says(name, layer):
    """With weights that are all equal, a square excites the cells around it symmetrically."""
    image = torch.full((3, 200, 331), 150, dtype=torch.uint8)
    marked = image.clone()
    marked[:, 80:120, 130:170] = 255
    load_network.cache_clear()
    with mock.patch("timm.create_model", averaging_network):
        features = Backbone(name, layer=layer, zoom=1).adapt(50, 1, CPU)
        (plain,), (level,), (flipped,) = features([image, marked, marked.flip(2)])
    load_network.cache_clear()
    heat = (level.values.float() - plain.values.float()).mean(2)
    x, y = ((heat.sum(axis) * (torch.arange(heat.shape[1 - axis]) + 0.5)).sum() for axis in (0, 1))
    centre = level.to_pixels(torch.stack([x, y, x, y]) / heat.sum())[:2]
    assert centre.tolist() == pytest.approx([150, 100], abs=2)
    torch.testing.assert_close(features.mirror(level).values, flipped.values, atol=0.05, rtol=0.05)


def test_a_transformers_last_norm_is_applied_on_request(image):
    plain, normed = (Backbone(DINOV2, zoom=0.3, norm=flag) for flag in (False, True))
    before, after = (one([image])[0][0].values.float() for one in (plain, normed))
    norm = timm.create_model(DINOV2, pretrained=True).norm
    torch.testing.assert_close(after, norm(before), atol=0.1, rtol=0.05)  # Half precision.
    assert not torch.allclose(after, before, atol=0.5)


def test_a_map_that_is_not_finite_is_refused(image):
    class Broken(Extractor):
        def extract(self, images):
            return [[FeatureMap(images[0].permute(1, 2, 0).sub(0.5).log(), (0, 0, 1, 1))]]

    class Huge(Backbone):
        def run(self, network, pixels):
            return super().run(network, pixels).float() * 1e6

    for features, message in (Broken(), "not numbers"), (Huge(RESNET, layer=0), "beyond float16"):
        with pytest.raises(detect.InputError, match=message):
            features([image])


def test_a_network_that_overflows_in_half_precision_runs_in_full(image, monkeypatch):
    class Overflowing(Backbone):
        def run(self, network, pixels):
            return super().run(network, pixels * 1e6) / 1e6

    monkeypatch.setattr("detect.devices._measure", lambda _: Profile(torch.float16))
    assert Overflowing(RESNET, layer=0, zoom=0.2)([image])[0][0].values.isfinite().all()


def test_a_failed_download_says_what_to_supply():
    load_network.cache_clear()
    with (
        mock.patch("timm.models._builder.load_state_dict_from_hf", side_effect=OSError("offline")),
        pytest.raises(detect.InputError, match=f"timm/{RESNET}.*offline.*features.weights=FILE"),
    ):
        Backbone(RESNET).adapt(50, 190_000, CPU)
    with pytest.raises(detect.InputError, match="no model called"):
        Backbone("resnet19").adapt(50, 190_000, CPU)
    with pytest.raises(detect.InputError, match="does not exist"):
        Backbone(RESNET, weights="nowhere.safetensors").adapt(50, 190_000, CPU)


def test_dinov2_takes_any_size(image, device):
    pyramids = Backbone(DINOV2, zoom=1)([image.to(device), image[:, :5, :9].to(device)])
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
    scene = Scene(
        Photo((192, 256)), (192, 256), device, [fc7], None, None, lambda *_: fc7([image])[0]
    )
    boxes = torch.tensor([[[0.0, 0, 256, 60], [10, 60, 130, 190]]] * 2, device=device)
    masks = torch.stack([CONTEXT, CONTEXT & CONTEXT[0]]).to(device)
    pooler, models = (
        Fc7Pooling([scene], fc7),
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
    assert scores(tmp_path)["mask_iou"] > scores(tmp_path)["mask_iou_baseline"] + 5
    assert (tmp_path / "model.ckpt").stat().st_size < 10e6
    model = detect.load(tmp_path / "model.ckpt")
    found = model.detect(image, -math.inf)[0]
    (why,) = found.explain()
    # The score rounds each cell's mixed responses, and the evidence does not.
    rounding = max(1e-4, 2 * torch.finfo(profile(model.device).fast_dtype).eps)
    for terms in filter(None, (why.evidence, why.cells)):
        total = terms.contributions.sum() + terms.bias
        assert total.item() == pytest.approx(found.scores.item(), abs=rounding)
    with pytest.raises(detect.InputError, match="not the weights"):
        detect.load(tmp_path / "model.ckpt", weights=files[1])
