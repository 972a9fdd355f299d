"""A proposal's feature: each element's best response in each of 5 or 7 regions (section 3.2)."""

from collections.abc import Callable
from functools import cache, cached_property, partial, reduce
from typing import ClassVar, Self

import torch
from torch import Tensor

from detect.boxes import enlarge, sides
from detect.devices import chunk_size, profile
from detect.features import FeatureMap
from detect.features.hog import CELL_PX
from detect.features.maps import placement
from detect.linear.rows import excess
from detect.midlevel.embedding import Embedding, locate, takes_bytes, window_grid, window_grids
from detect.midlevel.kernels import rectangle_maxima, respond, with_firsts
from detect.midlevel.maxima import WIDTH, Maxima
from detect.midlevel.quantised import ByteElements
from detect.midlevel.scaling import Scaling, Standardising
from detect.parts import Part, learned

ACROSS_CELLS = 7, 24
"""A box is pooled on the levels where its frame is this many cells across."""
SMALL_PX = 80
"""The paper upsamples the image only for a box with a side under this."""
BANDS = {5: 2, 7: 3}
"""So many regions come from a grid with so many cells a side."""


def join_cells(cells: Tensor) -> Tensor:
    """(R, 5 or 7, K) from the maxima in (R, g, g, K) cells.

    The whole frame comes first, then the 2×2 cells, or the three rows and the three columns.
    """
    rows = reduce(torch.maximum, cells.unbind(2))
    whole = reduce(torch.maximum, rows.split(1, 1))
    if cells.shape[1] == 2:
        return torch.cat([whole, cells.flatten(1, 2)], 1)
    return torch.cat([whole, rows, reduce(torch.maximum, cells.unbind(1))], 1)


@cache
def region_cells(regions: int) -> Tensor:
    """(regions, g²) whether each region holds each cell of its grid."""
    bands = BANDS[regions]
    return join_cells(torch.eye(bands**2, dtype=torch.bool).view(1, bands, bands, -1))[0]


def cells_across(pyramid: list[FeatureMap], frames: Tensor) -> Tensor:
    """(R, L) the geometric mean of each frame's sides, in each level's cells."""
    return (sides(frames)[:, None] * placement(pyramid)[1][:, :2]).prod(2).sqrt().clamp(min=1e-6)


def usable_levels(pyramid: list[FeatureMap], frames: Tensor, all_levels: bool) -> Tensor:
    """(R, L) the levels in the range of `ACROSS_CELLS`, or else the one nearest to it.

    With `all_levels`, the range has no upper end, but only small frames use upsampled levels.
    """
    across = cells_across(pyramid, frames)
    wanted = across.clamp(ACROSS_CELLS[0], None if all_levels else ACROSS_CELLS[1])
    beyond = (wanted / across).log().abs()
    if all_levels:
        # A level holds whole cells, which changes its scale by a few percent.
        upsampled = placement(pyramid)[1].mean(1) * CELL_PX > 1.045
        beyond += 100 * (upsampled & (sides(frames).amin(1, keepdim=True) >= SMALL_PX))
    return beyond <= beyond.amin(1, keepdim=True) + 1e-5


def band_spans(
    pyramid: list[FeatureMap], frames: Tensor, size_cells: int, bands: int, all_levels: bool = False
) -> Tensor:
    """(R, L, 2, bands, 2) for x then y, the first window of each band and its last plus one.

    The windows inside a frame are split evenly into bands. A band too thin to hold a window
    takes the nearest one. A band beyond the map, or on a level that is not used, is empty.
    """
    origins, scales = placement(pyramid)
    cells, limits = (
        (frames[:, None] - origins) * scales,
        window_grids(pyramid, size_cells)[0].flip(1),
    )
    middle, slack = (cells[..., :2] + cells[..., 2:] - size_cells) / 2, sides(cells) - size_cells
    steps = torch.linspace(-0.5, 0.5, bands + 1, device=frames.device)
    edges = middle[..., None] + slack.clamp(min=0)[..., None] * steps
    nearest = ((edges[..., :-1] + edges[..., 1:]) / 2).round()
    first, end = edges[..., :-1].ceil().minimum(nearest), edges[..., 1:].ceil().maximum(nearest + 1)
    spans = torch.stack([first, end], 4).clamp(min=0).minimum(limits[:, :, None, None])
    return spans.int() * usable_levels(pyramid, frames, all_levels)[:, :, None, None, None]


