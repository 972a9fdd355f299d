"""Images a second from files, proposals included, once a model is loaded.

python benchmarks/throughput.py PHOTOS RUN/model.ckpt ...
"""

import argparse
import io
import tempfile
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

from harness import print_table, seconds

import detect
from detect.allocator import reuse_freed_memory
from detect.api import Options
from detect.data import find_images
from detect.runs.folder import RunFolder
from detect.runs.pictures import Pictures
from detect.runs.predicting import predict


def measure(photos: list[Path], file: Path) -> list[str]:
    model = detect.load(file)
    first, second = (seconds(partial(model.detect, photos[0])) for _ in range(2))
    listed = seconds(partial(model.detect, photos))
    with tempfile.TemporaryDirectory() as scratch, redirect_stdout(io.StringIO()):
        folder = RunFolder(Path(scratch), {})
        drawn = seconds(partial(predict, model, photos, folder, Options(), Pictures()))
    rates = (f"{len(photos) / spent:.0f}" for spent in (listed, drawn))
    return [file.parent.name, f"{first:.2f}", f"{second:.3f}", *rates]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--images", type=int, default=1000, help="the last so many")
    options = parser.parse_args()
    reuse_freed_memory()
    print_table(
        ["Model", "First call, s", "One image, s", "A list, a second", "With pictures, a second"],
        map(partial(measure, find_images(options.photos)[-options.images :]), options.models),
    )


if __name__ == "__main__":
    main()
