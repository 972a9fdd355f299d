"""A proposal's feature: each element's best response in each of 5 or 7 regions (section 3.2)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from detect.boxes import enlarge, sides
from detect.devices import chunk_size, fast_dtype
from detect.features import FeatureMap
from detect.midlevel.classifier import Scaling, excess
from detect.midlevel.embedding import Embedding, window_grid
from detect.midlevel.kernels import rectangle_maxima
from detect.records import Record

ACROSS_CELLS = 7, 24
"""A box is pooled on the levels where its frame is this many cells across."""
REGION_CELLS = {
    5: [[0, 1, 2, 3], [0], [1], [2], [3]],
    7: [[*range(9)], [0, 1, 2], [3, 4, 5], [6, 7, 8], [0, 3, 6], [1, 4, 7], [2, 5, 8]],
}
"""The cells of a 2×2 or 3×3 grid that make up each region. The whole frame comes first."""


def usable_levels(pyramid: list[FeatureMap], frames: Tensor) -> Tensor:
    """(R, L) the levels in the range of `ACROSS_CELLS`, or else the one nearest to it."""
    across = torch.stack([sides(level.to_cells(frames)).prod(1).sqrt() for level in pyramid], 1)
    beyond = (across.clamp(*ACROSS_CELLS) / across.clamp(min=1e-6)).log().abs()
    return beyond <= beyond.amin(1, keepdim=True) + 1e-5


def band_spans(pyramid: list[FeatureMap], frames: Tensor, size_cells: int, bands: int) -> Tensor:
    """(R, L, 2, bands, 2) for x then y, the first window of each band and its last plus one.

    The windows inside a frame are split evenly into bands. A band too thin to hold a window
    takes the nearest one. A band beyond the map, or on a level that is not used, is empty.
    """
    cells = torch.stack([level.to_cells(frames) for level in pyramid], 1)
    limits = frames.new_tensor([window_grid(level, size_cells)[::-1] for level in pyramid])
    middle, slack = (cells[..., :2] + cells[..., 2:] - size_cells) / 2, sides(cells) - size_cells
    steps = torch.linspace(-0.5, 0.5, bands + 1, device=frames.device)
    edges = middle[..., None] + slack.clamp(min=0)[..., None] * steps
    nearest = ((edges[..., :-1] + edges[..., 1:]) / 2).round()
    first, end = edges[..., :-1].ceil().minimum(nearest), edges[..., 1:].ceil().maximum(nearest + 1)
    spans = torch.stack([first, end], 4).clamp(min=0).minimum(limits[:, :, None, None])
    return spans.int() * usable_levels(pyramid, frames)[:, :, None, None, None]


def respond(windows: Tensor, elements: Tensor) -> Tensor:
    """(n, K) responses of (K, D) unit elements to (n, D) unit windows, from 0 to 1 as bytes."""
    responses = windows.new_empty(len(windows), len(elements), dtype=torch.uint8)
    columns = (elements * 255).to(windows.dtype).T.contiguous()
    step = chunk_size(windows.device, len(elements), 2**19)
    for some, out in zip(windows.split(step), responses.split(step)):
        out.copy_((some @ columns).clamp_(0, 255))
    return responses


@dataclass(frozen=True, eq=False)
class MaxPooler(Record):
    """The paper's pooling, over a pyramid of HOG."""

    embedding: Embedding
    elements: Tensor
    """(K, D)"""
    regions: int
    reach: float
    """A box's frame is the box, enlarged this many times."""

    def spans(self, pyramid: list[FeatureMap], boxes: Tensor) -> Tensor:
        bands = 2 if self.regions == 5 else 3
        return band_spans(pyramid, enlarge(boxes, self.reach), self.embedding.size_cells, bands)

    def over(self, pyramid: list[FeatureMap]) -> Callable[[Tensor], Tensor]:
        """A function from (R, 4) boxes to their features."""
        return partial(self, pyramid)

    def __call__(self, pyramid: list[FeatureMap], boxes: Tensor) -> Tensor:
        """(R, regions × K) uint8. Each window that some box needs is embedded and scored once."""
        pooled = boxes.new_zeros(len(boxes), self.regions, len(self.elements), dtype=torch.uint8)
        if len(boxes):
            windows, grids, spans = self._needed_windows(pyramid, self.spans(pyramid, boxes))
            step = (
                512 if boxes.is_cpu else chunk_size(boxes.device, len(windows) + 9 * len(boxes), 0)
            )
            for some, out in zip(self.elements.split(step), pooled.split(step, 2)):
                cells = rectangle_maxima(respond(windows, some), grids, spans)
                for region, members in zip(out.unbind(1), REGION_CELLS[self.regions]):
                    for cell in members:
                        torch.maximum(region, cells[:, cell], out=region)
        return pooled.flatten(1)

    def scaling(self, pooled: Tensor) -> Scaling:
        return Scaling.fit(pooled)

    def element_weights(self, weights: Tensor) -> Tensor:
        """(C, K) from the (C, D) weights of linear models."""
        return weights.unflatten(1, (self.regions, -1)).sum(1)

    def terms(
        self, pyramid: list[FeatureMap], box: Tensor, weights: Tensor, floors: Tensor
    ) -> tuple[Tensor, Tensor]:
        """One box's score, without its bias, as (regions, K) terms and a constant."""
        terms = excess(self(pyramid, box[None])[0], floors) * weights
        return terms.view(self.regions, -1), terms.new_zeros(())

    def pooled_windows(self, pyramid: list[FeatureMap], box: Tensor) -> Tensor:
        """(regions, n) whether each region of a box pools each window of the pyramid."""
        levels = []
        for level, (xs, ys) in zip(pyramid, self.spans(pyramid, box[None])[0]):
            grid = window_grid(level, self.embedding.size_cells)
            rows, columns = (torch.arange(n, device=box.device) for n in grid)
            down = (ys[:, :1] <= rows) & (rows < ys[:, 1:])
            across = (xs[:, :1] <= columns) & (columns < xs[:, 1:])
            levels.append((down[:, None, :, None] & across[None, :, None]).flatten(2).flatten(0, 1))
        cells = torch.cat(levels, 1)
        return torch.stack([cells[members].any(0) for members in REGION_CELLS[self.regions]])

    def _needed_windows(
        self, pyramid: list[FeatureMap], spans: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Embed the part of each level that the spans cover, and shift the spans to match."""
        unused = spans[..., 0] == spans[..., 1]
        low = spans[..., 0].masked_fill(unused, 2**30).amin((0, 3))  # (L, 2)
        high = spans[..., 1].masked_fill(unused, 0).amax((0, 3))
        margin = self.embedding.size_cells - 1
        windows, grids, first = [self.elements[:0].to(fast_dtype(spans.device))], [], 0
        for level, (x1, y1), (x2, y2) in zip(pyramid, low.tolist(), high.tolist()):
            rows, columns = max(0, y2 - y1), max(0, x2 - x1)
            if rows and columns:
                windows.append(
                    self.embedding.of_map(level.values[y1 : y2 + margin, x1 : x2 + margin])
                )
            grids.append((first, rows, columns))
            first += rows * columns
        shifted = (spans - low[:, :, None, None]).masked_fill(unused[..., None], 0)
        return torch.cat(windows), spans.new_tensor(grids), shifted
