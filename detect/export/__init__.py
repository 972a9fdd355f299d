"""A whole detector as one ONNX graph, traced from the modules that predict."""

from detect.export.graph import check_exportable, export_onnx

__all__ = ["check_exportable", "export_onnx"]
