"""Edge refinement: each side of a detection moves by a regression on what lies across it.

One regressor serves all classes and sides, so each side is described as if it were the left one.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import batched_nms

from detect.boxes import sides
from detect.devices import constant
from detect.features.batching import across_images
from detect.features.heat import CENTRE, CLASSES, SIDES, Cells, Heat, cell_centres, far_corner
from detect.features.maps import FeatureMap
from detect.linear.rectified import RectifiedRidge
from detect.model.head import Scorer
from detect.model.refiners import Refiner
from detect.model.suppression import best_first
from detect.scenes import Scene
from detect.structures import Detections

INSIDE, OUTSIDE, ACROSS = 12, 4, 12
"""A box is sampled at so many steps, and so many more beyond each side. A side sees `ACROSS`."""
PIXEL_STEPS, PIXEL_REACH = 16, 0.12
"""The image is sampled at so many steps across a side, to this share of the box each way."""
NEUTRAL_HEAT = 0.3
FEWEST_REFINED, CELLS_PER_REFINED = 30, 12


def _grid(x: Tensor, y: Tensor) -> Tensor:
    """(n, rows, columns, 2) the points at (n, columns) x and (n, rows) y."""
    return torch.stack(torch.broadcast_tensors(x[:, None], y[..., None]), 3)


def _lines(boxes: Tensor, fractions: Tensor) -> tuple[Tensor, ...]:
    """(n, steps) x, and the same for y, at fractions of each box."""
    return (boxes[:, :2, None] + sides(boxes)[..., None] * fractions).unbind(1)


def _shares(cells: Cells, boxes: Tensor) -> Tensor:
    """(n, H, W) the share of each cell that lies in each box."""
    x, y = (
        (at + 0.5).minimum(boxes[:, axis + 2, None]) - (at - 0.5).maximum(boxes[:, axis, None])
        for axis, at in enumerate(cell_centres(cells.heat))
    )
    return y.relu()[..., None] * x.relu()[:, None]


def _heat_terms(cells: Cells, boxes: Tensor, labels: Tensor) -> Tensor:
    """(n, H, W) the terms of the mean heat of each box's class, inside it."""
    shares = _shares(cells, boxes)
    return shares * cells.heat[CLASSES][labels] / (shares.sum((1, 2), keepdim=True) + 1e-6)


def _mean_heat(cells: Cells, boxes: Tensor, labels: Tensor) -> Tensor:
    return _heat_terms(cells, boxes, labels).sum((1, 2))


def _map_profiles(cells: Cells, boxes: Tensor, labels: Tensor) -> Tensor:
    """(n, 4, F) the mean and the maximum of some maps along each side, at steps across it."""
    own = cells.heat[CLASSES][labels]
    weights = _shares(cells, boxes) * own.clamp(min=0.01)
    likeness = cells.likeness(F.normalize(weights.flatten(1) @ cells.looks, dim=2))

    steps = (torch.arange(-OUTSIDE, INSIDE + OUTSIDE, device=boxes.device) + 0.5) / INSIDE
    grid = _grid(*_lines(boxes, steps)) / far_corner(own) * 2 - 1

    def sample(maps: Tensor, at: Tensor) -> Tensor:
        return F.grid_sample(maps, at, padding_mode="border", align_corners=False)

    in_image = (grid.abs().amax(3) <= 1)[:, None].float()
    shared = sample(cells.heat[None, CENTRE : SIDES.stop], grid.flatten(0, 1)[None])[0]
    shared = shared.unflatten(1, (-1, len(steps))).transpose(0, 1)
    maps = torch.cat([shared, sample(torch.cat([own[:, None], likeness], 1), grid)], 1)
    maps = torch.cat([maps * in_image, in_image], 1)

    def along(axis: int) -> Tensor:
        inner = maps.narrow(axis, OUTSIDE, INSIDE)
        return torch.stack([inner.mean(axis), inner.amax(axis)], 2)

    across, down = along(2), along(3)
    profiles = []
    for side, profile in enumerate([across, down, across.flip(3), down.flip(3)]):
        channels = 0, 1 + side, 1 + (side + 2) % 4, 5, 6, 7, 8
        profiles.append(profile[:, constant(channels, boxes.device), :, :ACROSS].flatten(1))
    return torch.stack(profiles, 1)


