"""Tracing a detector, and checking the graph against it."""

import io
import json
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from detect.boxes import iou
from detect.errors import InputError
from detect.export.tracing import as_exported, traceable
from detect.model.calibration import Confidence
from detect.model.detector import Detector
from detect.scenes import Photo
from detect.structures import Detections

Select = Callable[[Detections], Detections]
OUTPUTS = ["boxes", "confidences", "labels"]
OPSET = 18
CPU = torch.device("cpu")
TRACED_SIZE, CHECKED_SIZE = (160, 224), (250, 131)
REMEDY = "Train with method=midlevel features=dinov2 proposals=votes; any features=timm will do too"


def check_exportable(detector: Detector) -> None:
    """Name the parts that are compiled loops, or that read files, and so have no ONNX form."""
    frontend, head = detector.frontend, detector.head
    features = (("features", extractor) for extractor in frontend.extractors)
    parts = [("method", head), *features, ("proposals", frontend.proposer)]
    if all(part.exportable for _, part in parts):  # A pooler usually follows from the features.
        parts = [("pooler", getattr(head, "pooler", head))]
    wrong = [f"{key}={part.kind}" for key, part in parts if not part.exportable]
    if wrong:
        raise InputError(f"{' and '.join(dict.fromkeys(wrong))} cannot be exported. {REMEDY}")
    if frontend.tiling.trained_in_tiles:
        raise InputError(
            "the model was trained in tiles, and tiling cannot be exported. Train on crops of "
            "your photos, and give the graph crops of that size"
        )


def _test_card(size: tuple[int, int]) -> Tensor:
    """An (H, W, 3) image of coloured blocks."""
    blocks = torch.rand(1, 3, 5, 4, generator=torch.Generator().manual_seed(0))
    return (255 * F.interpolate(blocks, size)[0]).byte().permute(1, 2, 0).contiguous()


def _detect(detector: Detector, image: Tensor) -> Detections:
    """All detections in an (H, W, 3) image."""
    pixels, frontend = image.permute(2, 0, 1), detector.frontend
    photo = Photo((pixels.shape[1], pixels.shape[2]))
    return detector(frontend(photo, lambda: frontend.framing(pixels), CPU))[0]


class _Graph(nn.Module):
    def __init__(self, find: Callable[[Tensor], Detections], select: Select) -> None:
        super().__init__()
        self.find, self.select = find, select

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        """The `OUTPUTS`, and then all boxes with their scores, for `_check`."""
        with traceable():
            found = self.find(image)
            kept = self.select(found)
        return *(getattr(kept, name) for name in OUTPUTS), found.boxes, found.scores


def _trace(graph: _Graph) -> bytes:
    """With TorchScript's tracer, which takes sizes that depend on the data as they come."""
    file: Any = io.BytesIO()
    names = [*OUTPUTS, "all_boxes", "all_scores"]
    axes = {name: {0: "objects" if name in OUTPUTS else "all"} for name in names}
    with warnings.catch_warnings(action="ignore"):  # Of each branch that the trace fixes.
        torch.onnx.export(
            graph,
            (_test_card(TRACED_SIZE),),
            file,
            input_names=["image"],
            output_names=names,
            dynamic_axes=axes | {"image": {0: "height", 1: "width"}},
            opset_version=OPSET,
            dynamo=False,
        )
    return file.getvalue()


def _check(traced: bytes, graph: _Graph) -> None:
    """A trace can fix a size without saying so. So run it at another, beside the detector."""
    import onnxruntime

    image, options = _test_card(CHECKED_SIZE), onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    session = onnxruntime.InferenceSession(traced, options, ["CPUExecutionProvider"])
    boxes, scores = map(torch.from_numpy, session.run(None, {"image": image.numpy()})[-2:])
    best = graph.find(image)[:10]
    agree = (iou(best.boxes, boxes) > 0.9) & ((best.scores[:, None] - scores).abs() < 0.05)
    if agree.any(1).float().mean() < 0.5:  # Rounding reorders boxes that nearly tie.
        raise ValueError("at another image size, the graph gives other boxes than the model")


def export_onnx(
    detector: Detector, threshold: float | None = None, confidence: Confidence = None
) -> bytes:
    """The content of `model.onnx`, for an opened detector on the CPU.

    It takes `image`, (H, W, 3) uint8 RGB, and gives the `OUTPUTS` within the limits, which are
    those of `Model.detect`. No other thread may use a model meanwhile.
    """
    check_exportable(detector)
    detector = replace(detector, dense=None)  # The graph outputs no masks or keypoints.
    graph = _Graph(partial(_detect, detector), detector.selector(threshold, confidence))
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise InputError("export needs two more packages; pip install onnx onnxruntime")
    import onnx

    try:
        with as_exported():
            detector.to(CPU)  # Drops its copies of weights in other number types.
            _check(traced := _trace(graph), graph)
    except Exception as error:  # The exporter and the runtime raise many kinds.
        reason = str(error).strip().partition("\n")[0][:300]
        backbone = detector.frontend.extractors[0].title
        raise InputError(f"this model on {backbone} could not be exported: {reason}") from error
    finally:
        detector.to(CPU)
    model = onnx.load_from_string(traced)
    del model.graph.output[len(OUTPUTS) :]
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 4
    onnx.helper.set_model_props(model, {"classes": json.dumps(list(detector.category_ids))})
    return model.SerializeToString()
