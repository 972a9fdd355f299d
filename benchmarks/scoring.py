"""CPU seconds to write, read, score and report a large set's detections.

python benchmarks/scoring.py 10000 100000
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from harness import print_table

from detect.evaluation import evaluate, read_detections, write_detections
from detect.report import write_report
from detect.structures import Dataset, Detections, Sample

CLASSES = tuple(f"class {number}" for number in range(1000))
OBJECTS, SIZE = 10, (480, 640)


def draw(images: int) -> tuple[Dataset, list[Detections]]:
    """Random objects, and a detection near each. A fifth of those have a random class."""
    torch.manual_seed(0)
    corners = 400 * torch.rand(images, OBJECTS, 2)
    boxes = torch.cat([corners, corners + 30 + 50 * torch.rand_like(corners)], 2)
    labels, others = torch.randint(len(CLASSES), (2, images, OBJECTS))
    pixels, no = torch.zeros(3, *SIZE, dtype=torch.uint8), torch.zeros(OBJECTS, dtype=torch.bool)
    rest = no, no, (None,) * OBJECTS, torch.zeros(OBJECTS, 0, 3)
    samples = [
        Sample(i, pixels, "", SIZE, boxes[i], labels[i], *rest, name=f"images/{i}.jpg")
        for i in range(images)
    ]
    found = zip(
        boxes + 12 * torch.rand_like(boxes) - 6,
        torch.rand(images, OBJECTS),
        labels.where(torch.rand(images, OBJECTS) < 0.8, others),
    )
    dataset = Dataset(samples, CLASSES, tuple(range(len(CLASSES))))
    return dataset, [Detections(*fields, CLASSES) for fields in found]


def measure(images: int, folder: Path) -> list[str]:
    dataset, detections = draw(images)
    seconds = []

    def timed(work: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        start = time.process_time()
        result = work(*arguments, **options)
        seconds.append(time.process_time() - start)
        return result

    path, ids = folder / "detections.json", dict(zip(CLASSES, dataset.category_ids))
    names = [f"{i}.jpg" for i in range(images)]
    timed(write_detections, path, range(images), [SIZE] * images, detections, ids, file_names=names)
    result = timed(evaluate, dataset, timed(read_detections, path, dataset))
    timed(write_report, folder / "report.html", dataset, result, result.metrics, "Large")
    return [f"{images:,}", *(f"{value:.1f}" for value in (*seconds, sum(seconds)))]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=int, nargs="+")
    with tempfile.TemporaryDirectory() as folder:
        rows = (measure(images, Path(folder)) for images in parser.parse_args().images)
        print_table(["Images", "Write", "Read", "Score", "Report", "All"], rows)
