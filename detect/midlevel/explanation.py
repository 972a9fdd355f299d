"""Which elements made a detection, and where they fired (Figure 6 of the paper)."""

import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from torch import Tensor

from detect.boxes import sides
from detect.drawing.canvas import Canvas, palette_colour, to_pil
from detect.drawing.gallery import PANEL_PX, Figure
from detect.linear import Linear
from detect.midlevel.embedding import gather_windows, support, window_boxes
from detect.midlevel.pooling import Pooler
from detect.model.explanation import (
    CELLS_KEY,
    CellMap,
    Evidence,
    Explanation,
    adjustment,
    balance_sheet,
    close_up,
    detection_panel,
    headline,
    scored_boxes,
)
from detect.scenes import Scene
from detect.structures import Detections

STRONGEST, SHOWN = 20, 4
ELEMENTS_KEY = (
    "An element is a patch detector, shown as the average of its best matches in training. "
    "Each colour is one element."
)


def weigh(
    pooler: Pooler, svm: Linear, cutoffs: Tensor | None, scene: Scene, one: Detections
) -> Evidence:
    """The evidence for one detection. Its boxes and the evidence's are in the photo's pixels."""
    pyramid, size, boxes = scene.pyramid(), pooler.embedding.size_cells, scored_boxes(one, scene)
    terms = torch.stack(
        [weight * pooler.terms(pyramid, box, svm.weight[0], cutoffs) for box, weight in boxes]
    ).sum(0)
    contributions = terms.sum(0)
    strongest = contributions.argsort(descending=True)[:STRONGEST]
    strongest = strongest[contributions[strongest] > 0]

    in_region = pooler.pooled_windows(pyramid, boxes[-1][0])
    picks = in_region.any(0).nonzero()[:, 0]
    windows = pooler.embedding.of_windows(gather_windows(pyramid, size, picks))
    allowed = in_region[:, picks][terms.argmax(0)[strongest]]
    best = picks[(pooler.elements[strongest] @ windows.T).where(allowed, -2).argmax(1)]
    fired = support(window_boxes(pyramid, size)[0][best], size).cpu() / scene.scale
    return Evidence(contributions.cpu(), float(svm.bias) + adjustment(one), strongest.cpu(), fired)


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


def _element_panels(
    evidence: Evidence, averages: Tensor, image: Image.Image, one: Detections
) -> list[Figure]:
    """Where the strongest elements fired, what they look like, and the reconstruction."""
    fired, half = close_up(image, one), PANEL_PX // 2
    tiles = Image.new("RGB", (PANEL_PX, PANEL_PX), "white")
    for number, element in enumerate(evidence.strongest[:SHOWN].tolist()):
        colour, frame = palette_colour(number), (0, 0, half, half)
        fired.box(evidence.boxes[number].tolist(), colour, thin=True)
        tile = Canvas(ImageOps.autocontrast(to_pil(averages[element])).resize((half, half)))
        tile.box(frame, colour)
        tile.label(frame, f"{element}: {evidence.contributions[element]:+.2f}", colour)
        tiles.paste(tile.finish(), (number % 2 * half, number // 2 * half))
    blend = reconstruct(evidence, averages, torch.tensor(fired.view).float(), tiles.size)
    totals = balance_sheet(evidence.contributions, evidence.bias)
    return [
        Figure(fired.finish(), "Where the strongest elements fired"),
        Figure(tiles, f"What each adds. Over all elements:\n{totals}"),
        Figure(to_pil(blend), f"The {len(evidence.strongest)} strongest, reassembled"),
    ]


def explain(
    pooler: Pooler,
    svm: Linear,
    cutoffs: Tensor | None,
    averages: Tensor,
    scene: Scene,
    image: Image.Image,
    one: Detections,
) -> Explanation:
    """Averages are drawn cell by cell. Maxima are drawn as in the paper, element by element."""
    evidence, first = weigh(pooler, svm, cutoffs, scene, one), detection_panel(image, one)
    maps = [
        pooler.cells(scene.pyramid(), box, weight * svm.weight[0])
        for box, weight in scored_boxes(one, scene)
    ]
    if dense := [level for level in maps if level is not None]:
        cells = CellMap.of(dense, evidence.bias, scene)
        panels = [first, cells.panel(image, one)]
        return Explanation(headline(one), panels, CELLS_KEY, cells, evidence=evidence)
    panels = [first, *_element_panels(evidence, averages, image, one)]
    return Explanation(headline(one), panels, ELEMENTS_KEY, evidence=evidence)
