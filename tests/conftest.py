import os
from pathlib import Path

import pytest
import torch

if not torch.cuda.is_available():  # Before anything imports Triton.
    os.environ.setdefault("TRITON_INTERPRET", "1")

from commands import SMALL, run

from detect import devices
from detect.training import edges, heat, votes


@pytest.fixture(scope="session", autouse=True)
def small_fits():
    """Heat, votes and edges would add seconds to each run on a backbone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(heat, "CLUSTERS", 32)
        patch.setattr(heat, "CELLS", 4000)
        patch.setattr(votes, "VOTERS", 1500)
        patch.setattr(edges, "BOXES", 500)
        for module in votes, edges:
            patch.setattr(module, "PROJECTIONS", 96)
        yield


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    return torch.device(request.param)


@pytest.fixture
def like_a_gpu(monkeypatch):
    """The CPU works as a GPU does: with feeder threads, batches of images and float16 rows."""
    profile = devices.Profile(torch.float32, torch.float16, memory=2**34, feeders=2)
    measure = devices._measure
    monkeypatch.setattr(devices, "_measure", lambda d: profile if d.type == "cpu" else measure(d))


@pytest.fixture
def triton_device():
    """Where Triton's kernels run: a GPU, or else the CPU through its interpreter."""
    pytest.importorskip("triton")
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture(scope="session")
def real_data():
    if "DETECT_TEST_DATA" not in os.environ:
        pytest.skip("DETECT_TEST_DATA names no folder of real datasets")
    return Path(os.environ["DETECT_TEST_DATA"])


@pytest.fixture(scope="session")
def cache_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="session", params=["arpool", "midlevel"])
def trained(request, tmp_path_factory, cache_dir):
    """The folder of a small, finished run of each method on the demo, on a GPU if there is one."""
    folder = tmp_path_factory.mktemp(request.param, numbered=False)
    run("train", *SMALL[request.param], f"run_dir={folder}", f"cache_dir={cache_dir}")
    return folder


@pytest.fixture(scope="session")
def trained_on_cpu(trained, tmp_path_factory):
    if not torch.cuda.is_available():
        return trained
    root = tmp_path_factory.mktemp("cpu")
    places = f"run_dir={root / trained.name}", f"cache_dir={root / 'cache'}"
    run("train", *SMALL[trained.name], "trainer.accelerator=cpu", *places)
    return root / trained.name
