"""Check and time each Triton kernel, then train and predict with all five configurations.

    python benchmarks/gpu.py VOC2007

It takes under nine minutes on a GPU, and goes on after a failure. Without Triton, as on a CPU, it
times only each kernel's plain form.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import torch
import torch.nn.functional as F
from harness import ROOT, print_table, seconds
from torch import Tensor

from detect import devices
from detect.arpool.pooling import AveragePooling, CodePooling
from detect.features import FeatureMap
from detect.linear import Linear, fit_svr
from detect.midlevel.kernels import rectangle_maxima, respond
from detect.midlevel.pooling import band_spans

DEVICE = devices.choose_device("auto")
FAST = devices.profile(DEVICE).fast_dtype
EXTENT = 0, 0, 500, 375
CONFIGURATIONS = {
    "arpool, SIFT": "method=arpool",
    "arpool, fc7": "method=arpool features=fc7 method.exemplars=4",
    "arpool, DINOv2": "method=arpool features=dinov2",
    "midlevel, HOG": "method=midlevel",
    "midlevel, DINOv2": "method=midlevel features=dinov2",
}
Work = Callable[[], Tensor]


def unit_rows(*shape: int) -> Tensor:
    return F.normalize(torch.randn(shape), dim=-1).to(DEVICE)


def boxes(*shape: int) -> Tensor:
    corners = (torch.rand(*shape, 2, 2) * torch.tensor([470, 345])).sort(-2).values
    return (corners.flatten(-2) + torch.tensor([0, 0, 30, 30])).to(DEVICE)


def layouts(exemplars: int) -> Tensor:
    return (F.interpolate(torch.rand(exemplars, 14, 5, 5), 18, mode="bilinear") > 0.65).to(DEVICE)


def responses() -> Work:
    windows, elements = unit_rows(35_000, 256).to(FAST), (255 * unit_rows(2750, 256)).to(FAST)
    return lambda: respond(windows, elements)


def maxima() -> Work:
    grids = torch.tensor([[94 // n, 125 // n] for n in (1, 2, 4, 8)], device=DEVICE)
    pyramid = [FeatureMap(torch.zeros(*(grid + 5), 1, device=DEVICE), EXTENT) for grid in grids]
    values = torch.randint(256, (int(grids.prod(1).sum()), 2752), dtype=torch.uint8, device=DEVICE)
    return partial(rectangle_maxima, values, grids, band_spans(pyramid, boxes(2000), 6, 3))


def averages() -> Work:
    dense = FeatureMap(torch.randn(35, 46, 384).half().to(DEVICE), EXTENT)
    own, masks = boxes(100, 20), layouts(100)
    return lambda: AveragePooling([dense])(own, masks)


def codes() -> Work:
    weights, words = (torch.randint(top, (62, 83, 10)).to(DEVICE) for top in (256, 4096))
    sparse, own, masks = (
        FeatureMap(weights.byte(), EXTENT, words.short()),
        boxes(50, 20),
        layouts(50),
    )
    models = Linear(torch.randn(50, 14 * 4096), torch.zeros(50)).to(DEVICE)
    return lambda: CodePooling([sparse], 4096).scores(own, masks, models)


def solver() -> Work:
    rows = F.normalize(
        unit_rows(8, 4000, 64) @ unit_rows(64, 4096) + unit_rows(8, 4000, 4096), dim=2
    )
    targets = (rows[..., :64].sum(2) * 2).sigmoid()
    stored, costs = rows.to(devices.profile(DEVICE).row_dtype), torch.full_like(targets, 0.5)
    return lambda: fit_svr(stored, targets, costs, 0.05, tolerance=0.01)(rows[0])


KERNELS = {  # With the largest difference that rounding, or the solver's tolerance, allows.
    "Element responses": (responses, 1),
    "Maxima over rectangles": (maxima, 0),
    "Averages under masks": (averages, 0.005),
    "Codes under masks": (codes, 0.005),
    "Solver": (solver, 0.05),
}


def timed(work: Work) -> tuple[Tensor, float]:
    """The result, and the milliseconds of the best of three calls after the one that compiles."""

    def finished() -> None:
        work().flatten()[0].item()

    return work().float(), 1000 * min(seconds(finished) for _ in range(3))


def check_kernel(make: Callable[[], Work], tolerance: float) -> list[str]:
    torch.manual_seed(0)
    work = make()
    with mock.patch.object(devices, "_triton_starts", return_value=False):
        expected, plain = timed(work)
    if not devices.has_triton(DEVICE):
        return ["no Triton", "", f"{plain:.1f} ms"]
    found, fast = timed(work)
    if not (error := (found - expected).abs().max()) <= tolerance:
        raise ValueError(f"differs from its plain form by {error:g}")
    return [f"within {error:.1g}", f"{fast:.2f} ms", f"{plain:.2f} ms, {plain / fast:.1f}×"]


def command(script: str, *arguments: str) -> float:
    """Seconds in a process of its own, since a CUDA error spoils the one that meets it."""
    line, limit = [sys.executable, ROOT / script, *arguments], 80 if DEVICE.type == "cuda" else None
    return seconds(partial(subprocess.run, line, capture_output=True, check=True, timeout=limit))


def check_run(settings: str, root: Path, images: int) -> list[str]:
    data = f"data.root={root}", "data.classes=[car,cat]", f"data.images_per_class={images}"
    with tempfile.TemporaryDirectory() as scratch:
        run, listed = Path(scratch, "run"), Path(scratch, "test.txt")
        names = (root / "ImageSets/Main/test.txt").read_text().split()[: 2 * images]
        listed.write_text("\n".join(names))
        places = f"data.test={listed}", f"run_dir={run}", f"cache_dir={scratch}/cache"
        training = command(
            "train.py", *settings.split(), "data=voc", "data.train=trainval", *data, *places
        )
        photo = f"source={root}/JPEGImages/{names[0]}.jpg", f"run_dir={scratch}/found"
        predicting = command("predict.py", f"model={run}/model.ckpt", "explain=true", *photo)
        score = json.loads((run / "metrics.json").read_bytes())["voc07_map"]
    return [f"{score:.1f} mAP", f"train.py {training:.0f} s, predict.py {predicting:.0f} s", ""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="VOC2007, or a part of it with cars and cats")
    parser.add_argument("--images", type=int, default=15, help="of each class, to train on")
    parser.add_argument("--only", default="", help="the checks whose names hold this text")
    options, failed = parser.parse_args(), []
    checks = {name: partial(check_kernel, *kernel) for name, kernel in KERNELS.items()}
    for name, settings in CONFIGURATIONS.items():
        checks[name] = partial(check_run, settings, options.root.absolute(), options.images)

    def rows() -> Iterator[list[str]]:
        for name in (name for name in checks if options.only in name):
            try:
                yield [name, *checks[name]()]
            except Exception as error:
                output = getattr(error, "stderr", None)
                failed.append(f"{name}:\n{output.decode() if output else repr(error)}")
                yield [name, "FAILED", "", ""]

    print(torch.cuda.get_device_name(DEVICE) if DEVICE.type == "cuda" else "CPU")
    print_table(["Check", "Result", "Time", "Plain form"], rows())
    sys.exit("\n\n".join(failed) or 0)


if __name__ == "__main__":
    main()
