"""Which processes a job starts, and how they end. `test_clusters.py` runs whole jobs."""

import os
import queue
import socket
import threading
from unittest import mock

import pytest
from commands import run
from omegaconf import OmegaConf

from detect import InputError
from detect.cli.sweeping import GPUS, Sweep
from detect.runs import process, ranks, trainers


@pytest.fixture(autouse=True)
def own_environment():
    with mock.patch.dict(os.environ):
        yield


@pytest.mark.parametrize("finished", [True, False])
def test_a_rank_ends_when_its_peer_goes_unfinished(finished, monkeypatch):
    endings = queue.Queue()
    monkeypatch.setattr(process, "end_now", lambda *ending: endings.put(ending))
    before = set(threading.enumerate())
    own, peer = socket.socketpair()
    ranks.watch(own)
    watchers = set(threading.enumerate()) - before
    with peer:
        if finished:
            with mock.patch.object(ranks, "_peers", [peer]):
                ranks.leave()
    for watcher in watchers:
        watcher.join(60)
    ranks.leave()
    assert list(endings.queue) == ([] if finished else [(ranks.LOST, 1)])


@pytest.mark.parametrize(
    ("devices", "gpus", "is_ddp"),
    [([1], 2, False), ("1,", 2, False), ("auto", 1, False), ("auto", 2, True), ([0, 1], 2, True)],
)
def test_one_device_needs_no_ddp(devices, gpus, is_ddp):
    with (
        mock.patch("torch.cuda.device_count", return_value=gpus),
        mock.patch.object(trainers, "Trainer") as trainer,
    ):
        trainers.make_trainer(accelerator="cuda", devices=devices)
    assert ("strategy" in trainer.call_args.kwargs) == is_ddp


def under_slurm(tasks, devices, nodes=1, step=True, layout=""):
    os.environ.update(SLURM_NTASKS=str(tasks), SLURM_NNODES="1", ENVIRONMENT="BATCH")
    os.environ.update(SLURM_PROCID="0", SLURM_LOCALID="0", SLURM_NODEID="0", SLURM_JOB_NAME="job")
    if step:
        os.environ.update(SLURM_STEP_ID="0", SLURM_STEP_TASKS_PER_NODE=layout or str(tasks))
    return trainers.make_trainer(accelerator="cpu", devices=devices, num_nodes=nodes)


@pytest.mark.parametrize(
    ("tasks", "step", "starts_ranks"), [(1, True, True), (4, False, True), (4, True, False)]
)
def test_slurm_jobs_use_every_device(tasks, step, starts_ranks):
    trainer = under_slurm(tasks, 4, step=step)
    assert trainer.world_size == 4
    assert trainer.strategy.cluster_environment.creates_processes_externally != starts_ranks


@pytest.mark.parametrize(
    ("tasks", "devices", "nodes"), [(4, 1, 1), (2, 4, 1), (1, 1, 2), (4, 2, 2)]
)
def test_slurm_tasks_must_match_the_trainer(tasks, devices, nodes):
    with pytest.raises(InputError, match=f"--nodes={nodes} --ntasks-per-node={devices}"):
        under_slurm(tasks, devices, nodes)


@pytest.mark.parametrize(
    ("given", "minutes"), [([], 525600), (["hydra.launcher.timeout_min=5"], 5)]
)
def test_local_submitit_jobs_get_gpus_and_time(given, minutes, tmp_path):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    os.environ["CUDA_VISIBLE_DEVICES"] = "2,5"
    with (
        mock.patch("submitit.local.local.start_controller", side_effect=InputError) as controller,
        pytest.raises(SystemExit),
    ):
        run("train", "-m", "hydra/launcher=submitit_local", *given, f"run_dir={tmp_path}")
    assert controller.call_args.kwargs["timeout_min"] == minutes
    assert os.environ[GPUS] == "2,5"

    os.environ.update(SUBMITIT_EXECUTOR="local", CUDA_VISIBLE_DEVICES="")
    for number, devices, visible in (0, 1, "2,5"), (1, 1, "5,2"), (1, [1], "2,5"):
        job = {"hydra": {"job": {"num": number}}, "trainer": {"devices": devices}}
        Sweep().on_job_start(OmegaConf.create(job))
        assert os.environ["CUDA_VISIBLE_DEVICES"] == visible
