"""The commands: they build objects from the config. Only this package knows Hydra.

Heavy imports wait inside the functions, so that `--help` and a mistyped key answer at once.
"""

import argparse
import importlib
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import CompactHydraException, HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from detect.allocator import reuse_freed_memory
from detect.cli.help import show_help
from detect.cli.settings import CONF, check_keys, explain, quote_paths
from detect.errors import InputError, check_count, check_flag, check_number
from detect.runs import process, ranks
from detect.runs.process import stop_at_once

if TYPE_CHECKING:
    from detect.runs.folder import RunFolder
    from detect.training.method import Method
    from detect.training.stages import Runner

Config = dict[str, Any]
STAGE_KEYS = "run_dir", "cache_dir", "cache_gb", "seed", "data", "trainer", "logger"
MODEL_KEYS = "model", "weights", "proposals", "imports", "scale"
PARTS = "features", "proposals", "pooler"


def default_cache() -> str:
    return str(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "detect", "stages"))


OmegaConf.register_new_resolver("default_cache", default_cache, replace=True)
OmegaConf.register_new_resolver("show_help", show_help, replace=True)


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
        check_keys(options, parameters.keys() - given.keys(), f"{key}.")
    try:
        return target(**options, **given)
    except ModuleNotFoundError as error:
        raise InputError(f"{key}: {error}") from error


def _folder(config: Config, **options: Any) -> "RunFolder":
    from detect.runs.folder import RunFolder

    hydra_config = HydraConfig.get()
    config = config | {"overrides": list(hydra_config.overrides.task)}
    return RunFolder(Path(hydra_config.runtime.output_dir), config, **options)


@contextmanager
def _runner(config: Config) -> Iterator["Runner"]:
    """Within the block, the runner has its trainer, its other ranks and its lease on the cache."""
    from detect.runs.trainers import make_trainer
    from detect.training.stages import Runner
    from detect.training.trimming import Lease

    check_count("seed", config["seed"], 0)
    trainer = make_trainer(
        build(config, "logger") if config.get("logger") else False, **config["trainer"]
    )
    environment = getattr(trainer.strategy, "cluster_environment", None)
    starts_ranks = environment is not None and not environment.creates_processes_externally
    in_sweep = HydraConfig.get().mode == RunMode.MULTIRUN
    if starts_ranks and in_sweep:
        raise InputError("a local sweep takes one device per job; see docs/clusters.md for more")
    lease = Lease(_path(config, "cache_dir"), config["cache_gb"], keep=in_sweep)
    process.stop_message = "Stopped. The same command continues from the cache."
    with ranks.starting(trainer):
        runner = Runner(trainer, lease.root, config["seed"])
    with ExitStack() as stack:
        if trainer.is_global_zero:
            runner.lease = stack.enter_context(lease)
        yield runner


def compose(*settings: str) -> Config:
    """The config that `train.py` would have with these settings, without its logger."""
    with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        composed = hydra.compose("train", [*settings, "~logger"])
    return OmegaConf.to_container(composed, resolve=True)  # type: ignore[return-value]


def build_method(config: Config) -> "Method":
    return build(config, "method", **{key: build(config, key) for key in PARTS})


def _import_parts(modules: object) -> None:
    """Import the modules that define a model's own parts."""
    for module in modules if isinstance(modules, list) else [modules]:
        try:
            importlib.import_module(str(module))
        except ModuleNotFoundError as error:
            raise InputError(f"imports: {error}") from error


def train(config: Config) -> None:
    check_keys(config, (*STAGE_KEYS, "method", *PARTS))
    with process.starting():
        from detect.runs import scoring

        method, data = build_method(config), build(config, "data")
    with _runner(config) as runner:
        scoring.train(runner, method, data, _folder(config))


def evaluate(config: Config) -> None:
    check_keys(config, (*STAGE_KEYS, *MODEL_KEYS, "detections"))
    if (config["model"] is None) == (config["detections"] is None):
        raise InputError("give either model=RUN/model.ckpt or detections=FILE.json")
    from detect.api import load
    from detect.model.tiling import check_scale
    from detect.runs import scoring

    check_scale(config["scale"])
    _import_parts(config["imports"])
    data, files = build(config, "data"), (config["weights"], config["proposals"]["path"])
    with _runner(config) as runner:
        if config["model"] is None:
            scoring.evaluate_file(runner, _path(config, "detections"), data, _folder(config))
        else:
            model = load(_path(config, "model"), runner.root_device, *files)
            scoring.evaluate_model(runner, model.detector, data, _folder(config), config["scale"])


