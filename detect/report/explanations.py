"""Pictures of why one detection was made."""

from dataclasses import dataclass, replace

import torch
from PIL import Image
from torch import Tensor

from detect.arpool.detector import RegionPoolingDetector
from detect.arpool.transfer import Portraits
from detect.midlevel.detector import MidLevelDetector
from detect.midlevel.explanation import Evidence, reconstruct, weigh
from detect.report.canvas import Canvas, palette_colour, to_pil
from detect.report.drawing import paint_detections
from detect.structures import Detections
from detect.training.scenes import Scene
from detect.training.trained import Trained

PANEL_PX, GAP_PX = 180, 4


@dataclass(frozen=True)
class Explanation:
    """One detection, taken apart. It draws itself in a notebook."""

    picture: Image.Image
    caption: str
    exemplar: int | None = None
    """`arpool`: the exemplar that explains the detection."""
    parts: Tensor | None = None
    """`arpool`: its (P, S, S) bool parts, to stretch over the detection's box."""
    evidence: Evidence | None = None
    """`midlevel`: each element's share of the score, with boxes in the image's pixels."""

    def _repr_png_(self) -> bytes | None:
        return self.picture._repr_png_()


def side_by_side(panels: list[Image.Image]) -> Image.Image:
    width = sum(panel.width + GAP_PX for panel in panels) - GAP_PX
    sheet, left = Image.new("RGB", (width, max(panel.height for panel in panels)), "white"), 0
    for panel in panels:
        sheet.paste(panel, (left, 0))
        left += panel.width + GAP_PX
    return sheet


def _paint_parts(canvas: Canvas, parts: Tensor, box: list[float]) -> Image.Image:
    for number, part in enumerate(parts):
        canvas.mask(part, box, palette_colour(number))
    return canvas.finish()


def exemplar_panels(portraits: Portraits, exemplar: int, size_px: int) -> list[Image.Image]:
    """An exemplar as it is, and with its parts."""
    picture = to_pil(portraits.pictures[exemplar])
    box = [0.0, 0.0, picture.width, picture.height]
    canvas = Canvas.close_up(picture, box, (size_px, size_px))
    return [canvas.finish(), _paint_parts(canvas, portraits.parts[exemplar].cpu(), box)]


def _by_exemplar(
    detector: RegionPoolingDetector, image: Image.Image, one: Detections
) -> Explanation:
    assert one.exemplars is not None
    portraits, exemplar, box = (
        detector.exemplars.portraits,
        int(one.exemplars),
        one.boxes[0].tolist(),
    )
    parts = portraits.parts[exemplar].cpu()
    parts = parts[parts.flatten(1).any(1)]
    with_parts, with_mask = (Canvas.close_up(image, box, (PANEL_PX, PANEL_PX)) for _ in range(2))
    paint_detections(with_mask, one, transfer=True)
    panels = [
        exemplar_panels(portraits, exemplar, PANEL_PX)[1],
        _paint_parts(with_parts, parts, box),
        with_mask.finish(),
    ]
    caption = f"{one.names[0]} {float(one.scores):.2f}, from exemplar {exemplar}"
    return Explanation(side_by_side(panels), caption, exemplar=exemplar, parts=parts)


def _by_elements(
    detector: MidLevelDetector, scene: Scene, scale: Tensor, image: Image.Image, one: Detections
) -> Explanation:
    assert one.proposals is not None
    proposal = (one.proposals[0] * scale).to(detector.floors.device)
    evidence = weigh(detector, scene.pyramid(), proposal, int(one.labels))
    nearby = 0.0 if one.adjustments is None else float(one.adjustments)
    evidence = replace(evidence, boxes=evidence.boxes / scale, bias=evidence.bias + nearby)
    size = (PANEL_PX, PANEL_PX)
    plain, fired = (Canvas.close_up(image, one.boxes[0].tolist(), size) for _ in range(2))
    paint_detections(plain, one)
    for number, box in enumerate(evidence.boxes[:5].tolist()):
        fired.box(box, palette_colour(number), thin=True)
    blend = reconstruct(
        evidence, detector.pictures.averages, torch.tensor(plain.view).float(), size
    )
    gains, losses = evidence.contributions.clamp(min=0), evidence.contributions.clamp(max=0)
    caption = (
        f"{one.names[0]} {float(one.scores):.2f}\n"
        f"elements {gains.sum():+.2f} and {losses.sum():+.2f}, bias {evidence.bias:+.2f}"
    )
    return Explanation(
        side_by_side([plain.finish(), fired.finish(), to_pil(blend)]), caption, evidence=evidence
    )


@torch.no_grad()
def explain(model: Trained, scene: Scene, image: Tensor, found: Detections) -> list[Explanation]:
    """Explain each detection of a (3, H, W) image, of which `scene` is the framed form."""
    detector, picture = model.detector, to_pil(image)
    if isinstance(detector, RegionPoolingDetector):
        return [_by_exemplar(detector, picture, found[row]) for row in range(len(found))]
    assert isinstance(detector, MidLevelDetector)
    scale = model.framing.scale(image.shape[1:])
    return [_by_elements(detector, scene, scale, picture, found[row]) for row in range(len(found))]
