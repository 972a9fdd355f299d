"""Time reading a large COCO set, and scoring a file of detections on it."""

import argparse
import io
import json
import os
import random
import tempfile
import time
from pathlib import Path

from harness import print_table, run_script
from PIL import Image

from detect.data import read_dataset

SIZE = 160, 120
BOXES_PER_IMAGE = 10


def generate(root: Path, images: int, classes: int) -> None:
    """Write the set, and `detections.json`, which has each box a little out of place."""
    draw = random.Random(0)
    (root / "images").mkdir(parents=True)
    picture = io.BytesIO()
    Image.new("RGB", SIZE, "teal").save(picture, "JPEG")
    records, annotations, detections = [], [], []
    for number in range(images):
        name = f"{number:06}.jpg"
        # Bytes after a JPEG's end make each file differ, so that none counts as a copy.
        (root / "images" / name).write_bytes(picture.getvalue() + name.encode())
        records.append({"id": number, "file_name": name, "width": SIZE[0], "height": SIZE[1]})
        for _ in range(BOXES_PER_IMAGE):
            x, y, width, height = (round(draw.uniform(10, 55), 2) for _ in range(4))
            row = {"image_id": number, "category_id": draw.randint(1, classes)}
            annotations.append(
                {**row, "id": len(annotations), "bbox": [x, y, width, height], "iscrowd": 0}
            )
            moved = [round(x + draw.uniform(-8, 8), 2), y, width, height]
            detections.append({**row, "bbox": moved, "score": round(draw.random(), 4)})
    categories = [{"id": number, "name": f"class {number}"} for number in range(1, classes + 1)]
    labels = {"images": records, "annotations": annotations, "categories": categories}
    (root / "test.json").write_text(json.dumps(labels))
    (root.parent / "detections.json").write_text(json.dumps(detections))


def measure(images: int, classes: int) -> list[str]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        generate(folder / "set", images, classes)
        start = time.process_time()
        read_dataset("coco", folder / "set")
        reading = time.process_time() - start
        start = sum(os.times()[2:4])
        cost = run_script(
            "evaluate.py",
            "data=coco",
            f"data.root={folder / 'set'}",
            f"detections={folder / 'detections.json'}",
            f"run_dir={folder / 'run'}",
        )
        scoring = sum(os.times()[2:4]) - start
    counts = [f"{count:,}" for count in (images, images * BOXES_PER_IMAGE, classes)]
    return [*counts, f"{reading:.0f}", f"{scoring:.0f}", f"{cost.peak_gb:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--classes", type=int, default=1000)
    options = parser.parse_args()
    header = "Images", "Boxes", "Classes", "Reading, CPU s", "`evaluate.py`, CPU s", "Peak GB"
    print_table(header, (measure(images, options.classes) for images in options.images))


if __name__ == "__main__":
    main()
