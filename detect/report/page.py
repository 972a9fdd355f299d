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
from detect.evaluation.mistakes import Mistakes
from detect.files import atomic
from detect.model.detector import Detector
from detect.model.explanation import Explanation
from detect.report.examples import Examples
from detect.report.recipe import Recipe, confidence_setting
from detect.structures import Dataset

_MOST_ILLUSTRATED_CLASSES = 24
_CURVE_STEPS = 200
_PRECISIONS = 90, 95, 99


def write_report(
    path: Path,
    dataset: Dataset,
    evaluation: Evaluation,
    metrics: dict[str, Any],
    title: str,
    galleries: Sequence[Gallery] = (),
    *,
    model: Detector | None = None,
    explanations: Sequence[tuple[str, Explanation]] = (),
    recipe: Recipe | None = None,
) -> None:
    """Write the page. Its size follows the number of classes, not of images.

    Args:
        path: The file, which is replaced atomically.
        dataset: The test data. Its warnings open the page.
        evaluation: The result of `evaluate` on that data.
        metrics: `evaluation.metrics`, and any of `seconds` per stage, `skipped` files,
            `matching_recall`, and `matching_recall` and `exemplars` in `per_class`.
        title: Plain text, like every other string.
        galleries: The method's own pictures.
        model: Its thresholds decide what is a mistake. Without it, every detection counts.
        explanations: Of some detections, each with a heading.
        recipe: How to repeat the run.
    """
    mistakes = Mistakes.of(dataset, evaluation, model.selector() if model else None)
    examples, tallies = Examples(mistakes), mistakes.tallies
    tested = [name for name in tallies if name in evaluation.curves]
    points = {
        percent: {n: mistakes.operating_point(dataset.classes.index(n), percent) for n in tested}
        for percent in _PRECISIONS
    }
    settings = {
        percent: confidence_setting(cuts, model.calibration.cuts())
        for percent, own in points.items()
        if model and (cuts := {name: point[0] for name, point in own.items() if point})
    }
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
        warnings=list(dict.fromkeys([*dataset.warnings, *evaluation.warnings])),
        tallies=tallies,
        has_model=model is not None,
        cut="score" if mistakes.confidences is None else "confidence",
        points=points,
        settings=settings,
        classes={name: metrics["per_class"][name] for name in tested},
        curves={name: _steps(evaluation.curves[name]) for name in tested},
        examples={n: examples.of_class(n) for n in list(tallies)[:_MOST_ILLUSTRATED_CLASSES]},
        explanations=explanations,
        recipe=recipe,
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
