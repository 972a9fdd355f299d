"""VOC and COCO AP, recall, error diagnosis, measures of transfer, and result files."""

from detect.evaluation.curves import best_thresholds, voc_ap
from detect.evaluation.keypoints import mean_keypoints
from detect.evaluation.matching import matching_recall
from detect.evaluation.reading import read_detections
from detect.evaluation.summary import Evaluation, evaluate
from detect.evaluation.writing import write_detections, write_voc_results

__all__ = [
    "Evaluation",
    "best_thresholds",
    "evaluate",
    "matching_recall",
    "mean_keypoints",
    "read_detections",
    "voc_ap",
    "write_detections",
    "write_voc_results",
]
