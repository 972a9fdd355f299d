"""The migration from format 1, in which a model was nested dicts named after Python classes.

It works on plain values alone, so that it holds however the parts' classes change.
"""

import hashlib
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Fields = dict[str, Any]
EXTRACTORS = {"Hog": "hog", "Sift": "sift", "Backbone": "timm", "Fc7": "fc7"}


def checksum(model: Any) -> str:
    digest = hashlib.sha256()

    def feed(value: Any) -> None:
        digest.update(type(value).__name__.encode())
        if isinstance(value, Tensor):
            digest.update(f"{value.dtype}{tuple(value.shape)}".encode())
            digest.update(value.contiguous().numpy().tobytes())
        elif isinstance(value, dict):
            feed(list(value.items()))
        elif isinstance(value, list | tuple):
            digest.update(str(len(value)).encode())
            for item in value:
                feed(item)
        else:
            digest.update(repr(value).encode())

    feed((model,))
    return digest.hexdigest()[:24]


def _part(kind: str, /, **settings: Any) -> Fields:
    return {"part": kind, "settings": settings}


def _renamed(kind: str, record: Fields, /, **changes: Any) -> Fields:
    return _part(kind, **record["fields"] | changes)


def _regression(old: Fields, shift: Tensor | None = None) -> Fields:
    models = [regressor["fields"]["linear"]["fields"] for regressor in old["box_regressors"]]
    weight, bias = (torch.cat([own[name] for own in models]) for name in ("weight", "bias"))
    return _part("box_regression", linear=_linear(weight, bias, shift))


def _linear(weight: Tensor, bias: Tensor, shift: Tensor | None = None) -> Fields:
    return _part("linear", weight=weight, bias=bias if shift is None else bias - weight @ shift)


def _arpool(old: Fields, extractors: list[Fields]) -> tuple[Fields, list[Fields]]:
    exemplars = dict(old["exemplars"]["fields"])
    shapes = dict(exemplars.pop("portraits")["fields"])
    crops = shapes.pop("pictures")
    padded = [F.pad(crop, (0, 96 - crop.shape[2], 0, 96 - crop.shape[1])) for crop in crops]
    sizes = torch.tensor([crop.shape[1:] for crop in crops])
    exemplars["poses"] = _renamed("linear", exemplars["poses"])
    exemplars["shapes"] = _part("shapes", **shapes, thumbnails=torch.stack(padded), sizes=sizes)
    features, matching = (extractors[n]["fields"] for n in (0, -1))
    pooler = (
        "codes" if "codebook" in features else "fc7_boxes" if "warp" in features else "averages"
    )
    head = _part(
        "arpool",
        **{name: old[name] for name in ("classes", "candidates", "vote", "finalists", "transfer")},
        crowds=False,
        pooler=_part(pooler),
        matcher=_part("codes" if "codebook" in matching else "averages"),
        exemplars=_part("exemplars", **exemplars),
        svrs=_renamed("linear", old["svrs"]),
    )
    best, refiners = {"fewest": old["finalists"], "promising": 0.35}, []
    if old["box_regressors"]:
        refiners += [_part("shortlist", **best, factor=3), _regression(old)]
    if old["rescore"]:
        refiners += [_part("shortlist", **best, iou=0.8), _part("rescoring", weight=0.7)]
    return head, refiners


def _midlevel(old: Fields) -> tuple[Fields, list[Fields]]:
    pooler, pictures = old["pooler"], dict(old["pictures"]["fields"])
    pictures["shown"] = pictures.pop("telling")
    # The floors of averaged responses only shifted the rows, which the biases now do.
    is_max = pooler["record"] == "MaxPooler"
    cutoffs, shift = (old["floors"], None) if is_max else (None, old["floors"])
    embedding = _renamed("embedding", pooler["fields"]["embedding"])
    head = _part(
        "midlevel",
        classes=old["classes"],
        pooler=_renamed("maxima" if is_max else "mean_responses", pooler, embedding=embedding),
        element_labels=old["element_labels"],
        cutoffs=cutoffs,
        svms=_linear(**old["svms"]["fields"], shift=shift),
        pictures=_part("element_pictures", **pictures),
    )
    if not old["box_regressors"]:
        return head, []
    return head, [_regression(old, shift), *[_part("rescoring", weight=1.0)] * old["rescore"]]


def _extractor(record: Fields) -> Fields:
    changes = {"norm": False, "margin_px": 0} if "digest" in record["fields"] else {}
    return _renamed(EXTRACTORS.get(record["record"]) or record["record"], record, **changes)


def _split(value: Any, state: dict[str, Tensor], prefix: str = "") -> Any:
    """The settings of nested parts. Their tensors go to `state`."""
    if isinstance(value, list):
        return [_split(item, state, f"{prefix}{n}.") for n, item in enumerate(value)]
    if not (isinstance(value, dict) and isinstance(value.get("settings"), dict)):
        return value
    fields = value["settings"].items()
    state |= {prefix + name: own for name, own in fields if isinstance(own, Tensor)}
    plain = {k: _split(v, state, f"{prefix}{k}.") for k, v in fields if prefix + k not in state}
    return _part(value["part"], **plain)


def migrate(model: Fields) -> tuple[Fields, dict[str, Tensor]]:
    """Format 2's settings and `state_dict`."""
    old = model["fields"]
    method, framing = old["detector"]["fields"], _renamed("framing", old["framing"])
    head, refiners = _arpool(method, old["extractors"]) if "svrs" in method else _midlevel(method)
    limit = round(2000 * max(1.0, math.sqrt(framing["settings"]["pixels"] / 190_000)))
    slope = 12.0 if "svrs" in method else 5.0  # An SVR's scores span less than an SVM's.
    detector = _part(
        "detector",
        frontend=_part(
            "frontend",
            framing=framing,
            extractors=[_extractor(record) for record in old["extractors"]],
            proposer=_part("selective_search", limit=limit, seed=old["seed"]),
        ),
        head=head,
        refiners=refiners,
        suppression=_renamed("suppression", method["suppression"]),
        calibration=_part("calibration", thresholds=old["thresholds"], slope=slope),
        category_ids=old["category_ids"],
        keypoint_names=old["keypoint_names"],
        mean_keypoints={name: mean.tolist() for name, mean in old["mean_keypoints"].items()},
        training_images=torch.zeros(0, dtype=torch.int64),
    )
    state: dict[str, Tensor] = {}
    return _split(detector, state), state
