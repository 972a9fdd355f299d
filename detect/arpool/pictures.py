"""Pictures of exemplars and of the parts that they pool."""

from PIL import Image
from torch import Tensor

from detect.arpool.exemplars import Exemplars
from detect.arpool.transfer import Shapes
from detect.drawing.canvas import Box, Canvas, palette_colour, to_pil
from detect.drawing.gallery import Figure, Gallery, figures_per_class, side_by_side
from detect.features.layouts import MARGIN_CELLS

GALLERY_PX = 132


def over_the_box(layout: Tensor) -> Tensor:
    """(P, 12, 12) a layout without its margin, so a strip of context is empty."""
    return layout[:, MARGIN_CELLS:-MARGIN_CELLS, MARGIN_CELLS:-MARGIN_CELLS]


def exemplar_canvas(shapes: Shapes, exemplar: int, size_px: int) -> tuple[Canvas, Box]:
    picture = to_pil(shapes.thumbnail(exemplar))
    box = [0.0, 0.0, picture.width, picture.height]
    return Canvas.close_up(picture, box, (size_px, size_px)), box


def outline_parts(canvas: Canvas, box: Box, parts: Tensor) -> Image.Image:
    for number, part in reversed(list(enumerate(parts))):
        canvas.outline(part, box, palette_colour(number))
    return canvas.finish()


def gallery(exemplars: Exemplars, footprints: Tensor, classes: tuple[str, ...]) -> Gallery:
    """`footprints` is (E, P, 18, 18): what each exemplar pools."""
    figures = []
    for label, name in enumerate(classes):
        own = exemplars.of_class(label)
        largest = own.start + exemplars.areas[own].argsort(descending=True)
        for number in largest[: figures_per_class(len(classes), 4)].tolist():
            canvas, box = exemplar_canvas(exemplars.shapes, number, GALLERY_PX)
            parts = over_the_box(footprints[number]).cpu()
            panels = [canvas.finish(), outline_parts(canvas, box, parts[parts.flatten(1).any(1)])]
            figures.append(Figure(side_by_side(panels), f"{name}, exemplar {number}"))
    text = "Each class's largest exemplars, and the parts that each pools features under."
    return Gallery("Exemplars and their parts", text, figures)