def predict(config: Config) -> None:
    flags = {key: config[key] for key in ("pictures", "explain", "crops", "exif")}
    limits = "threshold", "confidence"
    others = "run_dir", "source", "stride", "export", "device"
    check_keys(config, (*others, *limits, *MODEL_KEYS, *flags))
    for key, value in flags.items():
        check_flag(key, value)
    check_count("stride", config["stride"])
    check_number("threshold", config["threshold"], -float("inf"), float("inf"), auto=True)
    threshold, confidence = (None if config[key] == "auto" else config[key] for key in limits)
    path, source = _path(config, "model"), _path(config, "source")
    run_dir = HydraConfig.get().runtime.output_dir
    process.stop_message = f"Stopped. To continue, run the same command with run_dir={run_dir}"
    with process.starting():
        from detect.api import Options, load
        from detect.data import find_images
        from detect.model.tiling import check_scale
        from detect.runs import predicting
        from detect.runs.folder import PREDICTION
        from detect.runs.pictures import Pictures

        check_scale(config["scale"])
        files = find_images(source, videos=True)
        _import_parts(config["imports"])
        model = load(path, config["device"], config["weights"], config["proposals"]["path"])
    folder = _folder(config | {"source": str(source)}, results=PREDICTION)
    predicting.predict(
        model,
        files,
        folder,
        Options(threshold, confidence, flags["exif"], scale=config["scale"]),
        Pictures(flags["pictures"], flags["explain"], flags["crops"]),
        source=source,
        stride=config["stride"],
        export=config["export"],
    )


def export(config: Config) -> None:
    check_keys(config, ("run_dir", "model", "weights", "imports", "threshold", "confidence"))
    path = _path(config, "model")
    limits = [None if config[key] == "auto" else config[key] for key in ("threshold", "confidence")]
    with process.starting():
        from detect.runs.exporting import export_model
        from detect.runs.folder import EXPORT

    _import_parts(config["imports"])
    export_model(path, config["weights"], _folder(config, results=EXPORT), *limits)


def _message(error: Exception) -> str | None:
    """What to tell the user, or None for a fault in the code, which needs its traceback."""
    if isinstance(error, CompactHydraException) or type(error) is HydraException:
        return f"Error: {explain(error)}"
    if isinstance(error, OSError) and error.strerror:
        return f"Error: {error.strerror}" + (f": {error.filename}" if error.filename else "")
    if isinstance(error, InputError | OSError | OmegaConfBaseException):
        return f"Error: {error}"
    if isinstance(error, RuntimeError) and "by peer" in str(error):  # From a collective.
        return ranks.LOST
    return None


@contextmanager
def _reporting() -> Iterator[None]:
    """What the user can fix ends the process with one message and no traceback."""
    try:
        yield
    except Exception as error:
        message = _message(error)
        if ranks.linked():  # An orderly exit could wait for the others, which wait for this one.
            process.end_now(message or traceback.format_exc(), 1)
        if message is None:
            raise
        sys.exit(message)


def run(command: Callable[[Config], None], config: DictConfig) -> None:
    """Run one job. A launcher may call this in a process of its own."""
    sys.path.append(str(Path.cwd()))  # For the user's own parts.
    reuse_freed_memory()
    stop_at_once()
    with _reporting():
        command(OmegaConf.to_container(config, resolve=True))  # type: ignore[arg-type]
    ranks.leave()


def start(main: Callable[[], None]) -> None:
    """Call a `hydra.main` function, with plain messages for a wrong command line."""
    stop_at_once()
    sys.argv[1:] = quote_paths(sys.argv[1:])
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises its errors, and does not print them.
    with _reporting():
        main()


def _installed(command: Callable[[Config], None]) -> Callable[[], None]:
    def main(config: DictConfig) -> None:
        run(command, config)

    entry = hydra.main("pkg://detect.conf", command.__name__, version_base="1.3")
    return partial(start, entry(main))


train_command, evaluate_command, predict_command = map(_installed, (train, evaluate, predict))
export_command = _installed(export)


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
