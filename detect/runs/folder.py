"""A run's folder, which never loses a user's file or the results of a different run."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from detect.errors import InputError
from detect.files import check_replaceable, checksum, protect, write_text
from detect.hashing import fingerprint

SCORING = (
    *("model.ckpt", "metrics.json", "detections.json"),
    *("report.html", "mistakes.csv", "review.csv"),
)
PREDICTION = (
    *("detections.json", "counts.csv", "skipped.json"),
    *("pictures", "explanations", ".finished"),
)
EXPORT = ("model.onnx",)
SWEEP = "sweep.csv", "sweep.png"
PLACEMENT = "run_dir", "cache_dir", "cache_gb", "trainer", "logger", "device", "overrides"
"""Settings that say where a run happens, and not what it is."""


def run_id(folder: Path) -> str | None:
    """What tells the run in a folder from others, or None if it is not a run's folder."""
    file = folder / "config.yaml"
    content = file.read_bytes() if file.is_file() else b""
    found = re.search(rb"^run_id: '([0-9a-f]{24})'", content, re.MULTILINE)
    return found[1].decode() if found else None


@dataclass(frozen=True)
class RunFolder:
    path: Path
    config: dict[str, Any]
    results: tuple[str, ...] = SCORING
    """What is checked before the work starts. Any other file is checked as it is written."""

    def claim(self, *inputs: object) -> None:
        """Write `config.yaml`, unless the folder holds what this run must not replace.

        That is a user's own file, or results from other settings or other `inputs`. An input that
        is a `Path` stands for that file's bytes.
        """
        settings = {key: value for key, value in self.config.items() if key not in PLACEMENT}
        contents = [checksum(value) if isinstance(value, Path) else value for value in inputs]
        own, earlier = fingerprint(settings, contents), run_id(self.path)
        results = *SCORING, *PREDICTION, *EXPORT, *SWEEP
        has_results = any((self.path / name).exists() for name in results)
        if earlier not in (None, own) and has_results:
            raise self.taken()
        for name in ("config.yaml", *self.results):
            if not (earlier == own and (self.path / name).is_dir()):
                check_replaceable(self.path / name, self.path)
        protect(self.path)
        text = yaml.safe_dump(self.config, sort_keys=False, allow_unicode=True)
        write_text(self.path / "config.yaml", f"{text}run_id: '{own}'\n")

    def taken(self) -> InputError:
        return InputError(
            f"{self.path} holds the results of a run with other settings, data or code; "
            "choose another run_dir, or delete that one"
        )
