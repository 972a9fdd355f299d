"""Drawn detections, and the HTML report."""

from detect.drawing.detections import draw_detections
from detect.drawing.gallery import Figure, Gallery
from detect.report.page import write_report

__all__ = ["Figure", "Gallery", "draw_detections", "write_report"]
