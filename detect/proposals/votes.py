"""Proposals from a backbone's map: each cell that looks like an object votes for that object's box.

All geometry here is in cells. docs/proposals.md describes the method.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import nms

from detect.boxes import around, centres, sides
from detect.devices import constant
from detect.errors import check_count
from detect.features.batching import across_images
from detect.features.heat import (
    CENTRE,
    CLASSES,
    EXTENTS,
    OBJECT,
    Cells,
    Heat,
    cell_centres,
    far_corner,
)
from detect.features.maps import FeatureMap
from detect.linear.rectified import RectifiedRidge
from detect.parts import learned
from detect.proposals.proposer import Proposer
from detect.scenes import USUAL_PIXELS, Scene
from detect.structures import Regions
from detect.threads import on_device

USUAL_LIMIT = 400
SURROUNDINGS = (1.5, 3.5, 8.0)
"""Half the sides of the windows in which a cell sees the heat around it."""
DAMPING = (3.0, 16.0)
"""The distances over which a similar cell comes to count 1 / e as much."""
SMALL_BOXES = ((1.6, 1.6), (2.4, 2.4), (3.4, 3.4), (2.8, 1.6), (1.6, 2.8), (4.6, 2.8), (2.8, 4.6))
"""Regression misses small objects, so each peak of heat also gets boxes of these sides."""
STRETCHES = ((0.65, 0.65), (0.6, 1.0), (1.0, 0.6), (1.4, 1.4))
"""A vote may span two objects or miss a part, so the best are also given with these factors."""
MOST_OVERLAP, MOST_STRETCHED_OVERLAP = 0.8, 0.5


def cell_points(cells: Cells, chosen: Tensor) -> Tensor:
    """(n, 2) the centres of the cells at (n,) places in the flattened map."""
    return torch.stack(torch.meshgrid(*cell_centres(cells.heat), indexing="xy"), 2).flatten(0, 1)[
        chosen
    ]


def _surroundings(cells: Cells, points: Tensor) -> Tensor:
    """(n, F) the mean heat in 3 × 3 grids around each point, from an integral image."""
    integral = F.pad(cells.heat[: EXTENTS.start], (1, 0, 1, 0)).cumsum(1).cumsum(2)
    halves = constant(SURROUNDINGS, points.device, torch.float32)
    lines = halves[:, None] * torch.linspace(-1, 1, 4, device=points.device)
    offsets = torch.stack(torch.broadcast_tensors(lines[:, None], lines[..., None]), 3)
    grid = (points[:, None] + offsets.view(-1, 2)) / far_corner(cells.heat) * 2 - 1
    corners = F.grid_sample(integral[None], grid[None], padding_mode="border", align_corners=True)
    sums = corners[0].unflatten(2, (-1, 4, 4)).diff(dim=3).diff(dim=4)
    return (sums / (halves[:, None, None] * 2 / 3) ** 2).transpose(0, 1).flatten(1)


def _reach(cells: Cells, chosen: Tensor, points: Tensor) -> Tensor:
    """(n, F) how far the cells that are like each chosen one reach, towards each side."""
    device, cosines = points.device, cells.likeness(cells.looks[:, chosen])
    plain, white = cosines.unbind(1)
    alike = torch.stack([plain - 0.2, plain - 0.5, white - 0.2], 1).relu()  # (n, 3, H, W)
    dx, dy = (at - points[:, axis, None] for axis, at in enumerate(cell_centres(cells.heat)))
    damping = constant(DAMPING, device, torch.float32)[:, None]
    near_x, near_y = ((-offsets.abs()[:, None] / damping).exp() for offsets in (dx, dy))
    columns = (near_y[:, None] @ alike) * near_x[:, None]  # (n, 3, dampings, W)
    rows = (alike @ near_x[:, None].transpose(2, 3)).transpose(2, 3) * near_y[:, None]

    # Along the cell's own row and column, a gap ends the object even if a like one follows it.
    (x, y), each = points.long().unbind(1), torch.arange(points.shape[0], device=device)
    heat = cells.heat[: CENTRE + 1]
    own_row = torch.cat([cosines[each, :, y], heat[:, y].transpose(0, 1)], 1)
    own_column = torch.cat([cosines[each, :, :, x], heat[:, :, x].permute(2, 0, 1)], 1)
    gap_below = constant((0.6, 0.35, 0.6, 0.25), device, torch.float32)[:, None]

    features = []
    for profile, line, offsets in (columns, own_row, dx), (rows, own_column, dy):
        ways = torch.stack([-offsets, offsets], 2).relu()  # (n, cells, 2)
        profile, beyond = profile.flatten(1, 2), ways.sign()
        mass = profile @ beyond
        features += [(profile @ ways / (mass + 0.1)).log1p(), mass.log1p()]
        gaps = (2 * (1 - line / gap_below).relu()).cumsum(2)
        start = (gaps * (offsets == 0)[:, None]).sum(2, keepdim=True)
        features.append(((-(gaps - start).abs()).exp() @ beyond).log1p())
    return torch.cat(features, 1).flatten(1)


def voter_features(cells: Cells, chosen: Tensor) -> Tensor:
    """(n, F) all that the cells at (n,) places know when they vote."""
    points, heat = cell_points(cells, chosen), cells.heat.flatten(1).T[chosen]
    extents = heat[:, EXTENTS] / heat[:, OBJECT, None].clamp(min=0.2)
    room = torch.cat([points, far_corner(cells.heat) - points], 1).log1p()
    reach = cells.in_pieces(lambda *some: _reach(cells, *some), chosen, points)
    return torch.cat([heat, extents, room, reach, _surroundings(cells, points)], 1)


def _small_boxes(cells: Cells, heat: Tensor, count: int) -> Tensor:
    """`SMALL_BOXES` on the peaks of an (H, W) map that stand out most from their surroundings."""
    heat = heat - F.avg_pool2d(heat[None, None], 7, 1, 3, count_include_pad=False)[0, 0]
    is_peak = heat >= F.max_pool2d(heat[None, None], 3, 1, 1)[0, 0]
    peaks = heat.where(is_peak, heat - 10).flatten().topk(count).indices
    # The mean place of the heat around a peak locates it within its cell.
    x, y = cell_centres(cells.heat)
    weights = heat.relu().square() + 1e-9
    moments = torch.stack([weights * x, weights * y[:, None], weights])
    moments = F.avg_pool2d(moments[None], 3, 1, 1)[0]
    points = (moments[:2] / moments[2]).flatten(1).T[peaks]
    shapes = constant(SMALL_BOXES, heat.device, torch.float32)
    return around(points[:, None], shapes).flatten(0, 1)


class Votes(Proposer, kind="votes"):
    reads_maps = exportable = True

    limit: int | str = "auto"
    heat: Heat = learned()
    regressor: RectifiedRidge = learned()
    """From `voter_features` to log(1 + distance) to the left, top, right and bottom."""

    def __post_init__(self) -> None:
        check_count("proposals.limit", self.limit, auto=True)

    def adapt(self, pixels: int) -> Self:
        usual = round(USUAL_LIMIT * max(1.0, pixels / USUAL_PIXELS))
        return replace(self, limit=usual) if self.limit == "auto" else self

    def forward(self, scene: Scene) -> Regions:
        return self.batch([scene])[0]

    def batch(self, scenes: Sequence[Scene]) -> list[Regions]:
        levels = [scene.pyramid()[0] for scene in scenes]
        boxes = on_device(scenes[0].device, self._boxes, levels)
        return [Regions.from_boxes(scene.size, own) for scene, own in zip(scenes, boxes)]

    def _boxes(self, levels: list[FeatureMap]) -> list[Tensor]:
        cast = across_images(self._cast, levels)
        return [level.to_pixels(self._choose(*own)) for level, own in zip(levels, cast)]

    def _cast(self, level: FeatureMap) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The votes of the hotter cells, their strengths, the small boxes, and the far corner."""
        cells, small = self.heat(level), int(self.limit) // 4 // len(SMALL_BOXES)
        count, corner = cells.looks.shape[1], far_corner(cells.heat).repeat(2)
        heat = cells.heat[CLASSES].amax(0).maximum(cells.heat[OBJECT])
        strengths, voters = (heat + cells.heat[CENTRE]).flatten().topk((count + 1) // 2)
        distances = self.regressor(voter_features(cells, voters)).clamp(0.3, 6).expm1()
        points = cell_points(cells, voters)
        votes = torch.cat([points - distances[:, :2], points + distances[:, 2:]], 1)
        votes = votes.clamp(min=0).minimum(corner)
        return votes, strengths, _small_boxes(cells, heat, min(small, count)), corner

    def _choose(self, votes: Tensor, strengths: Tensor, small: Tensor, corner: Tensor) -> Tensor:
        """(R, 4) votes from the hottest cell down, stretched votes, and the small boxes.

        They get up to a half, a quarter and a quarter of the limit.
        """
        limit = int(self.limit)
        kept = votes[nms(votes, strengths, MOST_OVERLAP)[: (limit + 1) // 2]]
        best = votes[nms(votes, strengths, MOST_STRETCHED_OVERLAP)[: limit // 4 // len(STRETCHES)]]
        stretches = constant(STRETCHES, votes.device, torch.float32)
        stretched = around(centres(best)[:, None], sides(best)[:, None] * stretches).flatten(0, 1)
        return torch.cat([kept, stretched, small]).clamp(min=0).minimum(corner)
