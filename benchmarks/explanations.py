"""Measure cell maps and masks, with settings as for train.py:

    python benchmarks/explanations.py method=midlevel features=dinov2 data=voc data.root=VOC2007

A model is trained on boxes alone, in images that have no mask. It is then run on those that have.
"""

import argparse
from dataclasses import replace

import torch
from harness import build_run
from pycocotools import mask as rle

import detect
from detect.boxes import place, share_inside
from detect.data import load_image
from detect.evaluation import evaluate
from detect.evaluation.mistakes import Mistakes
from detect.training.examples import trainable
from detect.training.passes import find_all, photo

BLANKED_DETECTIONS, POINTING_PX = 70, 15


def cell_boxes(cells) -> torch.Tensor:
    """(H × W, 4) in whole pixels."""
    rows, columns = cells.contributions.shape
    corners = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).flip(1)
    fractions = torch.cat([corners, corners + 1], 1) / torch.tensor([columns, rows] * 2)
    return place(fractions, cells.box).round().long()


def peak_on_mask(why, mask) -> list[bool]:
    """Whether the strongest cell is centred on the mask, whether any of it is on the mask, and
    whether its centre is within the tolerance of the pointing game (Zhang et al., ECCV 2016).
    """
    x1, y1, x2, y2 = cell_boxes(why.cells)[why.cells.contributions.argmax()].tolist()
    x, y, pixels = (x1 + x2) // 2, (y1 + y2) // 2, torch.from_numpy(rle.decode(mask))
    distance = (pixels.nonzero() - torch.tensor([y, x])).float().norm(dim=1).min()
    return [bool(pixels[y, x]), bool(pixels[y1:y2, x1:x2].any()), bool(distance <= POINTING_PX)]


def blanking_losses(model, sample, one, why, random) -> list[float]:
    """What the score loses when the top fifth of the box's cells is grey, or a random fifth."""
    boxes, detector = cell_boxes(why.cells), model.detector
    inside = share_inside(boxes.float(), one.proposals)[:, 0] >= 0.5
    boxes, values = boxes[inside], why.cells.contributions.flatten()[inside]

    def score(cells: torch.Tensor) -> float:
        image = load_image(sample.source)
        for x1, y1, x2, y2 in boxes[cells].tolist():
            image[:, y1:y2, x1:x2] = 116
        scene = model.scene(photo(sample), image)
        scored, final = (
            replace(one, boxes=own * scene.scale).to(model.device)
            for own in (one.proposals, one.boxes)
        )
        return float(detector.head(scene).score(scored) + detector.edges.cells(scene, final).sum())

    orders = values.argsort(descending=True), torch.randperm(len(values), generator=random)
    whole = score(orders[0][:0])
    return [whole - score(order[: round(len(values) / 5)]) for order in orders]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--images", type=int, default=1000, help="to train on, at most")
    options = parser.parse_args()
    run, method, data = build_run(*options.settings)
    plain = [image for image in data.train_set if len(image.labels) and not any(image.masks)]
    train = replace(data.train_set, samples=plain[:: -(-len(plain) // options.images)])
    model = detect.Model(method.fit(run, trainable(train)[0]), run.root_device)

    losses = []
    for name, split in {"training": data.train_set, "test": data.test_set}.items():
        masked = replace(split, samples=[image for image in split if any(image.masks)])
        findings = find_all(run, "test", model.detector, masked.samples)
        metrics = (evaluation := evaluate(masked, findings.detections)).metrics
        print(name, {key: round(v, 1) for key, v in metrics.items() if key.startswith("mask")})
        mistakes = Mistakes.of(masked, evaluation, model.detector.selector())
        objects, random = mistakes.matches.objects, torch.Generator().manual_seed(0)
        peaks = []
        for row in mistakes.matches.correct.nonzero()[0]:
            target, one = mistakes.matches.targets[row], mistakes.detection(row)
            image = masked[index := int(objects.images[target])]
            if mask := image.masks[objects.rows[target]]:
                peaks.append(peak_on_mask(why := findings.explain(index, one), mask))
                if len(losses) < BLANKED_DETECTIONS:
                    losses.append(blanking_losses(model, image, one, why, random))
        centred, touching, pointing = torch.tensor(peaks).sum(0).tolist()
        print(f"Of {len(peaks)} peaks, {centred} are centred on the mask and {touching} touch it.")
        print(f"{pointing} are centred within {POINTING_PX} px of it")
    top, chance = torch.tensor(losses).mean(0)
    print(f"Over {len(losses)}, blanking the top fifth costs {top:.3f}, a random one {chance:.3f}")


if __name__ == "__main__":
    main()
