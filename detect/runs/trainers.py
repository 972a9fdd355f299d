"""Lightning's Trainer, set up for passes over images."""

import logging
import os
import warnings
from datetime import timedelta
from typing import Any

import torch
from lightning import Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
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
    per_node = _count(devices, accelerator)
    if num_nodes * per_node > 1:
        # Ranks wait for each other's solves, which can outlast the usual 30 minutes.
        options.setdefault("strategy", DDPStrategy(timeout=timedelta(days=1)))
    if SLURMEnvironment.detect() and not TorchElasticEnvironment.detect():
        options.setdefault("plugins", [_slurm(per_node, num_nodes)])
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


def _count(devices: int | str | list[int], accelerator: str) -> int:
    """How many devices Lightning takes this to mean."""
    if devices in ("auto", -1, "-1"):
        return max(1, torch.cuda.device_count()) if accelerator == "cuda" else 1
    if isinstance(devices, str) and "," in devices:
        return len(devices.strip(", ").split(","))
    if isinstance(devices, list):
        return len(devices)
    count = int(devices) if isinstance(devices, str) and devices.isdecimal() else devices
    check_count("trainer.devices", count, auto=True)
    return int(count)


def _slurm(per_node: int, nodes: int) -> ClusterEnvironment:
    """Each of SLURM's tasks is a rank. A lone process starts the other ranks itself."""
    variables = os.environ
    # Without `srun`, there is one process however many tasks were reserved.
    in_script = variables.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in variables
    tasks = 1 if in_script or "SLURM_PROCID" not in variables else int(variables["SLURM_NTASKS"])
    if tasks == nodes == 1:
        return LightningEnvironment()
    has_nodes = 1 if tasks == 1 else int(variables.get("SLURM_NNODES", nodes))
    layout = variables.get("SLURM_STEP_TASKS_PER_NODE", "")  # As "4(x2)", or "3,1" if uneven.
    if (tasks, has_nodes) != (nodes * per_node, nodes) or "," in layout:
        raise InputError(
            f"SLURM started {tasks} task(s) on {has_nodes} node(s), but trainer.devices={per_node} "
            f"and trainer.num_nodes={nodes} need srun --nodes={nodes} "
            f"--ntasks-per-node={per_node}; change one to match the other"
        )
    variables["SLURM_NTASKS_PER_NODE"] = str(per_node)  # Lightning needs it, and --ntasks omits it.
    return SLURMEnvironment(auto_requeue=False)  # The batch script or the launcher requeues.
