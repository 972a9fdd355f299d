"""The report's pictures of what a model has learned, and of how it decides."""

from collections.abc import Callable, Sequence

import torch
from PIL import Image
from torch import Tensor
from torchvision.utils import make_grid

from detect.arpool.detector import RegionPoolingDetector
from detect.data import load_image
from detect.midlevel.detector import MidLevelDetector
from detect.report.canvas import to_pil
from detect.report.explanations import exemplar_panels, explain, side_by_side
from detect.report.gallery import Figure, Gallery
from detect.structures import Dataset, Detections
from detect.training.scenes import Scene
from detect.training.trained import Trained

FIGURES = 24
"""About so many in each gallery, and at least one per class."""


def _per_class(classes: Sequence[str], most: int) -> int:
    return min(most, max(1, FIGURES // len(classes)))


def _exemplars(detector: RegionPoolingDetector) -> Gallery:
    exemplars, figures = detector.exemplars, []
    for label, name in enumerate(detector.classes):
        own = exemplars.of_class(label)
        largest = own.start + exemplars.areas[own].argsort(descending=True)
        for number in largest[: _per_class(detector.classes, 4)].tolist():
            picture = side_by_side(exemplar_panels(exemplars.portraits, number, 112))
            figures.append(Figure(picture, f"{name}, exemplar {number}"))
    text = "Each class's largest exemplars, and the parts that segmentation found in them."
    return Gallery("Exemplars and their parts", text, figures)


def _enlarged(average: Tensor, size_px: int) -> Image.Image:
    return to_pil(average).resize((size_px, size_px), Image.Resampling.BICUBIC)


def _elements(detector: MidLevelDetector) -> list[Gallery]:
    pictures, classes = detector.pictures, detector.classes
    roles = "most for", "next most for", "most against"
    telling = [
        Figure(
            side_by_side(
                [_enlarged(pictures.averages[element], firings.shape[-1]), *map(to_pil, firings)]
            ),
            f"{role} {name}\nmined from {classes[int(detector.element_labels[element])]}",
        )
        for name, elements, own in zip(classes, pictures.telling, pictures.firings)
        for role, element, firings in zip(roles, elements, own)
    ]
    sheets = [
        make_grid(pictures.averages[detector.element_labels == label][:24], 8, pad_value=255)
        for label in range(len(classes))
    ]
    return [
        Gallery(
            "Most telling elements",
            "The elements that count most for and most against each class in its SVM. "
            "First an element's average image, then its three best firings in training.",
            telling,
        ),
        Gallery(
            "Top-ranked elements",
            "The average images of each class's first elements.",
            [Figure(to_pil(sheet), name) for sheet, name in zip(sheets, classes)],
        ),
    ]


def model_galleries(
    model: Trained,
    dataset: Dataset,
    detections: Sequence[Detections],
    scene: Callable[[int], Scene],
) -> list[Gallery]:
    """The model's own pictures, and the best detections of each class explained."""
    classes, figures = tuple(model.category_ids), []
    best = torch.full((len(detections), len(classes)), -torch.inf)
    for row, found in zip(best, detections):
        row.scatter_reduce_(0, found.labels, found.scores, "amax")
    for label, scores in enumerate(best.T):
        order = scores.argsort(descending=True, stable=True)[: _per_class(classes, 2)]
        for index in order[scores[order] > -torch.inf].tolist():
            image, found = dataset[index], detections[index]
            pixels = load_image(image.source, image.exif)
            (why,) = explain(model, scene(index), pixels, found[found.labels == label][0])
            figures.append(Figure(why.picture, why.caption))
    if isinstance(model.detector, RegionPoolingDetector):
        text = (
            "The exemplar with its parts, those parts stretched over the detection, "
            "and the mask and any keypoints that the detection inherits."
        )
        return [Gallery("Why it fired", text, figures), _exemplars(model.detector)]
    assert isinstance(model.detector, MidLevelDetector)
    text = (
        "The detection, where its five strongest elements fired, and what the model sees: "
        "the average images of its 20 strongest elements, put where they fired."
    )
    return [Gallery("Why it fired", text, figures), *_elements(model.detector)]
