"""The commands that a report gives: to repeat its run, and to predict at a chosen precision."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
import yaml

from detect import __version__
from detect.evaluation.tables import find_names


@dataclass(frozen=True)
class Recipe:
    """How a run was made."""

    config: dict[str, Any]

    def command(self) -> str:
        """Without `run_dir`, since that folder is now taken."""
        typed = [one for one in self.config.get("overrides", []) if not one.startswith("run_dir=")]
        plain = [re.sub(r"='([\w./~-]+)'$", r"=\1", one) for one in typed]  # Paths were quoted.
        program = "detect-train" if "method" in self.config else "detect-evaluate"
        return shlex.join([program, *plain])

    def settings(self) -> str:
        settings = {key: value for key, value in self.config.items() if key != "overrides"}
        return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)

    def versions(self) -> str:
        return f"detect {__version__} and torch {torch.__version__}"


def confidence_setting(chosen: Mapping[str, float], usual: Mapping[str, float]) -> str:
    """The argument that makes prediction cut some classes at `chosen`, and the rest as `usual`."""
    names = list(usual)
    cuts = {names[at]: cut for at, cut in zip(find_names(chosen, names), chosen.values())}
    if all(re.fullmatch(r"[A-Za-z][\w-]*", name, re.ASCII) for name in cuts):
        value = "{" + ",".join(f"{name}:{cut:g}" for name, cut in cuts.items()) + "}"
    else:  # Hydra cannot quote a key, but a list needs no names.
        value = "[" + ",".join(f"{cuts.get(name, usual[name]):g}" for name in names) + "]"
    return shlex.quote(f"confidence={value}")
