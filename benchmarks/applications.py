"""What an application pays: to start, for a video's frames, and under each ONNX runtime.

python benchmarks/applications.py start RUN/model.ckpt PHOTO
python benchmarks/applications.py video RUN/model.ckpt PHOTO
python benchmarks/applications.py runtimes RUN/model.ckpt PHOTO
python benchmarks/applications.py accuracy RUN/model.ckpt VOC_ROOT

Times are CPU seconds on one thread. `runtimes` also needs openvino and ultralytics.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import av
import numpy as np
import onnxruntime
import torch
from harness import ROOT, print_table
from PIL import Image

import detect
from detect.allocator import reuse_freed_memory
from detect.evaluation import evaluate
from detect.export import export_onnx
from detect.structures import Detections


def cost(*arguments: object, code: int = 0) -> tuple[float, float]:
    """The CPU seconds and peak GB of a Python process."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    line = [sys.executable, *map(str, arguments)]
    process = subprocess.Popen(line, env=os.environ | {"OMP_NUM_THREADS": "1"}, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != code:
        raise subprocess.CalledProcessError(process.returncode, line)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9


def predict(model: Path, source: Path) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        return cost(ROOT / "predict.py", f"model={model}", f"source={source}", f"run_dir={folder}")


def start(model: Path, photo: Path) -> None:
    commands = {
        "`import torch, timm`": partial(cost, "-c", "import torch, timm"),
        "`predict.py`, one photo": partial(predict, model, photo),
        "`--help`": partial(cost, ROOT / "predict.py", "--help"),
        "A mistyped key": partial(cost, ROOT / "predict.py", "sorce=x", code=1),
    }
    times = (f"{min(run()[0], run()[0]):.1f}" for run in commands.values())
    print_table(list(commands), [list(times)])


def video(model: Path, photo: Path) -> None:
    """A pan across the photo, as a video and as JPEG files."""
    pixels = np.asarray(Image.open(photo).convert("RGB").resize((256, 192)))

    def film(path: Path, count: int) -> Path:
        with av.open(str(path), "w") as container:
            stream = container.add_stream("libx264", 25, {"preset": "veryfast"})
            stream.codec_context.height, stream.codec_context.width = pixels.shape[:2]
            for number in range(count):
                frame = av.VideoFrame.from_ndarray(np.roll(pixels, number, 1), "rgb24")
                container.mux(stream.encode(frame))
            container.mux(stream.encode(None))
        return path

    with tempfile.TemporaryDirectory() as scratch:
        (photos := Path(scratch, "photos")).mkdir()
        for number in range(100):
            Image.fromarray(np.roll(pixels, number, 1)).save(photos / f"{number}.jpg")
        sources = {"100 photos": photos}
        sources |= {f"{n} frames": film(Path(scratch, f"{n}.mp4"), n) for n in (100, 1000)}
        rows = ([k, *(f"{v:.2f}" for v in predict(model, path))] for k, path in sources.items())
        print_table(["Source", "CPU s", "Peak GB"], rows)


def session(graph: bytes) -> Callable[[np.ndarray], list[np.ndarray]]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    run = onnxruntime.InferenceSession(graph, options).run
    return lambda image: run(None, {"image": image})


def runtimes(file: Path, photo: Path) -> None:
    os.environ["YOLO_OFFLINE"] = "true"
    sys.modules["openvino_telemetry"] = None  # OpenVINO then reports nothing to its makers.
    import openvino
    from ultralytics import YOLO

    model, image = detect.load(file, "cpu"), np.array(Image.open(photo).convert("RGB"))
    graph, core = export_onnx(model.detector), openvino.Core()
    compiled = core.compile_model(core.read_model(graph), "CPU", {"INFERENCE_NUM_THREADS": 1})
    runs = {"torch": model.detect, "onnxruntime": session(graph), "OpenVINO": compiled}
    for size in "ns":  # Their time does not depend on their weights.
        runs[f"YOLO11{size}, torch"] = partial(YOLO(f"yolo11{size}.yaml"), verbose=False)

    def seconds(run: Callable[[np.ndarray], object]) -> float:
        torch.set_num_threads(1)
        before = time.process_time()
        run(image)
        return time.process_time() - before

    rows = ([name, f"{min(seconds(run) for _ in range(4)):.2f}"] for name, run in runs.items())
    print_table(["Runtime", "CPU s"], rows)


def accuracy(file: Path, root: Path) -> None:
    model = detect.load(file, "cpu")
    data = detect.read_dataset("voc", root, split="test", classes=model.classes)
    run = session(export_onnx(model.detector, -math.inf))

    def by_graph(path: Path) -> Detections:
        outputs = run(np.asarray(Image.open(path).convert("RGB")))
        return Detections(*map(torch.from_numpy, outputs), model.classes)

    def row(name: str, find: Callable[[Path], Detections]) -> list[object]:
        metrics = evaluate(data, [find(image.source) for image in data]).metrics
        return [name, len(data), *(f"{metrics[key]:.2f}" for key in ("voc07_map", "coco_ap"))]

    finders = {
        "torch": partial(model.detect, threshold=-math.inf, scale="fit"),
        "onnxruntime": by_graph,
    }
    print_table(["Runtime", "Images", "mAP", "COCO AP"], (row(*pair) for pair in finders.items()))


def main() -> None:
    benchmarks = {one.__name__: one for one in (start, video, runtimes, accuracy)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("model", type=Path)
    parser.add_argument("source", type=Path)
    options = parser.parse_args()
    reuse_freed_memory()
    benchmarks[options.benchmark](options.model, options.source)


if __name__ == "__main__":
    main()
