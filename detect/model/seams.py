"""From the detections of overlapping tiles to one detection for each object."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from detect.boxes import centres, iou, share_inside, sides
from detect.model.tiling import Tile
from detect.records import concatenate
from detect.structures import Detections

CORE_SLACK = 0.15
"""Of a box's side. Two tiles place a centre a little differently, and one of them must keep it."""
PIECE_SHARE = 0.6
"""A cut box is a piece of another if so much of what both their tiles show of it is inside that."""


def moved(found: Detections, x: float, y: float) -> Detections:
    """The same detections, `x` to the right and `y` down."""
    offset, points = torch.tensor([x, y, x, y]), found.keypoints
    return replace(
        found,
        boxes=found.boxes + offset,
        proposals=None if found.proposals is None else found.proposals + offset,
        keypoints=None
        if points is None
        else points + torch.tensor([x, y, 0]) * (points[..., 2:] > 0),
    )


def in_core(boxes: Tensor, tile: Tile, slack: float = CORE_SLACK) -> Tensor:
    """(N,) whether a tile answers for each box.

    What a tile shows of an object that fits in the overlap, if not all, is outside its core.
    """
    (low, high), points = torch.tensor(tile.core).chunk(2), centres(boxes)
    reach = slack * sides(boxes)
    return ((points >= low - reach) & (points < high + reach)).all(1)


def is_cut(boxes: Tensor, tile: Tile, photo: tuple[int, int]) -> Tensor:
    """(N,) whether each box touches an edge of its tile beyond which the photo goes on."""
    window = torch.tensor(tile.window)
    inner = window != torch.tensor([0, 0, photo[1], photo[0]])
    near = (boxes - window).abs() < 0.05 * sides(boxes).repeat(1, 2) + 3 / tile.scale
    return (near & inner).any(1)


@dataclass(frozen=True)
class Look:
    """What a detector found in one tile, in the photo's pixels."""

    tile: Tile
    found: Detections
    candidates: Detections | None


def _repeats(look: Look, cut: Tensor, other: Look, nms_iou: float) -> Tensor:
    """(n, m) whether each box of a look would repeat each box of the other."""
    boxes, others = look.found.boxes, other.found.boxes
    low, high = torch.tensor(other.tile.window).float().view(2, 2).repeat(1, 2)
    pieces = cut[:, None] & (share_inside(boxes.clamp(low, high), others) > PIECE_SHARE)
    same_class = look.found.labels[:, None] == other.found.labels
    return same_class & (pieces | (iou(boxes, others) > nms_iou))


def merge(
    looks: Sequence[Look], photo: tuple[int, int], nms_iou: float, thresholds: dict[str, float]
) -> tuple[Detections, list[list[float]]]:
    """NMS between tiles, in which a whole, confident box beats any that a seam cuts.

    Returns:
        The survivors, best first, and the places of the confident objects that no tile
        showed whole: each is the box around all its pieces.
    """
    # An empty result may lack optional fields that the others have.
    found = concatenate([look.found for look in looks if len(look.found)] or [looks[0].found])
    cuts = [is_cut(look.found.boxes, look.tile, photo) for look in looks]
    rows = torch.arange(len(found)).split([len(look.found) for look in looks])
    windows = torch.tensor([look.tile.window for look in looks]).float()
    beaten: list[list[int]] = [[] for _ in range(len(found))]
    for a, look in enumerate(looks):  # Only neighbours are compared, so the cost is linear.
        for b in iou(windows[a : a + 1], windows)[0].nonzero()[:, 0].tolist():
            if a != b:
                own, other = _repeats(look, cuts[a], looks[b], nms_iou).nonzero(as_tuple=True)
                for loser, winner in zip(rows[a][own].tolist(), rows[b][other].tolist()):
                    beaten[winner].append(loser)

    cut = torch.cat(cuts)
    confident = found.scores >= torch.tensor([thresholds[n] for n in found.classes])[found.labels]
    by_score = found.scores.argsort(descending=True, stable=True)
    first = (confident & ~cut)[by_score]
    kept, removed = torch.zeros(len(found), dtype=torch.bool), set()
    for row in torch.cat([by_score[first], by_score[~first]]).tolist():
        if row not in removed:
            kept[row] = True
            removed.update(beaten[row])

    pieces, places = set((confident & cut).nonzero()[:, 0].tolist()), []
    for row in (kept & confident & cut).nonzero()[:, 0].tolist():
        if row in pieces:
            boxes = found.boxes[_take_linked(row, pieces, beaten)]
            places.append([*boxes[:, :2].amin(0).tolist(), *boxes[:, 2:].amax(0).tolist()])
    return found[by_score[kept[by_score]]], places


def _take_linked(start: int, free: set[int], links: list[list[int]]) -> list[int]:
    """Remove from `free`, and return, all that a chain of links joins to `start`."""
    group = [start]
    free.remove(start)
    for row in group:
        group += sorted(linked := free.intersection(links[row]))
        free -= linked
    return group
