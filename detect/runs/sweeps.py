"""One table and one plot for all jobs of a sweep."""

import contextlib
import csv
import json
from collections import defaultdict
from pathlib import Path

import matplotlib
import rich
import yaml
from matplotlib.figure import Figure
from rich.table import Table
from rich.text import Text

from detect.files import atomic
from detect.runs.folder import run_id

METRICS = "voc07_map", "voc_map", "coco_ap"


def summarise(folder: Path) -> None:
    """Print the finished jobs under `folder`, and write `sweep.csv` and `sweep.png`."""
    scored = (file.parent for file in folder.glob("*/metrics.json"))
    jobs = [job for job in scored if job.name.isdecimal() and run_id(job)]
    jobs.sort(key=lambda job: int(job.name))
    if not jobs:
        return
    configs = [yaml.safe_load((job / "config.yaml").read_bytes()) for job in jobs]
    settings = [
        dict(item.partition("=")[::2] for item in config["overrides"]) for config in configs
    ]
    keys = list(dict.fromkeys(key for own in settings for key in own))
    swept = [key for key in keys if len({own.get(key) for own in settings}) > 1]
    values = [[own.get(key, "") for key in swept] for own in settings]
    metrics = [json.loads((job / "metrics.json").read_bytes()) for job in jobs]

    header = ["job", *swept, *METRICS, "seconds"]
    rows = [
        [job.name, *own, *(f"{m[key]:.1f}" for key in METRICS), f"{sum(m['seconds'].values()):.0f}"]
        for job, own, m in zip(jobs, values, metrics)
    ]
    with (
        atomic(folder / "sweep.csv") as scratch,
        scratch.open("w", encoding="utf-8", newline="") as file,
    ):
        csv.writer(file).writerows([header, *rows])
    table = Table(*header, box=rich.box.SIMPLE)
    for row in rows:
        table.add_row(*map(Text, row))
    rich.print(table)
    if swept:
        _plot(folder / "sweep.png", swept, values, [m["voc07_map"] for m in metrics])
    print(f"The sweep's table and plot are in {folder}")


def _plot(path: Path, swept: list[str], values: list[list[str]], scores: list[float]) -> None:
    """AP against the first swept setting, with a line for each combination of the others."""
    xs: list[str] | list[float] = [own[0] for own in values]
    with contextlib.suppress(ValueError):
        xs = [float(x) for x in xs]
    lines = defaultdict(list)
    for x, own, score in zip(xs, values, scores):
        label = ", ".join(f"{key}={value}" for key, value in zip(swept[1:], own[1:]))
        lines[label].append((x, score))
    with matplotlib.rc_context({"text.parse_math": False}):
        figure = Figure((6, 4), layout="constrained")
        axes = figure.add_subplot(xlabel=swept[0], ylabel="11-point mAP")
        for label, points in lines.items():
            axes.plot(*zip(*sorted(points)), marker="o", label=label)
        axes.grid(alpha=0.3)
        if len(swept) > 1:
            axes.legend()
        with atomic(path) as scratch:
            figure.savefig(scratch, format="png", dpi=130)
