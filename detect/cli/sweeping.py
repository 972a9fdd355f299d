"""What happens before, during and after the jobs of a `--multirun`."""

import os
import sys
from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig, read_write

from detect.errors import InputError
from detect.files import check_replaceable

GPUS = "DETECT_SWEEP_GPUS"
"""The variable that tells a sweep's jobs which GPUs its launcher could see."""
A_YEAR_MIN = 365 * 24 * 60


class Sweep(Callback):
    """Hydra turns a callback's exceptions into warnings, so errors here exit."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        from detect.runs.folder import SWEEP, RunFolder

        folder = Path(config.hydra.sweep.dir)
        try:
            file = folder / "multirun.yaml"  # Hydra is about to write it.
            if not (file.is_file() and b"_target_: detect.cli." in file.read_bytes()):
                check_replaceable(file, folder)
            RunFolder(folder, {"overrides": list(config.hydra.overrides.task)}, SWEEP).claim()
        except (InputError, OSError) as error:
            sys.exit(f"Error: {error}")
        if config.hydra.launcher._target_.endswith(".LocalLauncher"):
            _prepare_local_jobs(config)

    def on_job_start(self, config: DictConfig, **kwargs: Any) -> None:
        if os.environ.get("SUBMITIT_EXECUTOR") == "local" and GPUS in os.environ:
            gpus = os.environ[GPUS].split(",")
            # Jobs take the cards in turn, unless they name their own.
            takes_one = "trainer" in config and config.trainer.devices == 1
            first = config.hydra.job.num % len(gpus) if takes_one else 0
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpus[first:] + gpus[:first])

    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        from detect.runs.sweeps import summarise

        try:
            summarise(Path(config.hydra.sweep.dir))
        except (InputError, OSError) as error:
            sys.exit(f"Error: {error}")
        if "cache_gb" in config:
            from detect.training.trimming import trim

            trim(Path(config.cache_dir).expanduser(), config.cache_gb)


def _prepare_local_jobs(config: DictConfig) -> None:
    """Submitit would hide every GPU from its local jobs, and end them after an hour."""
    import torch

    every_gpu = ",".join(map(str, range(torch.cuda.device_count())))
    os.environ[GPUS] = os.environ.get("CUDA_VISIBLE_DEVICES", every_gpu)
    if not any("launcher.timeout_min=" in item for item in config.hydra.overrides.hydra):
        with read_write(config.hydra.launcher):
            config.hydra.launcher.timeout_min = A_YEAR_MIN
