"""The cache stays within its limit, and running jobs keep their entries."""

import os
import time

import pytest
from commands import ROOT, run

from detect.training import cache, trimming
from detect.training.trimming import Lease, trim

KB = 1e-6


@pytest.fixture
def entries(tmp_path):
    """Five entries of 1 kB, oldest first."""
    paths = [tmp_path / "features" / ("a" * 24) / f"{number}.stage" for number in range(5)]
    paths[0].parent.mkdir(parents=True)
    for number, path in enumerate(paths):
        path.write_bytes(bytes(1000))
        os.utime(path, (number + 1, number + 1))
    return paths


def kept(paths):
    return [number for number, path in enumerate(paths) if path.exists()]


def test_the_least_recently_used_go_first(entries, tmp_path):
    foreign = entries[0].with_name("notes.txt")
    foreign.write_bytes(bytes(9000))
    trim(tmp_path, None)
    with Lease(tmp_path, 3.5 * KB) as lease:
        lease.use(entries[:1])
    assert kept(entries) == [0, 3, 4]
    assert foreign.exists()


def test_a_running_job_keeps_its_entries_and_a_killed_one_does_not(entries, tmp_path):
    with Lease(tmp_path, None) as running, Lease(tmp_path, None) as killed:
        killed.use(entries[2:3])
        os.utime(next(tmp_path.glob(".*.lease")), (1, 1))
        running.use(entries[:2])
        trim(tmp_path, 0)
        assert kept(entries) == [0, 1]
    assert not list(tmp_path.glob(".*"))


def test_a_long_job_renews_its_lease_and_trims_as_it_goes(entries, tmp_path, monkeypatch):
    monkeypatch.setattr(trimming, "RENEWAL_S", 0.001)
    lease = Lease(tmp_path, 0)
    lease.use(entries[:1])
    os.utime(next(tmp_path.glob(".*.lease")), (1, 1))
    deadline = time.monotonic() + 60
    with lease:
        while len(kept(entries)) > 1 and time.monotonic() < deadline:
            time.sleep(0.01)
        assert kept(entries) == [0]


def test_a_sweeps_job_and_a_failed_one_leave_their_entries(entries, tmp_path):
    with Lease(tmp_path, 0, keep=True) as lease:
        lease.use(entries[:2])
    assert kept(entries) == [0, 1]
    with pytest.raises(KeyError), Lease(tmp_path, 0) as lease:
        lease.use(entries[:1])
        raise KeyError
    assert kept(entries) == [0]


def test_a_command_holds_its_entries_and_then_trims(entries, tmp_path, monkeypatch):
    spared = []

    def trim_twice(root, limit_gb):
        trim(root, limit_gb)
        spared.append(set(cache.sizes(root)))

    monkeypatch.setattr(trimming, "trim", trim_twice)
    model = f"model={ROOT}/tests/models/format1/midlevel.ckpt"
    places = f"run_dir={tmp_path / 'run'}", f"cache_dir={tmp_path}"
    run("evaluate", "-m", model, "data.images=2", "cache_gb=0", *places)
    after_job, after_sweep = spared
    assert "test" in after_job
    assert not after_sweep
