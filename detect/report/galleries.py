"""The report's pictures of what a model has learned, and of how it decides."""

from collections.abc import Callable, Sequence

import torch

from detect.data import load_image
from detect.drawing.canvas import to_pil
from detect.drawing.gallery import Figure, Gallery, figures_per_class
from detect.model.head import Head
from detect.scenes import Scene
from detect.structures import Dataset, Detections


def model_galleries(
    head: Head, dataset: Dataset, detections: Sequence[Detections], scene: Callable[[int], Scene]
) -> list[Gallery]:
    """The best detections of each class explained, and the head's own pictures."""
    figures, best = [], torch.full((len(detections), len(head.classes)), -torch.inf)
    for row, found in zip(best, detections):
        row.scatter_reduce_(0, found.labels, found.scores, "amax")
    for label, scores in enumerate(best.T):
        order = scores.argsort(descending=True, stable=True)[: figures_per_class(best.shape[1], 2)]
        for index in order[scores[order] > -torch.inf].tolist():
            image, found = dataset[index], detections[index]
            picture = to_pil(load_image(image.source, image.exif))
            why = head.explain(scene(index), picture, found[found.labels == label][0])
            figures.append(Figure(why.picture, why.caption))
    return [Gallery("Why it fired", head.explanation_key, figures), *head.galleries()]
