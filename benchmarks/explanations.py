"""Measure cell maps and masks: python benchmarks/explanations.py VOC_ROOT [SETTING...]

A model is trained on boxes alone, in images that have no mask. It is then run on those that have.
"""

import sys
from dataclasses import replace
from pathlib import Path

import torch
from pycocotools import mask as rle
from torchvision.ops import roi_align

import detect
from detect.boxes import place
from detect.cli import build_method, compose
from detect.data import load_image
from detect.evaluation import evaluate
from detect.evaluation.mistakes import Mistakes
from detect.runs.trainers import make_trainer
from detect.training.stages import Runner

CLASSES = ["bicycle", "car", "cat", "horse", "tvmonitor"]
TRAINING_IMAGES, BLANKED_DETECTIONS, TILES = 150, 12, 10


def peak_on_mask(why, mask) -> list[bool]:
    """Whether the centre of the strongest cell is on the mask, and whether any of it is."""
    rows, columns = why.cells.contributions.shape
    row, column = divmod(int(why.cells.contributions.argmax()), columns)
    cell = torch.tensor([column, row, column + 1, row + 1]) / torch.tensor([columns, rows] * 2)
    x1, y1, x2, y2 = place(cell, why.cells.box).round().long().tolist()
    covered = rle.decode(mask)[y1:y2, x1:x2]
    return [bool(covered[(y2 - y1) // 2, (x2 - x1) // 2]), bool(covered.any())]


def blanking_losses(model, one, why, random) -> list[float]:
    """What the scored box loses when the top fifth of its 100 tiles, or a random fifth, is grey."""
    values, (box,) = why.cells.contributions, one.proposals
    cells = (box - why.cells.box[:2].repeat(2)) / why.cells.box.view(2, 2).diff(dim=0).repeat(1, 2)
    cells = cells * torch.tensor(values.shape[::-1] * 2)
    shares = roi_align(values[None, None], [cells], TILES, aligned=True).flatten()

    def score(tiles: torch.Tensor) -> float:
        image = one.pixels().clone()
        for tile in tiles.tolist():
            row, column = divmod(tile, TILES)
            corners = place(torch.tensor([column, row, column + 1, row + 1]) / TILES, box)
            x1, y1, x2, y2 = corners.round().clamp(min=0).long().tolist()
            image[:, y1:y2, x1:x2] = 116
        scene = model.scene(one.photo, image)
        found = replace(one, boxes=one.proposals * scene.scale).to(model.device)
        return float(model.detector.head(scene).score(found))

    orders = shares.argsort(descending=True), torch.randperm(TILES**2, generator=random)
    whole = score(orders[0][:0])
    return [whole - score(order[: TILES**2 // 5]) for order in orders]


def main(root: str, *settings: str) -> None:
    train, test = (
        detect.read_dataset("voc", root, split=split, classes=CLASSES)
        for split in ("trainval", "test")
    )
    plain = [image for image in train if len(image.labels) and not any(image.masks)]
    config = compose("features=dinov2", *settings)
    run = Runner(make_trainer(), Path(config["cache_dir"]), 0)
    spaced = plain[:: max(1, len(plain) // TRAINING_IMAGES)][:TRAINING_IMAGES]
    model = detect.Model(
        build_method(config).fit(run, replace(train, samples=spaced)), run.root_device
    )

    peaks, losses, random = [], [], torch.Generator().manual_seed(0)
    for name, split in {"trainval": train, "test": test}.items():
        masked = replace(split, samples=[image for image in split if any(image.masks)])
        found = model.detect([load_image(image.source) for image in masked], -torch.inf)
        metrics = (evaluation := evaluate(masked, found)).metrics
        print(name, {key: round(v, 1) for key, v in metrics.items() if key.startswith("mask")})
        mistakes = Mistakes.of(masked, evaluation, model.detector.selector())
        objects = mistakes.matches.objects
        for row in mistakes.matches.correct.nonzero()[0]:
            target, one = mistakes.matches.targets[row], mistakes.detection(row)
            if mask := masked[objects.images[target]].masks[objects.rows[target]]:
                (why,) = one.explain()
                peaks.append(peak_on_mask(why, mask))
                if name == "test" and len(losses) < BLANKED_DETECTIONS:
                    losses.append(blanking_losses(model, one, why, random))
    centred, touching = torch.tensor(peaks).sum(0)
    print(f"Of {len(peaks)} peaks, {centred} are centred on the mask and {touching} touch it")
    top, chance = torch.tensor(losses).mean(0)
    print(f"Blanking the top fifth costs {top:.3f}, and a random fifth {chance:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
