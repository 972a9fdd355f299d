"""What training tells the user about its cuts and about the labels."""

from pathlib import Path

import rich
from rich.table import Table
from rich.text import Text

from detect.evaluation.review import suspects
from detect.model.calibration import Calibration
from detect.spreadsheets import write_csv
from detect.training.validation import Validation


def cuts_table(calibration: Calibration, validation: Validation) -> Table:
    """Each class's cut, and the precision and recall that it had in validation."""
    table, curves = Table("Class", box=rich.box.SIMPLE), validation.curves()
    for title in "Confidence cut", "Score cut", "Precision", "Recall", "Objects":
        table.add_column(title, justify="right")
    for name, cut in calibration.cuts().items():
        threshold, measured = calibration.thresholds[name], ["", "", "0"]
        if curve := curves.get(name):
            kept = curve.correct[curve.scores >= threshold]
            precision = f"{kept.mean():.0%}" if len(kept) else ""
            measured = [precision, f"{kept.sum() / curve.objects:.0%}", str(curve.objects)]
        table.add_row(Text(name), f"{cut:.2f}", f"{threshold:.2f}", *measured)
    return table


def write_review(path: Path, validation: Validation) -> None:
    rows = [
        [one.file, one.problem, one.label, one.suggestion, round(one.certainty, 3)]
        + [round(value, 1) for value in one.box]
        for one in suspects(validation.dataset, validation.detections)
    ]
    header = "file", "problem", "label", "suggestion", "certainty", "x1", "y1", "x2", "y2"
    write_csv(path, header, rows)
    print(f"{path.name} lists {len(rows)} places to check in {len(validation.dataset)} images")
