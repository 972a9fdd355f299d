"""`--help`: a command's own choices, and each setting with the comment from its config file."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.types import RunMode
from omegaconf import DictConfig

from detect.cli.settings import CONF, flatten

SETTING_WIDTH = 32


def show_help(*, _root_: DictConfig) -> NoReturn:
    """The resolver in Hydra's help template. It exits, since Hydra would next list every group."""
    hydra, loader = _root_.hydra, GlobalHydra.instance().config_loader()
    lines = []
    for group, chosen in sorted(hydra.runtime.choices.items()):
        options = [name for name in loader.get_group_options(group) if name != "base"]
        if len(options) > 1 and "/" not in group:
            lines.append(f"  {group}={chosen or 'null'}  # {', '.join(options)}")
    if lines:
        lines = ["Choices. Add one to --help to see its settings:", *lines, ""]

    folders = [Path(s.path) for s in hydra.runtime.config_sources if s.schema == "file"] + [CONF]
    files = loader.compute_defaults_list(
        hydra.job.config_name, list(hydra.overrides.task), RunMode.RUN
    )
    comments: dict[str, str] = {}
    for default in files.defaults:
        paths = (folder / f"{default.config_path}.yaml" for folder in folders)
        if path := next(filter(Path.is_file, paths), None):
            comments.update(_comments(path, default.package or ""))

    lines.append("Settings, changed as key=value:")
    for key, value in flatten(_root_).items():
        setting = f"{key}={_spell(value)}"
        lines.append(
            f"  {setting:<{SETTING_WIDTH}}  # {comments[key]}"
            if key in comments
            else f"  {setting}"
        )
    print("\n".join([hydra.help.header, *lines, ""]), end="")
    sys.exit()


def _spell(value: Any) -> str:
    """A value as the command line takes it."""
    if isinstance(value, list):
        return f"[{','.join(map(_spell, value))}]"
    return "null" if value is None else str(value).lower() if type(value) is bool else str(value)


def _comments(path: Path, package: str) -> Iterator[tuple[str, str]]:
    """Each dotted key of a config file that has a comment at the end of its line."""
    text = path.read_text(encoding="utf-8")
    lines = text.splitlines()

    def walk(node: yaml.Node | None, prefix: str) -> Iterator[tuple[str, str]]:
        for key, value in node.value if isinstance(node, yaml.MappingNode) else []:
            if comment := re.search(r"\s# (.*)", lines[key.start_mark.line]):
                yield prefix + key.value, comment[1]
            yield from walk(value, f"{prefix}{key.value}.")

    return walk(yaml.compose(text), f"{package}." if package else "")
