"""Pictures of exemplars, and of how one explains a detection."""

from PIL import Image
from torch import Tensor

from detect.arpool.exemplars import Exemplars
from detect.arpool.transfer import Shapes
from detect.drawing.canvas import Canvas, palette_colour, to_pil
from detect.drawing.detections import paint_detections
from detect.drawing.gallery import PANEL_PX, Figure, Gallery, figures_per_class, side_by_side
from detect.model.head import Explanation
from detect.structures import Detections


def _paint_parts(canvas: Canvas, parts: Tensor, box: list[float]) -> Image.Image:
    for number, part in enumerate(parts):
        canvas.mask(part, box, palette_colour(number))
    return canvas.finish()


def _panels(shapes: Shapes, exemplar: int, size_px: int) -> list[Image.Image]:
    """An exemplar as it is, and with its parts."""
    picture = to_pil(shapes.thumbnail(exemplar))
    box = [0.0, 0.0, picture.width, picture.height]
    canvas = Canvas.close_up(picture, box, (size_px, size_px))
    return [canvas.finish(), _paint_parts(canvas, shapes.parts[exemplar].cpu(), box)]


def explain(shapes: Shapes, image: Image.Image, one: Detections) -> Explanation:
    assert one.exemplars is not None
    exemplar, box = int(one.exemplars), one.boxes[0].tolist()
    parts = shapes.parts[exemplar].cpu()
    parts = parts[parts.flatten(1).any(1)]
    with_parts, with_mask = (Canvas.close_up(image, box, (PANEL_PX, PANEL_PX)) for _ in range(2))
    paint_detections(with_mask, one, transfer=True)
    source = _panels(shapes, exemplar, PANEL_PX)[1]
    picture = side_by_side([source, _paint_parts(with_parts, parts, box), with_mask.finish()])
    caption = f"{one.names[0]} {float(one.scores):.2f}, from exemplar {exemplar}"
    return Explanation(picture, caption, exemplar=exemplar, parts=parts)


def gallery(exemplars: Exemplars, classes: tuple[str, ...]) -> Gallery:
    figures = []
    for label, name in enumerate(classes):
        own = exemplars.of_class(label)
        largest = own.start + exemplars.areas[own].argsort(descending=True)
        for number in largest[: figures_per_class(len(classes), 4)].tolist():
            picture = side_by_side(_panels(exemplars.shapes, number, 112))
            figures.append(Figure(picture, f"{name}, exemplar {number}"))
    text = "Each class's largest exemplars, and the parts that segmentation found in them."
    return Gallery("Exemplars and their parts", text, figures)
