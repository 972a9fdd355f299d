"""Running the commands, in this process or in another, with settings that take seconds."""

import csv
import json
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

from detect import cli
from detect.data import read_dataset
from detect.drawing.canvas import to_pil
from detect.runs.trainers import make_trainer
from detect.training.stages import Runner

ROOT = Path(__file__).parents[1]
SMALL = {
    "arpool": [
        "method=arpool",
        "data.images=24",
        "data.folds=1",
        "features.words=128",
        "method.exemplars=4",
        "method.N_train=20",
    ],
    "midlevel": [
        "method=midlevel",
        "data.images=24",
        "data.folds=1",
        "method.elements=30",
        "method.miner=means",
        "method.localisers=5",
        "method.window_cells=4",
        "method.dimensions=48",
        "features.levels_per_octave=2",
        "features.test_levels_per_octave=2",
    ],
}


def run(command, *arguments):
    script = str(ROOT / f"{command}.py")
    with mock.patch("sys.argv", [script, *arguments]), mock.patch("detect.cli.stop_at_once"):
        runpy.run_path(script, run_name="__main__")


def start(command, *arguments, **options):
    line = [sys.executable, ROOT / f"{command}.py", *arguments]
    return subprocess.Popen(
        line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )


def finish(process, code=0):
    try:
        output = process.communicate(timeout=400)[0]
    finally:
        process.kill()
    assert process.returncode == code, output
    return output


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def scores(folder):
    """A run's metrics without its timings."""
    return {
        key: value for key, value in read_json(folder / "metrics.json").items() if key != "seconds"
    }


def write_demo(root, images, rename=lambda name: name, zoom=1):
    """Save demo scenes as a CSV dataset. Objects whose new name is None go unlabelled."""
    root.mkdir(exist_ok=True)
    dataset, rows = read_dataset("demo", split="train"), []
    for number, image in enumerate(dataset.samples[:images]):
        picture, file = to_pil(image.source), f"{number}.png"
        picture.resize((round(picture.width * zoom), round(picture.height * zoom))).save(
            root / file
        )
        names = [rename(dataset.classes[label]) for label in image.labels]
        own = [
            [file, *box, name] for box, name in zip((image.boxes * zoom).tolist(), names) if name
        ]
        rows += own or [[file, "", "", "", "", ""]]
    with (root / "labels.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return ["data=csv", f"data.root={root}", "data.folds=1"]


def without_images(arguments):
    return [argument for argument in arguments if not argument.startswith("data.images")]


def build(*settings):
    """The method that `train.py` would build."""
    return cli.build_method(cli.compose(*settings))


def runner(cache, seed=0, device="cpu"):
    return Runner(make_trainer(accelerator=str(device)), cache, seed)