class Pooler(Part):
    """How `midlevel` turns the responses of its elements into a proposal's feature."""

    needs: ClassVar[str] = "map"
    """One of what an extractor `provides`."""

    embedding: Embedding = learned()
    elements: Tensor = learned()
    """(K, D)"""
    regions: int = 7
    reach: float = 1.5
    """A box's frame is the box, enlarged this many times."""
    all_levels: bool = False
    """See `usable_levels`."""

    def fit(self, windows: Callable[[], Tensor]) -> Self:
        """Learn anything more, from a function that gives (n, D) embedded training windows."""
        return self

    def forward(self, pyramid: list[FeatureMap]) -> Callable[[Tensor], Tensor]:
        """A function from (R, 4) boxes to their (R, F) features."""
        raise NotImplementedError

    def scaling(self, pooled: Tensor, threshold: float | None) -> Scaling:
        """How to scale features like these for the linear models."""
        return Scaling()

    def element_weights(self, weights: Tensor) -> Tensor:
        """(C, K) how much each element counts in (C, F) weights of linear models."""
        raise NotImplementedError

    def terms(
        self, pyramid: list[FeatureMap], box: Tensor, weights: Tensor, cutoffs: Tensor | None
    ) -> Tensor:
        """(regions, K) terms that add up to one box's score, without its bias."""
        raise NotImplementedError

    def pooled_windows(self, pyramid: list[FeatureMap], box: Tensor) -> Tensor:
        """(regions, n) whether each region of a box pools each window of the pyramid."""
        raise NotImplementedError

    def cells(self, pyramid: list[FeatureMap], box: Tensor, weights: Tensor) -> FeatureMap | None:
        """The result of `cell_contributions`, if a score is linear in the cells."""
        return None


class MaxPooler(Pooler, kind="maxima"):
    """The paper's pooling: each element's highest response in each region of the frame."""

    needs = "pyramid"

    def spans(self, pyramid: list[FeatureMap], boxes: Tensor) -> Tensor:
        frames, bands = enlarge(boxes, self.reach), BANDS[self.regions]
        return band_spans(pyramid, frames, self.embedding.size_cells, bands, self.all_levels)

    @cached_property
    def _fast_elements(self) -> Tensor:
        return (self.elements * 255).to(profile(self.elements.device).fast_dtype)

    def forward(self, pyramid: list[FeatureMap]) -> Callable[[Tensor], Tensor]:
        return partial(self._pool, pyramid)

    def _pool(self, pyramid: list[FeatureMap], boxes: Tensor) -> Tensor:
        """(R, regions × K) uint8. Each window that some box needs is embedded and scored once."""
        if not len(boxes):
            return boxes.new_zeros(0, self.regions * len(self.elements), dtype=torch.uint8)
        if takes_bytes(pyramid):
            return self._pool_bytes(pyramid, self.spans(pyramid, boxes)).flatten(1)
        windows, grids, spans = self._needed_windows(pyramid, self.spans(pyramid, boxes))
        values = len(windows) // 4 + 4 * len(boxes)
        step = chunk_size(boxes.device, values, 512 * values)
        pieces = [
            join_cells(rectangle_maxima(respond(windows, some), grids, spans))
            for some in self._fast_elements.split(step)
        ]
        return (torch.cat(pieces, 2) if len(pieces) > 1 else pieces[0]).flatten(1)

    @cached_property
    def _byte_elements(self) -> list[ByteElements]:
        return list(ByteElements.split(self.elements * 255, WIDTH))

    def _pool_bytes(self, pyramid: list[FeatureMap], spans: Tensor) -> Tensor:
        grids = with_firsts(window_grids(pyramid, self.embedding.size_cells)[0])
        maxima, blocks = Maxima(grids, spans, region_cells(self.regions)), self._byte_elements
        windows = self.embedding.as_bytes(pyramid, places := maxima.places)
        return maxima(len(self.elements), lambda n, out: blocks[n].respond(windows, places, out))

    def scaling(self, pooled: Tensor, threshold: float | None) -> Scaling:
        return Standardising.fit(pooled, threshold)

    def element_weights(self, weights: Tensor) -> Tensor:
        return weights.unflatten(1, (self.regions, -1)).sum(1)

    def terms(
        self, pyramid: list[FeatureMap], box: Tensor, weights: Tensor, cutoffs: Tensor | None
    ) -> Tensor:
        assert cutoffs is not None
        return (excess(self._pool(pyramid, box[None])[0], cutoffs) * weights).view(self.regions, -1)

    def pooled_windows(self, pyramid: list[FeatureMap], box: Tensor) -> Tensor:
        levels = []
        for level, (xs, ys) in zip(pyramid, self.spans(pyramid, box[None])[0]):
            grid = window_grid(level, self.embedding.size_cells)
            rows, columns = (torch.arange(n, device=box.device) for n in grid)
            down = (ys[:, :1] <= rows) & (rows < ys[:, 1:])
            across = (xs[:, :1] <= columns) & (columns < xs[:, 1:])
            levels.append((down[:, None, :, None] & across[None, :, None]).flatten(2).flatten(0, 1))
        cells = torch.cat(levels, 1)
        return torch.stack([cells[members].any(0) for members in region_cells(self.regions)])

    def _needed_windows(
        self, pyramid: list[FeatureMap], spans: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Embed the part of each level that the spans cover, and shift the spans to match."""
        unused = spans[..., 0] == spans[..., 1]
        low = spans[..., 0].masked_fill(unused, 2**30).amin((0, 3))  # (L, 2), x then y
        high = spans[..., 1].masked_fill(unused, 0).amax((0, 3))
        grids = (high - low).clamp(min=0).flip(1).long()
        level, row, column = locate(
            grids, torch.arange(int(grids.prod(1).sum()), device=low.device)
        )
        windows = self.embedding.at(pyramid, level, row + low[level, 1], column + low[level, 0])
        return windows, grids, (spans - low[:, :, None, None]).masked_fill(unused[..., None], 0)
