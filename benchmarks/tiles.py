"""Check large images: a mosaic, an enlarged photo, and training on small discs."""

import argparse
import random
import resource
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from harness import build_run, print_table
from PIL import Image, ImageDraw
from torch import Tensor
from torchvision.ops import box_iou
from torchvision.utils import make_grid

import detect
from detect.api import Model
from detect.data import load_image
from detect.evaluation import evaluate
from detect.model.framing import resize
from detect.structures import Sample
from detect.training.passes import find_all

DISC_PX = 30


def measure(model: Model, image: Tensor, boxes: Tensor, labels: Tensor) -> Tensor:
    """The detections, the labelled objects that they find, and the CPU seconds."""
    start = time.process_time()
    found = model.detect(image)
    seconds = time.process_time() - start
    correct = (box_iou(boxes, found.boxes) > 0.5) & (labels[:, None] == found.labels)
    return torch.tensor([len(found), correct.any(1).sum(), seconds])


def peak_gb() -> str:
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f}"


def compare(model: Model, samples: Sequence[Sample]) -> Tensor:
    """`measure` of nine photos of one size, their mosaic, the first alone, and that enlarged."""
    photos, first = [load_image(one.source) for one in samples], samples[0]
    height, width = first.size
    alone = [measure(model, image, one.boxes, one.labels) for image, one in zip(photos, samples)]
    corners = torch.tensor([[n % 3 * width, n // 3 * height] * 2 for n in range(9)])
    boxes = torch.cat([one.boxes + corner for one, corner in zip(samples, corners)])
    labels = torch.cat([one.labels for one in samples])
    mosaic = measure(model, make_grid(photos, 3, padding=0), boxes, labels)
    sharper = resize(photos[0], (4 * height, 4 * width))
    enlarged = measure(model, sharper, 4 * first.boxes, first.labels)
    return torch.stack([torch.stack(alone).sum(0), mosaic, alone[0], enlarged])


def photo_rows(model: Model, samples: Sequence[Sample]) -> Iterator[list[str]]:
    """Over each nine of some photos with the model's classes. Brackets hold the first nine's."""
    model.detect(load_image(samples[-1].source))  # Kernels load at first use.
    groups = torch.stack([compare(model, samples[n : n + 9]) for n in range(0, len(samples), 9)])
    names = "Photos, one by one", "Their 3×3 mosaics", "The first of each", "Enlarged four times"
    for name, totals, firsts in zip(names, groups.sum(0).tolist(), groups[0].tolist()):
        yield [name, *(f"{total:.3g} ({first:.3g})" for total, first in zip(totals, firsts))]


def write_discs(root: Path, size: tuple[int, int], discs: int) -> None:
    """Nine images as a CSV dataset: seven to train on, and two to test."""
    draw = random.Random(0)
    for split, count in ("train", 7), ("test", 2):
        rows = []
        for name in (f"{split}{number}.png" for number in range(count)):
            picture = Image.new("RGB", size, (90, 110, 80))
            for _ in range(discs):
                x, y = (draw.randrange(side - DISC_PX) for side in size)
                ImageDraw.Draw(picture).ellipse((x, y, x + DISC_PX - 1, y + DISC_PX - 1), "red")
                rows.append(f"{name},{x},{y},{x + DISC_PX},{y + DISC_PX},disc\n")
            picture.save(root / name)
        (root / f"{split}.csv").write_text("".join(rows))


def disc_row(size: tuple[int, int], discs: int, settings: list[str]) -> list[object]:
    with tempfile.TemporaryDirectory() as root, tempfile.TemporaryDirectory() as cache:
        write_discs(Path(root), size, discs)
        start = time.process_time()
        run, method, data = build_run(
            *settings, "data=csv", f"data.root={root}", f"cache_dir={cache}"
        )
        detector, test = method.fit(run, data.train_set), data.test_set
        metrics = evaluate(test, find_all(run, "test", detector, test.samples).detections).metrics
    scores = (f"{metrics[key]:.1f}" for key in ("voc07_map", "coco_ap"))
    return ["{}×{}".format(*size), *scores, f"{time.process_time() - start:.0f}", peak_gb()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    checks = parser.add_subparsers(dest="check", required=True)
    photos = checks.add_parser("photos", help="mosaics of nine test photos, and one enlarged")
    photos.add_argument("model", type=Path, help="a model.ckpt that was trained on BCCD")
    photos.add_argument("bccd", type=Path, help="the BCCD dataset")
    photos.add_argument("--mosaics", type=int, default=8)
    discs = checks.add_parser("discs", help="train and test on small discs in large images")
    discs.add_argument("settings", nargs="*", help="as for train.py")
    discs.add_argument("--size", type=int, nargs=2, default=[4000, 3000], metavar=("W", "H"))
    discs.add_argument("--discs", type=int, default=12, help="in each image")
    options = parser.parse_args()
    if options.check == "discs":
        row = disc_row(tuple(options.size), options.discs, options.settings)
        print_table(("Images", "AP", "COCO AP", "CPU s", "Peak GB"), [row])
    else:
        test = detect.read_dataset("voc", options.bccd, split="test").samples[: 9 * options.mosaics]
        rows = photo_rows(detect.load(options.model), test)
        print_table(("Image", "Detections", "Objects found", "CPU s"), rows)
        print(f"Peak: {peak_gb()} GB")


if __name__ == "__main__":
    main()
