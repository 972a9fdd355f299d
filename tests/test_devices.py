"""What a GPU runs, on any machine: its threads, batches and number types, with no Triton."""

import threading
from unittest import mock

import pytest
import torch
from commands import SMALL, run, scores

from detect import devices
from detect.arpool import svr
from detect.midlevel import classifier
from detect.model.detector import Detector
from detect.training.cache import read_entry

RESNET = "features=timm features.name=resnet18.a1_in1k features.layer=-2 data.images=16"


@pytest.fixture
def no_triton(monkeypatch):
    monkeypatch.setattr(devices, "_triton_starts", lambda device: False)


def train(folder, *settings):
    run("train", *settings, f"run_dir={folder / 'run'}", f"cache_dir={folder / 'cache'}")
    return scores(folder / "run")


def test_training_as_on_a_gpu_without_triton(trained, like_a_gpu, no_triton, tmp_path):
    threads, detect = set(), Detector._detect

    def noting(*arguments):
        threads.add(threading.current_thread().name.partition("_")[0])
        return detect(*arguments)

    with mock.patch.object(Detector, "_detect", noting):
        metrics = train(tmp_path, *SMALL[trained.name])
    assert threads == {"feeder"}
    assert metrics["voc_map"] == pytest.approx(scores(trained)["voc_map"], abs=5)


@pytest.mark.parametrize("settings", ["method=arpool method.exemplars=2", "method=midlevel"])
def test_training_on_a_backbone_as_on_a_gpu(settings, like_a_gpu, no_triton, tmp_path):
    assert train(tmp_path, *f"{settings} {RESNET}".split())["voc_map"] > 60
    if "midlevel" in settings:
        file = next(tmp_path.glob("cache/examples/*/*.stage"))
        assert read_entry(file, torch.device("cpu"))[0].pooled.dtype == torch.float16


@pytest.mark.parametrize(
    ("method", "module", "name"), [("arpool", svr, "fit_svr"), ("midlevel", classifier, "fit_svm")]
)
def test_memory_does_not_decide_which_rows_are_trained_on(method, module, name, tmp_path):
    counts = []
    for memory in 2**24, 2**34:
        profile = devices.Profile(torch.float32, torch.float16, memory)
        with (
            mock.patch.object(devices, "_measure", return_value=profile),
            mock.patch.object(module, name, wraps=getattr(module, name)) as solver,
        ):
            small = *SMALL[method], "data.images=8", "method.exemplars=2" * (method == "arpool")
            train(tmp_path / str(memory), *filter(None, small), "trainer.accelerator=cpu")
        costs = (own for call in solver.call_args_list for own in call.args[2])
        counts.append(sum(int(own.count_nonzero()) for own in costs))
    assert counts[0] == pytest.approx(counts[1], rel=0.002)  # Rounding moves a few hard negatives.


@pytest.mark.parametrize(("capability", "error"), [((7, 5), None), ((9, 0), OSError("no gcc"))])
def test_triton_is_not_used_where_it_cannot_run(capability, error):
    triton = mock.Mock()
    triton.runtime.driver.active.get_current_target.side_effect = error
    with (
        mock.patch("torch.cuda.get_device_capability", return_value=capability),
        mock.patch.dict("sys.modules", triton=triton),
        pytest.warns(UserWarning, match="Triton cannot run"),
    ):
        assert not devices._triton_starts.__wrapped__(torch.device("cuda:0"))


def test_cuda_gets_the_index_of_the_callers_card():
    cards = {"is_available": lambda: True, "device_count": lambda: 2, "current_device": lambda: 1}
    with mock.patch.multiple("torch.cuda", **cards):
        chosen = [str(devices.choose_device(name)) for name in ("auto", "cuda", "cuda:0", "cpu")]
    assert chosen == ["cuda:1", "cuda:1", "cuda:0", "cpu"]


def test_large_products_agree_in_any_layout_and_under_vmap():
    values = torch.randn(2, 400, 600, generator=torch.Generator().manual_seed(0))
    left = values[0, :, :400]
    for right in values[1], values[1, :, 100:], values[1, :, :400].T:
        torch.testing.assert_close(devices.product(left, right), left @ right, atol=1e-3, rtol=0)
    mapped = torch.vmap(lambda rows: devices.product(rows, values[0].T))(values)
    torch.testing.assert_close(mapped, values @ values[0].T, atol=1e-3, rtol=0)
