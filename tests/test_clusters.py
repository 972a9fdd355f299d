"""Several processes, several nodes, kills and launchers, each with real processes."""

import os
import signal
import socket
import time

import pytest
from commands import ROOT, SMALL, finish, read_json, run, scores, start, without_images, write_demo


def places(folder):
    return f"run_dir={folder / 'run'}", f"cache_dir={folder / 'cache'}", "trainer.accelerator=cpu"


def assert_agree(folder, single):
    assert scores(folder)["coco_ap"] == pytest.approx(scores(single)["coco_ap"], abs=0.5)
    images = [
        {row["image_id"] for row in read_json(f / "detections.json")} for f in (folder, single)
    ]
    assert images[0] == images[1]


def test_two_processes_agree_with_one(trained_on_cpu, tmp_path):
    finish(start("train", *SMALL[trained_on_cpu.name], "trainer.devices=2", *places(tmp_path)))
    assert_agree(tmp_path / "run", trained_on_cpu)


def test_two_nodes_agree_with_one_process(trained_on_cpu, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    shared = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    arguments = *SMALL[trained_on_cpu.name], "trainer.num_nodes=2", *places(tmp_path)
    for node in [start("train", *arguments, env=shared | {"NODE_RANK": rank}) for rank in "01"]:
        finish(node)
    assert_agree(tmp_path / "run", trained_on_cpu)


def test_more_ranks_than_test_images_or_classes(tmp_path):
    arguments = "data.images=3", "features.words=32", "data.classes=[horse]"
    finish(start("train", *arguments, "trainer.devices=2", *places(tmp_path / "two")))
    run("train", *arguments, *places(tmp_path / "one"))
    assert_agree(tmp_path / "two/run", tmp_path / "one/run")


def test_a_failing_rank_ends_the_job_with_its_message(tmp_path):
    # The second class, which goes to the second rank, has too few objects for 9 exemplars.
    data = write_demo(tmp_path / "data", 12, {"digger": "a", "robot": "a", "horse": "b"}.get)
    arguments = *without_images(SMALL["arpool"]), *data, "method.exemplars=9", "trainer.devices=2"
    process = start("train", *arguments, *places(tmp_path))
    output = process.communicate(timeout=200)[0]
    assert process.returncode
    assert "class 'b' has only" in output
    assert "Traceback" not in output


def test_a_local_sweep_refuses_several_devices(tmp_path):
    with pytest.raises(SystemExit, match="one device per job"):
        run("train", "-m", "method.N=5,6", "trainer.devices=2", *places(tmp_path))


def wait_for(process, folder):
    deadline = time.monotonic() + 200
    while not any(folder.glob("*/*.stage")):
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_a_killed_run_resumes(trained_on_cpu, tmp_path):
    middle = "svrs" if trained_on_cpu.name == "arpool" else "hard negatives"
    stops = [("features", signal.SIGKILL), (middle, signal.SIGKILL), ("test", signal.SIGKILL)]
    arguments, written = (*SMALL[trained_on_cpu.name], *places(tmp_path)), {}
    for stage, number in stops:
        process = start("train", *arguments)
        wait_for(process, tmp_path / "cache" / stage)
        process.send_signal(number)
        finish(process, -number)
        written = {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*.stage")} | written
    assert not (tmp_path / "run/metrics.json").exists()
    finish(start("train", *arguments))
    assert scores(tmp_path / "run") == scores(trained_on_cpu)
    assert {file: file.stat().st_mtime_ns for file in written} == written


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_a_pass(number, tmp_path):
    process = start(
        "train",
        "method=midlevel",
        *places(tmp_path),
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    )
    wait_for(process, tmp_path / "cache/proposals")
    process.send_signal(number)
    assert "Stopped" in finish(process, 128 + number)
    assert not (tmp_path / "cache/whitening").exists()


def test_two_submitit_jobs_share_a_cache(tmp_path):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    launcher = "-m", "hydra/launcher=submitit_local", "method.N=10,20"
    finish(start("train", *launcher, *SMALL["arpool"], *places(tmp_path), cwd=ROOT))
    run("train", *SMALL["arpool"], *places(tmp_path / "alone"))
    assert scores(tmp_path / "run/1") == scores(tmp_path / "alone/run")
    assert len((tmp_path / "run/sweep.csv").read_text().splitlines()) == 3
