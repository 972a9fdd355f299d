"""`model.ckpt`: a packed `Trained`, with a format version and a checksum."""

import warnings
from dataclasses import replace
from pathlib import Path

import torch

from detect.errors import InputError
from detect.features import Backbone, Extractor
from detect.files import atomic
from detect.records import pack, unpack
from detect.training.keys import fingerprint
from detect.training.trained import Trained

FORMAT = 1


def save_model(model: Trained, path: Path) -> None:
    packed = pack(model)
    with atomic(path) as scratch, scratch.open("wb") as file:
        torch.save(
            {"detect_format": FORMAT, "checksum": fingerprint(packed), "model": packed}, file
        )


def load_model(path: Path, weights: str | None = None) -> Trained:
    """Read a model onto the CPU. The module of its detector must have been imported.

    A backbone takes `weights`, else the file that training used if it is here, else the hub's.
    """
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
    if content.get("checksum") != fingerprint(content.get("model")):
        raise InputError(f"{path} is damaged: its content does not match its checksum")
    model: Trained = unpack(content["model"])

    def located(extractor: Extractor) -> Extractor:
        if not isinstance(extractor, Backbone):
            return extractor
        is_here = extractor.weights is not None and Path(extractor.weights).is_file()
        return replace(extractor, weights=weights or (extractor.weights if is_here else None))

    return replace(model, extractors=[located(extractor) for extractor in model.extractors])
