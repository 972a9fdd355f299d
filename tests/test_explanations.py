import math
from dataclasses import replace

import pytest
import torch
from commands import ROOT, build, runner

import detect
from detect.data.demo import demo_dataset
from detect.devices import profile
from detect.drawing.canvas import Canvas, to_pil
from detect.features import FeatureMap
from detect.features.averages import Averaging
from detect.features.contributions import cell_contributions
from detect.features.layouts import PYRAMID
from detect.structures import Detections
from detect.training.labelled import remember_objects

MODELS = ROOT / "tests/models/format1"


@pytest.mark.parametrize("box", [(21, 13, 48, 37), (-9, 30, 20, 70)], ids=["inside", "border"])
def test_a_cell_contributes_what_the_score_loses_without_it(box, device):
    random, box = torch.Generator().manual_seed(0), torch.tensor(box, device=device).float()
    level = FeatureMap(torch.randn(6, 8, 5, generator=random).to(device), (0, 0, 80, 60))
    layouts = (torch.rand(2, 3, 18, 18, generator=random) > 0.6).to(device)
    weights = torch.randn(2, 15, generator=random).to(device)
    terms = cell_contributions(level, box, layouts, weights).values
    assert (terms[..., 1].abs().max() > 1e-3) == (box.min() < 0)  # For what is beyond the image.
    cells = terms.sum(2)

    def sums(values):
        return Averaging([replace(level, values=values)]).sums(box.expand(2, 1, 4), layouts)[
            :, 0, 0
        ]

    whole = sums(level.values)
    scaled = weights.view(2, 3, 5) / whole.norm(dim=2, keepdim=True) / math.sqrt(3)
    for row, column in torch.cartesian_prod(torch.arange(6), torch.arange(8)).tolist():
        without = level.values.clone()
        without[row, column] = 0
        loss = ((whole - sums(without)) * scaled).sum()
        assert cells[row, column].item() == pytest.approx(loss.item(), abs=5e-3)  # Float16 on CUDA.


@pytest.mark.parametrize("method", ["arpool", "midlevel"])
def test_the_cells_and_the_bias_add_up_to_the_score(method):
    model = detect.load(MODELS / f"{method}-dinov2.ckpt")
    found = model.detect(MODELS / "scene.png", -math.inf)[:4]
    rounding = max(1e-4, 2 * torch.finfo(profile(model.device).fast_dtype).eps)
    for why, score in zip(found.explain(), found.scores.tolist()):
        total = why.cells.contributions.sum().item() + why.cells.bias
        assert total == pytest.approx(score, abs=rounding)
        assert why.cells.box.tolist() == pytest.approx([0, 0, *found.size[::-1]], abs=0.01)


def test_the_parts_and_the_exemplar_are_those_that_scored():
    model = detect.load(MODELS / "arpool.ckpt")
    head, model.detector = model.detector.head, replace(model.detector, refiners=[])
    head.vote, head.transfer = False, "score"
    count = head.exemplars.layouts.shape[1]
    grid = PYRAMID[torch.arange(count) % len(PYRAMID)].to(model.device)
    head.exemplars.layouts = grid.expand_as(head.exemplars.layouts).contiguous()
    best = model.detect(MODELS / "scene.png", -math.inf)[:3]
    head.transfer = "pose"
    found = model.detect(MODELS / "scene.png", -math.inf)[:3]
    for why, exemplar in zip(found.explain(), best.exemplars.tolist()):
        assert why.exemplar == exemplar
        assert torch.equal(why.parts[:, ::4, ::4], grid[:, 3:-3, 3:-3].cpu())


def test_a_false_alarm_cites_the_wrong_label(tmp_path):
    dataset = demo_dataset("train", 10)
    horse, robot = map(dataset.classes.index, ("horse", "robot"))
    image = next(image for image in dataset if horse in image.labels)
    number = image.labels.tolist().index(horse)
    wrong = replace(image, labels=image.labels.index_fill(0, torch.tensor(number), robot))
    dataset = replace(dataset, samples=[wrong if one is image else one for one in dataset])
    method = build("method=midlevel", "features.levels_per_octave=1", "proposals.limit=10")
    data = method.prepare(runner(tmp_path), dataset)
    alarm = Detections(
        image.boxes[[number]] + 3, torch.ones(1), torch.tensor([robot]), data.classes
    )
    cited = remember_objects(data).nearest(data.scenes[dataset.samples.index(wrong)], alarm)
    assert (cited[0].file, cited[0].box.tolist()) == (image.name, image.boxes[number].tolist())
    assert cited[0].similarity > cited[1].similarity + 0.2


def test_a_trained_model_cites_its_labels_in_the_picture_and_the_report(trained):
    (why,) = (
        detect.load(trained / "model.ckpt").detect(demo_dataset("test", 1)[0].source)[0].explain()
    )
    assert [one.file.startswith("train_") for one in why.neighbours] == [True] * 4
    assert why.picture.height > why.panels[0].image.height + why.neighbours[0].picture.height
    assert "Labelled in train_" in (trained / "report.html").read_text(encoding="utf-8")


def test_cells_are_drawn_where_they_lie_and_an_outline_hides_nothing():
    image = to_pil(torch.zeros(3, 100, 200, dtype=torch.uint8))
    canvas = Canvas(image.crop((100, 0, 200, 100)), corner=(100, 0))
    canvas.heat(torch.tensor([[0.0, 0, 1, 0], [0, 0, 0, -1]]), (0, 0, 200, 100))
    canvas.outline(torch.ones(4, 4, dtype=torch.bool), (160, 10, 190, 40), (0, 255, 0))
    picture = canvas.finish()
    (red, _, no_blue), (no_red, _, blue) = picture.getpixel((25, 25)), picture.getpixel((75, 75))
    assert min(red, blue) > 200
    assert no_red == no_blue == 0
    assert picture.getpixel((60, 25)) == (0, 255, 0)
    assert picture.getpixel((75, 25)) == (0, 0, 0)
