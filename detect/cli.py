"""The commands: they build objects from the config. This is the only code that knows Hydra.

Heavy imports wait inside the functions, so that `--help` and a mistyped key answer at once.
"""

import argparse
import difflib
import inspect
import os
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from detect.errors import InputError, check_count, check_flag, check_number
from detect.runs.process import reuse_freed_memory, stop_at_once

if TYPE_CHECKING:
    from detect.runs.folder import RunFolder
    from detect.training.stages import StagedModule

Config = dict[str, Any]
STAGE_KEYS = "run_dir", "cache_dir", "seed", "data", "trainer", "logger"


def default_cache() -> str:
    return str(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "detect", "stages"))


OmegaConf.register_new_resolver("default_cache", default_cache, replace=True)


def _check_keys(prefix: str, given: Collection[str], allowed: Collection[str]) -> None:
    for key in given:
        if key not in allowed:
            close = difflib.get_close_matches(key, allowed, 1)
            hint = f"did you mean {prefix}{close[0]}?" if close else "--help lists them"
            raise InputError(f"{prefix}{key} is not a setting; {hint}")


def _path(config: Config, key: str) -> Path:
    if not isinstance(config[key], str | int):
        raise InputError(f"give {key}=PATH; --help has examples")
    return Path(str(config[key])).expanduser()


def build(config: Config, key: str, **given: Any) -> Any:
    """Call the class that a node names, with the node's other keys as arguments."""
    if not isinstance(config[key], dict):
        raise InputError(f"{key} must be one of the choices that --help lists")
    options = dict(config[key])
    target = hydra.utils.get_class(options.pop("_target_"))
    parameters = inspect.signature(target).parameters
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values()):
        _check_keys(f"{key}.", options, parameters.keys() - given.keys())
    try:
        return target(**options, **given)
    except ModuleNotFoundError as error:
        raise InputError(f"{key}: {error}") from error


def _folder(config: Config) -> "RunFolder":
    from detect.runs.folder import RunFolder

    hydra_config = HydraConfig.get()
    overrides = list(hydra_config.overrides.task)
    return RunFolder(Path(hydra_config.runtime.output_dir), config | {"overrides": overrides})


def _attach(module: "StagedModule", config: Config) -> None:
    from detect.runs.trainers import make_trainer, stop_other_ranks

    check_count("seed", config["seed"], 0)
    trainer = make_trainer(
        build(config, "logger") if config.get("logger") else False, **config["trainer"]
    )
    environment = getattr(trainer.strategy, "cluster_environment", None)
    starts_ranks = environment is not None and not environment.creates_processes_externally
    if starts_ranks and HydraConfig.get().mode == RunMode.MULTIRUN:
        raise InputError("a local sweep takes one device per job; see docs/clusters.md for more")
    stop_at_once(lambda: stop_other_ranks(trainer))
    module.attach(trainer, _path(config, "cache_dir"), config["seed"])


def train(config: Config) -> None:
    from detect.runs import scoring

    _check_keys("", config, (*STAGE_KEYS, "method", "features"))
    method, data = (
        build(config, "method", features=build(config, "features")),
        build(config, "data"),
    )
    _attach(method, config)
    scoring.train(method, data, _folder(config))


def evaluate(config: Config) -> None:
    from detect.runs import scoring
    from detect.training.passes import Passes

    _check_keys("", config, (*STAGE_KEYS, "model", "detections", "weights"))
    if (config["model"] is None) == (config["detections"] is None):
        raise InputError("give either model=RUN/model.ckpt or detections=FILE.json")
    passes, data = Passes(), build(config, "data")
    _attach(passes, config)
    if config["model"] is None:
        scoring.evaluate_file(passes, _path(config, "detections"), data, _folder(config))
    else:
        scoring.evaluate_model(
            passes, _path(config, "model"), config["weights"], data, _folder(config)
        )


def predict(config: Config) -> None:
    from detect.api import load
    from detect.data import find_images
    from detect.runs import predicting

    flags = {key: config[key] for key in ("pictures", "explain", "exif")}
    _check_keys(
        "", config, ("run_dir", "model", "source", "threshold", "device", "weights", *flags)
    )
    for key, value in flags.items():
        check_flag(key, value)
    check_number("threshold", config["threshold"], -float("inf"), float("inf"), auto=True)
    threshold = None if config["threshold"] == "auto" else config["threshold"]
    path, files = _path(config, "model"), find_images(_path(config, "source"))
    model = load(path, config["device"], config["weights"])
    predicting.predict(model, files, _folder(config), threshold, **flags)


def run(command: Callable[[Config], None], config: DictConfig) -> None:
    """Run a command. What the user can fix ends it with one message and no traceback."""
    reuse_freed_memory()
    try:
        command(OmegaConf.to_container(config, resolve=True))  # type: ignore[arg-type]
    except (InputError, OSError, OmegaConfBaseException) as error:
        sys.exit(f"Error: {error}")
    except RuntimeError as error:
        if "by peer" not in str(error):  # How a collective reports that another rank has gone.
            raise
        sys.exit("Error: another process of this job failed; its own message gives the cause")


class SweepSummary(Callback):
    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        from detect.runs.sweeps import summarise

        summarise(Path(config.hydra.sweep.dir))


def _installed(command: Callable[[Config], None]) -> Callable[[], None]:
    def main(config: DictConfig) -> None:
        run(command, config)

    return hydra.main("pkg://detect.conf", command.__name__, version_base="1.3")(main)


train_command, evaluate_command, predict_command = map(_installed, (train, evaluate, predict))


def cache_command(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        "detect-cache", description="List the stage cache's size by stage, or clear it."
    )
    parser.add_argument("action", nargs="?", choices=["list", "clear"], default="list")
    parser.add_argument("stage", nargs="?", help="clear only this stage")
    parser.add_argument("--cache-dir", type=Path, default=default_cache())
    options = parser.parse_args(arguments)
    from detect.training import cache

    if options.action == "clear":
        if options.stage and options.stage not in cache.sizes(options.cache_dir):
            parser.error(f"the cache has no stage called {options.stage!r}")
        cache.clear(options.cache_dir, options.stage)
    sizes = cache.sizes(options.cache_dir)
    for stage, size in [*sizes.most_common(), (f"total in {options.cache_dir}", sizes.total())]:
        print(f"{size / 1e6:10,.1f} MB  {stage}")
