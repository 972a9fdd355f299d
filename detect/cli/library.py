"""`detect.train`: the training command as a function."""

from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from detect import cli
from detect.api import Model, load
from detect.cli.settings import CONF, check_keys, explain, quote_paths
from detect.errors import InputError, check_count
from detect.runs import scoring
from detect.runs.folder import RunFolder
from detect.runs.trainers import make_trainer
from detect.training.stages import Runner
from detect.training.trimming import Lease


def _typed(value: object) -> str:
    """A value as it would be typed on the command line."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_typed, value))}]"
    if isinstance(value, str | Path):
        return QuotedString(str(value), Quote.single).with_quotes()
    return "null" if value is None else str(value)


def train(
    format: str = "demo",
    root: str | Path | list[str | Path] | None = None,
    *overrides: str,
    **settings: Any,
) -> Model:
    """Do what `train.py` does, with the same defaults and files, and return the model.

    Args:
        format: As for `read_dataset`.
        root: The dataset's folder, or a list of folders.
        overrides: Any settings as on the command line, such as `"method.C=0.1"`.
        settings: Those with a plain name, such as `method="midlevel"`, `seed=1` or `run_dir=`.
            The keys under `data.` need no prefix: `test="none"`, `classes=["cat"]`.
    """
    data_keys = set(OmegaConf.load(CONF / "data/base.yaml")) - {"seed"} | {"root", "images"}
    given = {"data": format} | ({} if root is None else {"root": root}) | settings
    typed = [f"{'data.' * (key in data_keys)}{key}={_typed(v)}" for key, v in given.items()]
    typed += quote_paths(list(overrides))
    try:
        config = cli.compose(*typed)
    except (HydraException, OmegaConfBaseException) as error:
        raise InputError(explain(error)) from None
    check_keys(config, (*cli.STAGE_KEYS, "method", *cli.PARTS))
    check_count("seed", config["seed"], 0)
    method, data = cli.build_method(config), cli.build(config, "data")
    trainer = make_trainer(**config["trainer"])
    if trainer.world_size > 1:
        raise InputError("detect.train takes one device; for more, run detect-train")
    cache, run_dir = (Path(str(config[key])).expanduser() for key in ("cache_dir", "run_dir"))
    runner = Runner(trainer, cache, config["seed"])
    with Lease(cache, config["cache_gb"]) as runner.lease:
        scoring.train(runner, method, data, RunFolder(run_dir, config | {"overrides": typed}))
    return load(
        run_dir / "model.ckpt", runner.root_device, proposals=config["proposals"].get("path")
    )
