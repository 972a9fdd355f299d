"""A mask for each detection, cut from its own features and then fitted to the image's edges."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import roi_align

from detect.boxes import enlarge
from detect.features import FeatureMap
from detect.linear import Linear
from detect.parts import Part

MASK_CELLS = 48
GRID, RING = 24, 4
"""Features are sampled on a grid, whose outer `RING` points on each side lie beyond the box."""
REACH = GRID / (GRID - 2 * RING)
CENTRE_PRIOR, RING_WEIGHT, PENALTY, CUT = 0.25, 2.0, 6.0, 0.57
NEIGHBOURS = [(d * y, d * x) for d in (1, 3) for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x]


def sample_grid(level: FeatureMap, boxes: Tensor, size: int) -> Tensor:
    """(N, size², C) bilinear samples over each box, in reading order. Zero beyond the map."""
    values, cells = level.values.permute(2, 0, 1)[None], [level.to_cells(boxes)]
    return roi_align(values, cells, size, sampling_ratio=1, aligned=True).flatten(2).mT


def follow_edges(values: Tensor, colours: Tensor, rounds: int = 12) -> Tensor:
    """Average (N, 1, S, S) values among neighbours of like (N, 3, S, S) colours, from 0 to 1."""
    size, pad = values.shape[-1], max(map(max, NEIGHBOURS))

    def around(maps: Tensor) -> Tensor:
        padded = F.pad(maps, [pad] * 4, mode="replicate")
        views = (padded.narrow(2, pad + y, size).narrow(3, pad + x, size) for y, x in NEIGHBOURS)
        return torch.stack(list(views))

    distances = (around(colours) - colours).abs().mean(2, keepdim=True)
    affinities = (-distances / (0.15 * distances.mean(0) + 1e-3)).softmax(0)
    for _ in range(rounds):
        values = (around(values) * affinities).sum(0)
    return values


class Segmenter(Part, kind="segmenter"):
    """A class's heat guesses which points of a box are the object. A ridge regression on that box
    alone then learns them against the rest and a ring around the box, which drops the background
    that the class usually has.
    """

    heat: Linear
    """From a whitened cell to how likely it is to lie on an object of each class."""

    def forward(self, whitened: FeatureMap, image: Tensor, boxes: Tensor, labels: Tensor) -> Tensor:
        """(N, 48, 48) bool, to stretch over the boxes. `image` is (3, H, W) from 0 to 1."""
        steps = ((torch.arange(GRID, device=boxes.device) + 0.5) / GRID * 2 - 1) * REACH
        offsets = torch.cartesian_prod(steps, steps)  # From the centre, in half sides.
        inside = offsets.abs().amax(1) < 1

        def relative(values: Tensor) -> Tensor:
            """(N, points, 1) as a share of each box's high value."""
            in_box = values.view(-1, GRID, GRID)[:, RING:-RING, RING:-RING].flatten(1)
            return values / in_box.quantile(0.9, 1).clamp(min=1e-3)[:, None, None]

        with_bias = FeatureMap(F.pad(whitened.values, (0, 1), value=1), whitened.extent)
        points = sample_grid(with_bias, enlarge(boxes, REACH), GRID)
        own = torch.cat([self.heat.weight, self.heat.bias[:, None]], 1)[labels, :, None]
        prior = CENTRE_PRIOR * (2 / 3 - offsets.square().sum(1, keepdim=True))  # Its mean is 0.
        guess = (10 * (relative(points @ own) + prior - 0.5)).sigmoid() * inside[:, None]

        weighted = points.mT * torch.where(inside, 1.0, RING_WEIGHT)
        ridge = PENALTY * torch.eye(points.shape[2], device=boxes.device)
        model, _ = torch.linalg.solve_ex(weighted @ points + ridge, weighted @ guess)
        coarse = relative(points @ model).view(-1, 1, GRID, GRID)

        margin = round(MASK_CELLS * (REACH - 1) / 2)
        fine = F.interpolate(coarse, MASK_CELLS + 2 * margin, mode="bicubic")
        colours = roi_align(image[None], [boxes], MASK_CELLS, sampling_ratio=2, aligned=True)
        return follow_edges(fine[..., margin:-margin, margin:-margin], colours)[:, 0] > CUT
