"""`report.html`: one self-contained page, with no scripts and nothing to fetch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from detect.drawing.gallery import Gallery
from detect.evaluation import Evaluation
from detect.evaluation.curves import Curve
from detect.evaluation.diagnosis import SIZES
from detect.files import atomic
from detect.report.examples import Examples
from detect.structures import Dataset

_MOST_ILLUSTRATED_CLASSES = 24
_CURVE_STEPS = 200


def write_report(
    path: Path,
    dataset: Dataset,
    evaluation: Evaluation,
    metrics: dict[str, Any],
    title: str,
    galleries: Sequence[Gallery] = (),
) -> None:
    """Write the page. Its size follows the number of classes, not of images.

    Args:
        path: The file, which is replaced atomically.
        dataset: The test data.
        evaluation: The result of `evaluate` on that data.
        metrics: `evaluation.metrics`, and any of `seconds` per stage, `skipped` files,
            `matching_recall`, and `matching_recall` and `exemplars` in `per_class`.
        title: Plain text, like every other string.
        galleries: The method's own pictures.
    """
    examples, curves = Examples(dataset, evaluation), evaluation.curves
    by_ap = sorted(curves, key=lambda name: curves[name].eleven_point_ap())
    illustrated = by_ap[:_MOST_ILLUSTRATED_CLASSES]
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"polyline": _polyline, "duration": _duration}
    page = environment.get_template("report.html").render(
        title=title,
        dataset=dataset,
        metrics=metrics,
        warnings=evaluation.warnings,
        classes={name: metrics["per_class"][name] for name in curves},
        curves={name: _steps(curve) for name, curve in curves.items()},
        examples={name: examples.of_class(name) for name in curves if name in illustrated},
        transfers=examples.transfers(),
        sizes=list(SIZES),
        galleries=galleries,
    )
    with atomic(Path(path)) as scratch:
        # A file name that is not valid Unicode must not cost the whole page.
        scratch.write_text(page, encoding="utf-8", errors="replace")


def _steps(curve: Curve) -> tuple[np.ndarray, np.ndarray]:
    """The recalls and precisions, in percent, at the corners of the curve's envelope."""
    recall, precision = 100 * curve.recall[curve.correct], 100 * curve.envelope[curve.correct]
    kept = np.linspace(0, len(recall) - 1, min(len(recall), _CURVE_STEPS)).round().astype(int)
    return np.append(0, recall[kept].repeat(2)), np.append(precision[kept].repeat(2), 0)


def _polyline(xs: Sequence[float], ys: Sequence[float], x_scale: float) -> str:
    """SVG points in a plot that is 100 units high, with y pointing up."""
    return " ".join(f"{x * x_scale:.1f},{100 - y:.1f}" for x, y in zip(xs, ys))


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:.1f} min"
