"""Writing `model.onnx`."""

from pathlib import Path

from detect.api import load
from detect.export import check_exportable, export_onnx
from detect.files import write_bytes
from detect.model.calibration import Confidence
from detect.model.checkpoint import load_model
from detect.runs.folder import RunFolder


def export_model(
    path: Path,
    weights: str | None,
    folder: RunFolder,
    threshold: float | None = None,
    confidence: Confidence = None,
) -> None:
    check_exportable(load_model(path))  # Before it asks for files that would not help.
    detector = load(path, "cpu", weights).detector
    folder.claim(detector)
    content = export_onnx(detector, threshold, confidence)
    write_bytes(file := folder.path / "model.onnx", content)
    print(f"Wrote {file} ({len(content) / 1e6:.0f} MB), for {', '.join(detector.category_ids)}")
