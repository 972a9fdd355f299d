"""What the benchmarks share: building a run, measuring a process, and printing a table."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from detect import cli
from detect.data.module import DetectionData
from detect.runs.trainers import make_trainer
from detect.training.method import Method
from detect.training.stages import Runner

ROOT = Path(__file__).absolute().parents[1]


def build_run(*settings: str) -> tuple[Runner, Method, DetectionData]:
    """What `train.py` would use with these settings."""
    cli.reuse_freed_memory()
    config = cli.compose(*settings)
    run = Runner(make_trainer(**config["trainer"]), Path(config["cache_dir"]), config["seed"])
    return run, cli.build_method(config), cli.build(config, "data")


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_gb: float
    """Resident memory of the host."""


def run_script(script: str, *arguments: object, quiet: bool = True) -> Cost:
    """Run one of the project's scripts in a process of its own, start-up included."""
    line = [sys.executable, str(ROOT / script), *map(str, arguments)]
    start = time.perf_counter()
    process = subprocess.Popen(line, stdout=subprocess.DEVNULL if quiet else None)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, line)
    return Cost(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Markdown, each row as soon as it is ready."""
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
