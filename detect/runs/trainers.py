"""Lightning's Trainer, set up for passes over images."""

import logging
import signal
import warnings
from datetime import timedelta
from typing import Any

import torch
from lightning import Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import SLURMEnvironment
from lightning.pytorch.strategies import DDPStrategy

from detect.errors import InputError, check_choice, check_count


def make_trainer(
    logger: Logger | bool = False,
    accelerator: str = "auto",
    devices: int | str | list[int] = 1,
    num_nodes: int = 1,
    **options: Any,
) -> Trainer:
    check_choice("trainer.accelerator", accelerator, ("auto", "cpu", "cuda", "gpu"))
    check_count("trainer.num_nodes", num_nodes)
    if (
        accelerator != "cpu"
    ):  # Lightning would choose Apple's MPS, which lacks what the solvers use.
        accelerator = "cpu" if accelerator == "auto" and not torch.cuda.is_available() else "cuda"
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="lightning")
    if num_nodes > 1 or devices not in (1, [0]):
        # Ranks wait for each other's solves, which can outlast the usual 30 minutes.
        options.setdefault("strategy", DDPStrategy(timeout=timedelta(days=1)))
    if SLURMEnvironment.detect():  # The batch script or the launcher does the requeueing.
        options.setdefault("plugins", [SLURMEnvironment(auto_requeue=False)])
    try:
        return Trainer(
            accelerator=accelerator,
            devices=devices,
            num_nodes=num_nodes,
            logger=logger,
            enable_checkpointing=False,
            enable_progress_bar=False,
            **options,
        )
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise InputError(f"trainer: {error}") from error


def stop_other_ranks(trainer: Trainer) -> None:
    """Kill the processes that this one started."""
    if trainer.strategy.launcher is not None:
        trainer.strategy.launcher.kill(signal.SIGKILL)
