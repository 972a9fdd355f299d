"""Close-ups of an evaluation's best detections, worst false positives, misses and transfers."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch

from detect.data import load_image
from detect.drawing.canvas import WHITE, Box, Canvas, to_pil
from detect.drawing.detections import paint_detections
from detect.drawing.gallery import Figure, Gallery
from detect.evaluation import Evaluation
from detect.evaluation.diagnosis import Outcome
from detect.evaluation.matching import MATCH_IOU
from detect.structures import Dataset

_PER_ROW = 6
_SIZE = (180, 240)
_GREEN, _RED, _AMBER = (60, 220, 120), (255, 80, 80), (255, 196, 0)
_CAUSES = {
    Outcome.SIMILAR: "similar class",
    Outcome.OTHER: "other class",
    Outcome.BACKGROUND: "background",
}


@dataclass(frozen=True)
class Examples:
    """Draws rows of the evaluation's tables of detections and objects."""

    dataset: Dataset
    evaluation: Evaluation

    def of_class(self, name: str) -> list[Gallery]:
        matches = self.evaluation.matches
        label = matches.classes.index(name)
        ranking = matches.ranking(label)
        best, worst = ranking[matches.correct[ranking]], ranking[matches.false[ranking]]
        missed = np.setdiff1d(matches.positives(label), matches.targets[self._confident(name)])
        missed = missed[np.argsort(-matches.objects.areas[missed], kind="stable")]
        cut = self.evaluation.curves[name].best_threshold()
        at_cut = "" if cut is None else f" at the score cut with the best F1, {cut:.2f}"
        return [
            Gallery("Best detections", "", _draw_all(self._detection, best[:_PER_ROW])),
            Gallery("Worst false positives", "", _draw_all(self._detection, worst[:_PER_ROW])),
            Gallery(
                "Largest misses",
                f"{len(missed):,} missed{at_cut}",
                _draw_all(self._miss, missed[:_PER_ROW]),
            ),
        ]

    def transfers(self) -> list[Figure]:
        """Correct detections with something transferred, evenly spaced in class and in rank."""
        rows = np.concatenate([self._confident(name) for name in self.evaluation.curves])
        rows = rows[np.array([self._has_transfer(row) for row in rows], bool)]
        spaced = np.linspace(0, len(rows) - 1, min(len(rows), 2 * _PER_ROW)).astype(int)
        return _draw_all(self._transfer, rows[spaced])

    def _confident(self, name: str) -> np.ndarray:
        """A class's correct detections that pass its best score cut."""
        matches, curve = self.evaluation.matches, self.evaluation.curves[name]
        ranking, cut = matches.ranking(matches.classes.index(name)), curve.best_threshold()
        return ranking[:0] if cut is None else ranking[curve.correct & (curve.scores >= cut)]

    def _has_transfer(self, row: int) -> bool:
        table = self.evaluation.matches.detections
        found = self.evaluation.detections[table.images[row]]
        parts = (found.masks, found.keypoints)
        return any(part is not None and part[table.rows[row]].any() for part in parts)

    def _detection(self, row: int) -> Figure:
        matches, outcome = self.evaluation.matches, self.evaluation.outcomes[row]
        image, box = matches.detections.images[row], matches.detections.boxes[row].tolist()
        if outcome in (Outcome.CORRECT, Outcome.LOCALISATION) and matches.targets[row] >= 0:
            truth = matches.objects.boxes[matches.targets[row]].tolist()
            canvas = self._canvas(image, [*map(min, box[:2], truth), *map(max, box[2:], truth[2:])])
            canvas.box(truth, WHITE, thin=True)
        else:
            canvas = self._canvas(image, box)
        canvas.box(box, _GREEN if outcome == Outcome.CORRECT else _RED)
        return self._figure(
            canvas, image, f"{matches.detections.scores[row]:.2f}, {self._why(row)}"
        )

    def _why(self, row: int) -> str:
        outcome, iou = self.evaluation.outcomes[row], self.evaluation.matches.ious[row]
        if outcome == Outcome.CORRECT:
            return f"IoU {iou:.2f}"
        if outcome == Outcome.LOCALISATION:
            return "duplicate" if iou >= MATCH_IOU else f"poor box, IoU {iou:.2f}"
        return _CAUSES[outcome]

    def _miss(self, index: int) -> Figure:
        matches = self.evaluation.matches
        image, box = matches.objects.images[index], matches.objects.boxes[index].tolist()
        canvas = self._canvas(image, box)
        canvas.box(box, _AMBER)
        scores = matches.detections.scores[matches.correct & (matches.targets == index)]
        caption = f"low score, {scores[0]:.2f}" if len(scores) else "never found"
        return self._figure(canvas, image, caption)

    def _transfer(self, row: int) -> Figure:
        table = self.evaluation.matches.detections
        image = table.images[row]
        found = self.evaluation.detections[image][int(table.rows[row])]
        canvas = self._canvas(image, table.boxes[row].tolist())
        paint_detections(canvas, found, transfer=True)
        return self._figure(canvas, image, f"{found.names[0]}, box {self._why(row)}")

    def _canvas(self, image: int, box: Box) -> Canvas:
        sample = self.dataset[image]
        return Canvas.close_up(to_pil(load_image(sample.source, sample.exif)), box, _SIZE)

    def _figure(self, canvas: Canvas, image: int, caption: str) -> Figure:
        sample = self.dataset[image]
        return Figure(canvas.finish(), f"{caption}\n{sample.name or f'image {sample.id}'}")


def _draw_all(draw: Callable[[int], Figure], rows: np.ndarray) -> list[Figure]:
    """On threads, since decoding large photos takes most of the time."""
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(pool.map(draw, rows.tolist()))
