"""`model.ckpt`: a detector's plain settings and `state_dict`, with a version and a checksum."""

import hashlib
import io
import json
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from detect.errors import InputError
from detect.files import write_bytes
from detect.model import format1
from detect.model.detector import Detector
from detect.parts import assemble, describe

FORMAT = 2


def _checksum(settings: Any, state: dict[str, Tensor]) -> str:
    """Part of the format: SHA-256 of the settings and shapes as JSON, then the tensors' bytes."""
    shapes = {name: (str(tensor.dtype), *tensor.shape) for name, tensor in state.items()}
    digest = hashlib.sha256(json.dumps([settings, shapes]).encode())
    for tensor in state.values():
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def save_model(detector: Detector, path: Path) -> None:
    settings, file = describe(detector), io.BytesIO()
    state = {  # Saving a view would save all of the tensor behind it.
        name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in detector.state_dict().items()
    }
    header = {"detect_format": FORMAT, "checksum": _checksum(settings, state)}
    torch.save(header | {"settings": settings, "state_dict": state}, file)
    write_bytes(path, file.getvalue())


def load_model(path: Path) -> Detector:
    """A detector on the CPU. The modules of its parts must have been imported."""
    if not path.is_file():
        raise InputError(f"there is no model file at {path}")
    try:
        with warnings.catch_warnings(action="ignore"):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # Unpickling fails in many ways.
        raise InputError(f"{path} is damaged, or is not a model that detect wrote") from error
    version = content.get("detect_format") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path} is a PyTorch file, but not a model that detect wrote")
    if version > FORMAT:
        raise InputError(
            f"{path} has format {version}, and this version reads up to {FORMAT}; upgrade detect"
        )
    settings, state = content.get("settings"), content.get("state_dict", {})
    found = format1.checksum(content.get("model")) if version == 1 else _checksum(settings, state)
    if content.get("checksum") != found:
        raise InputError(f"{path} is damaged: its content does not match its checksum")
    if version == 1:
        settings, state = format1.migrate(content["model"])
    detector: Detector = assemble(settings, state)
    detector.load_state_dict(state, strict=False)  # The modules that a user's part builds itself.
    return detector
