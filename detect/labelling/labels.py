"""One image's predictions in plain values, which every format is written from."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from contourpy import contour_generator
from PIL import Image
from torch import Tensor

from detect.result import Result

OUTLINE_CELLS = 24
"""A mask is traced at this resolution, which leaves few enough vertices to move by hand."""


@dataclass(frozen=True)
class Label:
    name: str
    box: list[float]
    confidence: float
    outline: list[list[float]] | None
    """The x and y of a polygon's vertices. Its bounds are the box."""
    keypoints: list[list[float]]
    """The x, y and visibility of each keypoint of its class."""


@dataclass(frozen=True)
class Labelled:
    file: str
    """The name of the image's copy."""
    height: int
    width: int
    labels: list[Label]

    @classmethod
    def of(cls, file: str, found: Result) -> Self:
        """Masks are left out if the model only guesses them, since nobody drew any for it."""
        detector, labels = found.model.detector, []
        assert found.confidences is not None
        for row, name in enumerate(found.names):
            box, outline, points = found.boxes[row].double().numpy(), None, []
            if found.masks is not None and detector.learned_masks:
                outline = trace(found.masks[row], box).round(2).tolist()
            if found.keypoints is not None:
                own = found.keypoints[row, : len(detector.keypoint_names.get(name, ()))].double()
                points = own.numpy().clip(0, (*found.size[::-1], 2)).round(2).tolist()
            confidence = round(float(found.confidences[row]), 4)
            labels.append(Label(name, box.round(2).tolist(), confidence, outline, points))
        return cls(file, *found.size, labels)

    @classmethod
    def from_dict(cls, plain: dict[str, Any]) -> Self:
        """Undo `dataclasses.asdict`."""
        labels = [Label(**label) for label in plain["labels"]]
        return cls(plain["file"], plain["height"], plain["width"], labels)


def polygon_area(points: np.ndarray) -> float:
    x, y = points.T
    return abs(float(x @ np.roll(y, 1) - y @ np.roll(x, 1))) / 2


def trace(mask: Tensor, box: np.ndarray) -> np.ndarray:
    """(n, 2) the outline of an (S, S) mask's largest piece, stretched to fill the box."""
    cells = Image.fromarray(mask.float().numpy()).resize((OUTLINE_CELLS,) * 2, Image.Resampling.BOX)
    loops: Any = contour_generator(z=np.pad(np.asarray(cells), 1)).lines(0.5)
    square = np.array([(0.0, 0), (1, 0), (1, 1), (0, 1), (0, 0)])
    points = max(loops, key=polygon_area, default=square)[:-1]
    (ax, ay), (bx, by) = ((np.roll(points, shift, 0) - points).T for shift in (1, -1))
    points = points[np.abs(ax * by - ay * bx) > 1e-6]  # Corners only.
    return box[:2] + (points - points.min(0)) / np.ptp(points, 0) * (box[2:] - box[:2])