def _pixel_profiles(image: Tensor, boxes: Tensor) -> Tensor:
    """(n, 4, F) where the colour changes across each side of boxes in the image's pixels."""
    device = boxes.device
    near = torch.linspace(-PIXEL_REACH, PIXEL_REACH, PIXEL_STEPS + 1, device=device)
    x_across, y_across = _lines(boxes, torch.cat([near, 1 - near]))
    x_along, y_along = _lines(boxes, (torch.arange(INSIDE, device=device) + 0.5) / INSIDE)
    grid = torch.cat([_grid(x_across, y_along).transpose(1, 2), _grid(x_along, y_across)], 1)
    grid = (grid / far_corner(image) * 2 - 1).flatten(0, 1)[None]
    colours = F.grid_sample(image[None], grid, padding_mode="border", align_corners=False)[0]
    colours = colours.unflatten(1, (-1, 4, PIXEL_STEPS + 1))  # Left, right, top, bottom.
    changes = colours.diff(dim=3).abs().sum(0)[:, constant((0, 2, 1, 3), device)]
    changes = changes / (changes.mean((2, 3), keepdim=True) + 5)
    return torch.cat([changes.mean(3), changes.amax(3).sqrt()], 2)


def side_features(
    cells: Cells, image: Tensor, boxes: Tensor, pixel_boxes: Tensor, labels: Tensor
) -> Tensor:
    """(n, 4, F) for the left, top, right and bottom of boxes, given in cells and in pixels."""
    lengths = sides(boxes).clamp(min=0.1).repeat(1, 2)
    room = torch.cat([boxes[:, :2], far_corner(cells.heat) - boxes[:, 2:]], 1) / lengths
    upright = constant((0, 1, 0, -1), boxes.device, torch.float32).expand_as(room)
    shape = [lengths.log(), lengths.roll(1, 1).log(), room.clamp(-0.4, 0.4), upright, upright.abs()]
    profiles = cells.in_pieces(partial(_map_profiles, cells), boxes, labels)
    return torch.cat([profiles, torch.stack(shape, 2), _pixel_profiles(image, pixel_boxes)], 2)


def inward(boxes: Tensor) -> Tensor:
    """(n, 4) the change of each coordinate that moves its side across the whole box."""
    return torch.cat([sides(boxes), -sides(boxes)], 1)


def _most_refined(level: FeatureMap) -> int:
    return FEWEST_REFINED + level.values.shape[0] * level.values.shape[1] // CELLS_PER_REFINED


class EdgeRefinement(Refiner, kind="edges"):
    """Takes detections that are best first. It moves only the best, whose number suits the map."""

    heat: Heat
    rounds: Sequence[RectifiedRidge]
    """Each gives a side's shift inward, as a share of the box."""
    iou: float = 0.6
    """Of an NMS afterwards, since two detections may have moved onto one object."""
    heat_weight: float = 0.0
    """A score gains this times the mean heat of its class in its box, less `NEUTRAL_HEAT`."""

    def forward(self, found: Detections, scorer: Scorer) -> Detections:
        return self.batch([found], [scorer])[0]

    def batch(self, found: Sequence[Detections], scorers: Sequence[Scorer]) -> list[Detections]:
        levels = [scorer.scene.pyramid()[0] for scorer in scorers]
        images = [scorer.scene.image() for scorer in scorers]
        best = [own[: _most_refined(level)] for own, level in zip(found, levels)]
        boxes, labels = [own.boxes for own in best], [own.labels for own in best]
        moved = across_images(self._move, levels, images, boxes, labels)
        return [
            self._settle(own, level, new, Cells(looks, heat))
            for own, level, (new, looks, heat) in zip(found, levels, moved)
        ]

    def cells(self, scene: Scene, one: Detections) -> Tensor:
        level = scene.pyramid()[0]
        terms = _heat_terms(self.heat(level), level.to_cells(one.boxes), one.labels)
        return self.heat_weight * terms[0]

    def _move(
        self, level: FeatureMap, image: Tensor, boxes: Tensor, labels: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The moved boxes, and the fields of the map's `Cells`."""
        cells, image, corner = self.heat(level), image.float(), far_corner(image).repeat(2)
        for regressor in self.rounds:
            features = side_features(cells, image, level.to_cells(boxes), boxes, labels)
            shifts = regressor(features.flatten(0, 1)).view(-1, 4).clamp(-0.35, 0.35)
            boxes = (boxes + shifts * inward(boxes)).clamp(min=0).minimum(corner)
        return boxes, cells.looks, cells.heat

    def _settle(
        self, found: Detections, level: FeatureMap, moved: Tensor, cells: Cells
    ) -> Detections:
        found = replace(found, boxes=torch.cat([moved, found.boxes[len(moved) :]]))
        found = found[batched_nms(found.boxes, found.scores, found.labels, self.iou).sort().values]
        if not self.heat_weight:
            return found
        heat = cells.in_pieces(
            partial(_mean_heat, cells), level.to_cells(found.boxes), found.labels
        )
        gains = self.heat_weight * (heat - NEUTRAL_HEAT)
        adjustments = gains if found.adjustments is None else found.adjustments + gains
        return best_first(replace(found, scores=found.scores + gains, adjustments=adjustments))
