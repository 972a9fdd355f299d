"""Reading the command line: paths as they are typed, and plain messages for wrong settings."""

import difflib
import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from hydra.errors import OverrideParseException
from omegaconf import DictConfig, OmegaConf

from detect.errors import InputError

_PACKAGE = Path(__file__).parents[1]
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
"""The config files, installed or in a checkout."""
_PATH_KEY = re.compile(r"run_dir|cache_dir|model|source|detections|(\w+\.)?(root|path|weights)")
_OTHER_NAMES = {
    "confidence": ("conf", "score"),
    "threshold": ("conf", "confidence", "score"),
    "run_dir": ("out", "output", "output_dir", "project", "save_dir"),
    "source": ("input", "image", "images", "data"),
    "model": ("ckpt", "checkpoint"),
    "trainer.devices": ("gpus",),
}
"""What other tools call a setting. The first that the command has is suggested."""


def quote_paths(arguments: list[str]) -> list[str]:
    """Quote each path, which Hydra would refuse if it has an accent, or read as a number."""
    sweeps = not {"-m", "--multirun"}.isdisjoint(arguments)

    def quote(path: str) -> str:
        escaped = os.path.expanduser(path).replace("'", "\\'")  # noqa: PTH111  Keeps the spelling.
        return f"'{escaped}'"

    def quoted(argument: str) -> str:
        key, _, value = argument.partition("=")
        is_hydras = re.search(r"^(null|\[?['\"].*|)$|\\|\$\{", value) or (sweeps and "," in value)
        if is_hydras or not _PATH_KEY.fullmatch(key.lstrip("+")):
            return argument
        is_list = key == "data.root" and re.fullmatch(r"\[[^'\"]*\]", value)
        if is_list and not Path(value).exists():
            return f"{key}=[{','.join(quote(one.strip()) for one in value[1:-1].split(','))}]"
        return f"{key}={quote(value)}"

    return [quoted(argument) for argument in arguments]


def flatten(config: DictConfig) -> dict[str, Any]:
    """The unresolved value of each setting that a user may change, by its dotted key."""

    def walk(node: Any, prefix: str) -> Iterable[tuple[str, Any]]:
        for key, value in node.items():
            if prefix + key != "hydra" and not key.startswith("_"):
                is_group = isinstance(value, dict)
                yield from walk(value, f"{prefix}{key}.") if is_group else [(prefix + key, value)]

    return dict(walk(OmegaConf.to_container(config), ""))


def check_keys(given: Iterable[str], allowed: Collection[str], prefix: str = "") -> None:
    for key in given:
        if key not in allowed:
            raise InputError(_unknown(prefix + key, [prefix + name for name in allowed]))


def explain(error: Exception) -> str:
    """A plain message for an error that Hydra raised over the command line."""
    text = str(error)
    if missing := re.search(r"Could not find '(.+)/(.+)'\n\nAvailable options", text):
        group, name = missing.groups()
        listed = re.findall(r"^\t(\S+)$", text, re.MULTILINE)
        options = [option for option in listed if option != "base"]
        close = difflib.get_close_matches(name, options, 1)
        hint = f"did you mean {group}={close[0]}?" if close else f"choose from {', '.join(options)}"
        return f"{group}={name} is not a choice; {hint}"
    if isinstance(error, OverrideParseException):
        return (
            f"{error.override} cannot be read; write key=value, and quote any text with spaces, "
            "accents or brackets twice, as in \"data.classes=['café']\""
        )
    if unknown := re.search(r"Could not override '(.+?)'\.", text):
        node = getattr(error.__cause__, "parent_node", None)
        return _unknown(unknown[1], [] if node is None else flatten(node._get_root()))
    return f"{text}\n{error.__cause__}" if error.__cause__ else text


def _unknown(key: str, keys: Collection[str]) -> str:
    group, _, name = key.partition(".")
    has_group = any(other.startswith(f"{group}.") for other in keys)
    if has_group and (choices := _choices_with(group, name)):
        return f"{key} is not a setting here; it needs {group}={'|'.join(choices)}"
    nearest = _nearest(key, keys)
    hint = f"did you mean {nearest}?" if nearest else "--help lists them"
    return f"{key} is not a setting; {hint}"


def _choices_with(group: str, name: str) -> list[str]:
    """The choices of a group whose own file has this setting."""
    line = re.compile(rf"^ *{re.escape(name)}:", re.MULTILINE)
    files = sorted((CONF / group).glob("*.yaml"))
    return [file.stem for file in files if line.search(file.read_text(encoding="utf-8"))]


def _nearest(key: str, keys: Collection[str]) -> str | None:
    for other, names in _OTHER_NAMES.items():
        if key in names and other in keys:
            return other
    group, _, name = key.lower().rpartition(".")

    def likeness(other: str) -> float:
        """Of the last words, so that a forgotten group is found. A shared group breaks ties."""
        other_group, _, other_name = other.lower().rpartition(".")
        ratio = difflib.SequenceMatcher(None, name, other_name).ratio()
        is_part = len(name) > 2 and name in other_name
        groups = difflib.SequenceMatcher(None, group, other_group).ratio()
        return max(ratio, 0.7 * is_part) + 0.05 * groups

    groups = [other.partition(".")[0] for other in keys]
    best = max([*keys, *groups], key=likeness, default=None)
    return best if best and likeness(best) >= 0.7 else None
