"""Close-ups of an evaluation's false alarms, misses, best detections and transfers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from detect.data import load_image
from detect.drawing.canvas import WHITE, Box, Canvas, to_pil
from detect.drawing.detections import paint_detections
from detect.drawing.gallery import Figure, Gallery
from detect.evaluation.mistakes import Mistakes
from detect.structures import Detections
from detect.threads import on_threads

_PER_ROW = 6
_SIZE = (180, 240)
_GREEN, _RED, _AMBER = (60, 220, 120), (255, 80, 80), (255, 196, 0)


@dataclass(frozen=True)
class Examples:
    """Draws rows of the evaluation's tables of detections and objects."""

    mistakes: Mistakes

    def of_class(self, name: str) -> list[Gallery]:
        mistakes, label = self.mistakes, self.mistakes.dataset.classes.index(name)
        strips = [
            ("False alarms", "most confident", self._detection, mistakes.false_alarms(label)),
            ("Missed", "largest", self._miss, mistakes.missed(label)),
            ("Found", "most confident", self._detection, mistakes.found(label)),
        ]
        return [
            Gallery(
                title,
                f"the {_PER_ROW} {order} of {len(rows):,}" if len(rows) > _PER_ROW else "",
                _draw_all(draw, rows[:_PER_ROW]),
            )
            for title, order, draw, rows in strips
        ]

    def transfers(self) -> list[Figure]:
        """Correct detections with a mask or keypoints, evenly spaced in class and in rank."""
        labels = range(len(self.mistakes.dataset.classes))
        rows = np.concatenate([self.mistakes.found(label) for label in labels])
        rows = rows[np.array([self._has_transfer(row) for row in rows], bool)]
        spaced = np.linspace(0, len(rows) - 1, min(len(rows), 2 * _PER_ROW)).astype(int)
        return _draw_all(self._transfer, rows[spaced])

    def _has_transfer(self, row: int) -> bool:
        one = self.mistakes.detection(row)
        return any(part is not None and part.any() for part in (one.masks, one.keypoints))

    def _detection(self, row: int) -> Figure:
        matches = self.mistakes.matches
        image, box = matches.detections.images[row], matches.detections.boxes[row].tolist()
        if (index := self.mistakes.labelled_object(row)) is None:
            canvas = self._canvas(image, box)
        else:
            truth, label = matches.objects.boxes[index].tolist(), matches.objects.labels[index]
            canvas = self._canvas(image, [*map(min, box[:2], truth), *map(max, box[2:], truth[2:])])
            canvas.box(truth, WHITE, thin=True)
        canvas.box(box, _GREEN if matches.correct[row] else _RED)
        if index is not None and label != matches.detections.labels[row]:
            canvas.label(truth, matches.classes[label], WHITE)
        strength = _strength(self.mistakes.detection(row))
        return self._figure(canvas, image, self.mistakes.cause(row), strength)

    def _miss(self, index: int) -> Figure:
        objects = self.mistakes.matches.objects
        image, box = objects.images[index], objects.boxes[index].tolist()
        canvas, weak = self._canvas(image, box), self.mistakes.weak_detection(index)
        canvas.box(box, _AMBER)
        strength = [] if weak is None else [_strength(weak)]
        return self._figure(canvas, image, self.mistakes.miss_cause(index), *strength)

    def _transfer(self, row: int) -> Figure:
        image, found = self.mistakes.matches.detections.images[row], self.mistakes.detection(row)
        canvas = self._canvas(image, found.boxes[0].tolist())
        paint_detections(canvas, found, transfer=True)
        return self._figure(canvas, image, found.names[0])

    def _canvas(self, image: int, box: Box) -> Canvas:
        sample = self.mistakes.dataset[image]
        return Canvas.close_up(to_pil(load_image(sample.source, sample.exif)), box, _SIZE)

    def _figure(self, canvas: Canvas, image: int, *lines: str) -> Figure:
        return Figure(canvas.finish(), "\n".join([*lines, self.mistakes.file(image)]))


def _strength(one: Detections) -> str:
    if one.confidences is None:
        return f"score {float(one.scores):.2f}"
    return f"confidence {float(one.confidences):.2f}"


def _draw_all(draw: Callable[[int], Figure], rows: np.ndarray) -> list[Figure]:
    """On threads, since decoding large photos takes most of the time."""
    return list(on_threads(draw, rows.tolist()))
