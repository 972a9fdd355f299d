"""Time trained models through `predict.py`, `evaluate.py` and Python.

python benchmarks/interfaces.py VOC_ROOT RUN/model.ckpt ...
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

from harness import print_table, run_script, seconds
from PIL import Image

import detect

SIZES = (320, 240), (500, 375), (4000, 3000)


def measure(file: Path, root: Path, photos: list[Path], scratch: Path) -> list[str]:
    folder, listed = scratch / "photos", scratch / "photos.txt"
    folder.mkdir()
    for photo in photos:
        (folder / photo.name).symlink_to(photo.absolute())
    listed.write_text("\n".join(photo.stem for photo in photos))
    predict = partial(run_script, "predict.py", f"model={file}")
    one = predict(f"source={photos[0]}", f"run_dir={scratch / 'one'}")
    many = predict(f"source={folder}", f"run_dir={scratch / 'many'}")
    data = "data=voc", f"data.root={root}", f"data.test={listed}", f"cache_dir={scratch / 'cache'}"
    scored = run_script("evaluate.py", f"model={file}", *data, f"run_dir={scratch / 'scored'}")

    model, calls = detect.load(file), []
    for size in SIZES:
        Image.open(photos[0]).resize(size).save(scratch / "resized.jpg")
        call = partial(model.detect, scratch / "resized.jpg")
        calls.append(min(seconds(call), seconds(call)))
    commands = (f"{cost.seconds:.1f}" for cost in (one, many, scored))
    return [file.parent.name, *commands, *(f"{s:.2f}" for s in calls), f"{many.peak_gb:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="a dataset in VOC format with a test split")
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--images", type=int, default=10, help="the last so many test images")
    options = parser.parse_args()
    test = detect.read_dataset("voc", options.root, split="test")
    photos = [image.source for image in test.samples[-options.images :]]

    def row(file: Path) -> list[str]:
        with tempfile.TemporaryDirectory() as scratch:
            return measure(file, options.root, photos, Path(scratch))

    count = len(photos)
    commands = "predict.py, 1 image", f"predict.py, {count}", f"evaluate.py, {count}"
    calls = (f"Python, {width}×{height}" for width, height in SIZES)
    print_table(["Seconds", *commands, *calls, "Peak GB"], map(row, options.models))


if __name__ == "__main__":
    main()
