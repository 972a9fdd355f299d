"""Detections drawn over their image."""

from PIL import Image

from detect.data.images import ImageSource, load_image
from detect.drawing.canvas import Canvas, palette_colour, to_pil
from detect.structures import Detections


def draw_detections(
    image: ImageSource, detections: Detections, *, transfer: bool = False
) -> Image.Image:
    """A copy of the image with each detection's box, class and confidence. The best lie on top.

    `transfer` adds the masks and keypoints of detections that have them.
    """
    canvas = Canvas(to_pil(load_image(image)))
    paint_detections(canvas, detections, transfer=transfer)
    return canvas.finish()


def paint_detections(canvas: Canvas, detections: Detections, *, transfer: bool = False) -> None:
    """Paint in layers, so that no mask hides a box and no box hides a label."""
    found = detections[detections.scores.argsort()]
    boxes = found.boxes.tolist()
    colours = [palette_colour(label) for label in found.labels.tolist()]
    if transfer and found.masks is not None:
        for mask, box, colour in zip(found.masks, boxes, colours):
            canvas.mask(mask, box, colour)
    for box, colour in zip(boxes, colours):
        canvas.box(box, colour)
    shown = found.scores if found.confidences is None else found.confidences
    for box, colour, name, value in zip(boxes, colours, found.names, shown.tolist()):
        canvas.label(box, f"{name} {value:.2f}", colour)
    if transfer and found.keypoints is not None:
        for keypoints in found.keypoints:
            canvas.keypoints(keypoints)
