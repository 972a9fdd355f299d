"""Beside fine-tuning: python benchmarks/detr.py BCCD

Both learn from the same few photos, on one core. DETR gets our CPU time, and then ten times that.
Loading libraries and weights is not counted. It needs transformers.
"""

import argparse
import contextlib
import io
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import torch
from harness import build_run, print_table
from torchvision.ops import box_convert
from torchvision.transforms.functional import normalize
from transformers import DetrForObjectDetection

from detect.data import load_image
from detect.evaluation import evaluate
from detect.structures import Dataset, Detections, Sample
from detect.training.passes import find_all

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def pixels(image: Sample) -> torch.Tensor:
    return normalize(load_image(image.source)[None] / 255, *IMAGENET)


def corner(image: Sample) -> torch.Tensor:
    return torch.tensor(image.size[::-1] * 2)


class Detr:
    """With its authors' learning rates and clipping, on one photo a step, mirrored at random."""

    def __init__(self, train: Dataset) -> None:
        self.classes, self.images, self.steps, self.seconds = train.classes, cycle(train), 0, 0.0
        self.network = DetrForObjectDetection.from_pretrained(
            "facebook/detr-resnet-50", num_labels=len(self.classes), ignore_mismatched_sizes=True
        )
        groups = [
            {"params": [own], "lr": 1e-5 if "backbone" in name else 1e-4}
            for name, own in self.network.named_parameters()
        ]
        self.optimiser = torch.optim.AdamW(groups, weight_decay=1e-4)

    def train_until(self, seconds: float) -> None:
        self.network.train()
        while self.seconds < seconds:
            start, image = time.process_time(), next(self.images)
            values, boxes = (
                pixels(image),
                box_convert(image.boxes / corner(image), "xyxy", "cxcywh"),
            )
            if torch.rand(1) < 0.5:
                values, boxes[:, 0] = values.flip(3), 1 - boxes[:, 0]
            labels = [{"class_labels": image.labels, "boxes": boxes}]
            self.network(values, labels=labels).loss.backward()
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), 0.1)
            self.optimiser.step()
            self.optimiser.zero_grad()
            self.steps, self.seconds = self.steps + 1, self.seconds + time.process_time() - start

    @torch.inference_mode()
    def detect(self, image: Sample) -> Detections:
        output = self.network.eval()(pixels(image))
        scores, labels = output.logits[0].softmax(1)[:, :-1].max(1)
        boxes = box_convert(output.pred_boxes[0], "cxcywh", "xyxy") * corner(image)
        return Detections(boxes, scores, labels, self.classes)[scores.argsort(descending=True)]


def rows(root: Path, images: int, test_images: int | None, cache: str) -> Iterator[list[str]]:
    settings = "method=midlevel", "features=dinov2", "data=voc", f"data.root={root}"
    run, method, data = build_run(*settings, f"cache_dir={cache}", "trainer.accelerator=cpu")
    train = replace(data.train_set, samples=data.train_set.samples[:images])
    test = replace(data.test_set, samples=data.test_set.samples[:test_images])

    def row(name: str, seconds: float, found: list[Detections]) -> list[str]:
        metrics = evaluate(test, found).metrics
        return [name, f"{seconds:.0f}", *(f"{metrics[k]:.1f}" for k in ("voc07_map", "coco_ap"))]

    with contextlib.redirect_stdout(io.StringIO()):
        method.features.network(run.root_device)
        start = time.process_time()
        model = method.fit(run, train, "quick")
        ours = time.process_time() - start
        found = find_all(run, "test", model, test.samples).detections
    yield row("`method=midlevel features=dinov2`", ours, found)
    detr = Detr(train)
    for factor in 1, 10:
        detr.train_until(factor * ours)
        yield row(f"DETR, {detr.steps} steps", detr.seconds, list(map(detr.detect, test)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--images", type=int, default=20, help="train on the first so many")
    parser.add_argument("--test-images", type=int, help="score only the first so many")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as cache:
        table = rows(options.root, options.images, options.test_images, cache)
        print_table(["Detector", "Training, CPU s", "mAP", "COCO AP"], table)


if __name__ == "__main__":
    main()
