"""A run's folder, which never loses the results of a different run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from detect.errors import InputError
from detect.files import write_text
from detect.training.keys import fingerprint

RESULTS = "model.ckpt", "metrics.json", "detections.json", "report.html", "pictures"
PLACEMENT = "run_dir", "cache_dir", "trainer", "logger", "device", "overrides"
"""Settings that say where a run happens, and not what it is."""


@dataclass(frozen=True)
class RunFolder:
    path: Path
    config: dict[str, Any]

    def claim(self, *inputs: object) -> None:
        """Write `config.yaml`, unless other settings or other `inputs` have left results here."""
        settings = {key: value for key, value in self.config.items() if key not in PLACEMENT}
        run_id, file = fingerprint(settings, inputs), self.path / "config.yaml"
        same = file.is_file() and f"run_id: '{run_id}'".encode() in file.read_bytes()
        if not same and any((self.path / name).exists() for name in RESULTS):
            raise InputError(
                f"{self.path} holds the results of a run with other settings, data or code; "
                "choose another run_dir, or delete that one"
            )
        text = yaml.safe_dump(self.config, sort_keys=False, allow_unicode=True)
        write_text(file, f"{text}run_id: '{run_id}'\n")
