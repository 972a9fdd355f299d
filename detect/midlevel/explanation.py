"""Which elements made a detection, and where they fired (Figure 6 of the paper)."""

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from detect.boxes import sides
from detect.drawing.canvas import Canvas, palette_colour, to_pil
from detect.drawing.detections import paint_detections
from detect.drawing.gallery import PANEL_PX, side_by_side
from detect.linear import Linear
from detect.midlevel.embedding import gather_windows, support, window_boxes
from detect.midlevel.pooling import Pooler
from detect.model.head import Evidence, Explanation
from detect.scenes import Scene
from detect.structures import Detections

STRONGEST = 20


def weigh(
    pooler: Pooler, svms: Linear, cutoffs: Tensor | None, scene: Scene, one: Detections
) -> Evidence:
    """The evidence for one detection. Its boxes and the evidence's are in the photo's pixels."""
    assert one.proposals is not None
    pyramid, size, svm = scene.pyramid(), pooler.embedding.size_cells, svms[int(one.labels)]
    proposal = (one.proposals[0] * scene.scale).to(scene.device)
    terms = pooler.terms(pyramid, proposal, svm.weight[0], cutoffs)
    contributions = terms.sum(0)
    strongest = contributions.argsort(descending=True)[:STRONGEST]
    strongest = strongest[contributions[strongest] > 0]

    in_region = pooler.pooled_windows(pyramid, proposal)
    picks = in_region.any(0).nonzero()[:, 0]
    windows = pooler.embedding.of_windows(gather_windows(pyramid, size, picks))
    allowed = in_region[:, picks][terms.argmax(0)[strongest]]
    best = picks[(pooler.elements[strongest] @ windows.T).where(allowed, -2).argmax(1)]
    boxes = support(window_boxes(pyramid, size)[0][best], size)
    bias = float(svm.bias) + (0.0 if one.adjustments is None else float(one.adjustments))
    return Evidence(contributions.cpu(), bias, strongest.cpu(), boxes.cpu() / scene.scale)


def reconstruct(
    evidence: Evidence, averages: Tensor, view: Tensor, size: tuple[int, int]
) -> Tensor:
    """(3, H, W) uint8 of the box `view`: the average images, weighted by their contributions."""
    ys, xs = ((torch.arange(n) + 0.5) / n for n in size)
    points = view[:2] + torch.stack(torch.meshgrid(xs, ys, indexing="xy"), 2) * sides(view)
    boxes = evidence.boxes[:, None, None]
    grid = 2 * (points - boxes[..., :2]) / sides(boxes) - 1
    pictures = averages.cpu()[evidence.strongest].float()
    colours = F.grid_sample(pictures, grid, padding_mode="border", align_corners=False)
    # Edges fade, and a small element counts for more per pixel than a large one.
    fade = (3 * (1 - grid.abs())).clamp(0, 1).prod(3)
    weights = evidence.contributions[evidence.strongest] / sides(evidence.boxes).prod(1)
    weights = (fade * weights[:, None, None])[:, None]
    blend = (colours * weights).sum(0) / weights.sum(0).clamp(min=1e-12)
    opacity = 1 - (1 - fade).prod(0)
    # Averages are flat, so their contrast is stretched for the eye.
    mean = (blend * opacity).sum() / (3 * opacity.sum()).clamp(min=1)
    return (128 + 2 * (blend - mean) * opacity).clamp(0, 255).byte()


def draw(evidence: Evidence, averages: Tensor, image: Image.Image, one: Detections) -> Explanation:
    size = (PANEL_PX, PANEL_PX)
    plain, fired = (Canvas.close_up(image, one.boxes[0].tolist(), size) for _ in range(2))
    paint_detections(plain, one)
    for number, box in enumerate(evidence.boxes[:5].tolist()):
        fired.box(box, palette_colour(number), thin=True)
    blend = reconstruct(evidence, averages, torch.tensor(plain.view).float(), size)
    gains, losses = evidence.contributions.clamp(min=0), evidence.contributions.clamp(max=0)
    caption = (
        f"{one.names[0]} {float(one.scores):.2f}\n"
        f"elements {gains.sum():+.2f} and {losses.sum():+.2f}, bias {evidence.bias:+.2f}"
    )
    picture = side_by_side([plain.finish(), fired.finish(), to_pil(blend)])
    return Explanation(picture, caption, evidence=evidence)
