"""Which exemplars, parts and cells gave a detection its score."""

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from detect.arpool.exemplars import Exemplars
from detect.arpool.pictures import exemplar_canvas, outline_parts, over_the_box
from detect.arpool.pooling import Pooler
from detect.drawing.gallery import PANEL_PX, Figure
from detect.linear import Linear
from detect.model.explanation import (
    CELLS_KEY,
    CellMap,
    Explanation,
    adjustment,
    close_up,
    detection_panel,
    headline,
    scored_boxes,
)
from detect.model.masks import MASK_CELLS
from detect.scenes import Scene
from detect.structures import Detections

SHOWN_PARTS = "yellow", "blue", "pink"
"""The first colours of the palette."""


def explain(
    pooler: Pooler,
    exemplars: Exemplars,
    svrs: Linear,
    scene: Scene,
    image: Image.Image,
    one: Detections,
) -> Explanation:
    """A score is a weighted mean of SVRs: of those that matched the box, then of all its class."""
    assert one.voters is not None
    own, pooling = exemplars.of_class(int(one.labels)), pooler([scene])
    layouts, svrs = exemplars.layouts[own], svrs[own]
    boxes, weights = zip(*scored_boxes(one, scene))
    voters = one.voters[0, : len(layouts)].to(scene.device).float()
    votes = torch.stack([voters, *(exemplars.size_votes(box[None])[own, 0] for box in boxes[1:])])
    votes *= votes.new_tensor(weights)[:, None] / votes.sum(1, keepdim=True)  # (boxes, exemplars)
    table = torch.stack(boxes).expand(len(layouts), -1, -1)
    shares = (votes.T * pooling.scores(table, layouts, svrs)).sum(1)
    best = int(shares.where(votes.sum(0) > 0, -torch.inf).argmax())

    # A part's term is the score of a model that has only that part's weights.
    count = layouts.shape[1]
    alone = torch.block_diag(*svrs.weight[best].view(count, 1, -1))
    repeated = table[:1].expand(count, -1, -1), layouts[best].repeat(count, 1, 1, 1)
    terms = pooling.scores(*repeated, Linear(alone, votes.new_zeros(count))) @ votes[:, best]
    parts = over_the_box(pooler.footprints(layouts[best])).cpu()
    inside = parts.flatten(1).any(1)
    parts, terms = parts[inside], terms.cpu()[inside] / float(votes[:, best].sum())

    panels, key, cells = [detection_panel(image, one)], "", None
    weighted = (svrs.weight * vote[:, None] for vote in votes)
    maps = [pooler.cells(scene, box, layouts, weight) for box, weight in zip(boxes, weighted)]
    if dense := [level for level in maps if level is not None]:
        cells = CellMap.of(dense, float(votes.sum(0) @ svrs.bias) + adjustment(one), scene)
        panels, key = [*panels, cells.panel(image, one)], f"{CELLS_KEY} "
    number, scoring = own.start + best, int(votes.sum(0).count_nonzero())
    source = f"Exemplar {number} adds {shares[best]:.2f}"
    source += f", the most of the {scoring} that scored it" * (scoring > 1)
    panels += _part_panels(exemplars, number, source, parts, terms, image, one)
    key += "Outlines are the parts that add most to that exemplar's own score."
    masks = F.interpolate(parts[None].float(), MASK_CELLS)[0].bool()
    return Explanation(headline(one), panels, key, cells, exemplar=number, parts=masks)


def _part_panels(
    exemplars: Exemplars,
    number: int,
    caption: str,
    parts: Tensor,
    terms: Tensor,
    image: Image.Image,
    one: Detections,
) -> list[Figure]:
    """The strongest parts on the exemplar and on the scored box. The whole box comes last."""
    assert one.proposals is not None
    order = terms.where(~parts.flatten(1).all(1), -torch.inf).argsort(descending=True)
    order = order[: len(SHOWN_PARTS)]
    values = "\n".join(f"{name}: {term:+.2f}" for name, term in zip(SHOWN_PARTS, terms[order]))
    source = outline_parts(*exemplar_canvas(exemplars.shapes, number, PANEL_PX), parts[order])
    stretched = outline_parts(close_up(image, one), one.proposals[0].tolist(), parts[order])
    return [Figure(source, caption), Figure(stretched, f"Its parts on the scored box\n{values}")]
