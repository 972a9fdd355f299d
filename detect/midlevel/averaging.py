"""A proposal's feature on a backbone's map: the average response of each element in each region.

A backbone's cell already says which object it belongs to, so the maximum over a region is the same
for a tight box and a loose one. The average says how much of the region the object fills.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Self

import torch
from torch import Tensor

from detect.boxes import place, share_inside
from detect.devices import chunk_size, profile
from detect.features import FeatureMap
from detect.features.averages import Averaging, balance
from detect.features.contributions import cell_contributions
from detect.features.layouts import CONTEXT, bounds, box_grid, sent
from detect.features.subspace import top_directions
from detect.midlevel.embedding import locate, window_boxes, window_grid, window_grids
from detect.midlevel.pooling import BANDS, Pooler, region_cells
from detect.parts import learned

MIXED_CHANNELS = 384
LAYOUTS = {
    count: torch.stack(
        [*(box_grid(bands)[cells].any(0) for cells in region_cells(count)), *CONTEXT]
    )
    for count, bands in BANDS.items()
}
"""The paper's regions on the box, and four strips of context around it."""


class MeanPooler(Pooler, kind="mean_responses"):
    """Responses are rectified, centred and decorrelated, then averaged.

    Decorrelating is linear, so a score still splits into one term per element. It also makes the
    cost of pooling and of the SVMs independent of the number of elements.
    """

    exportable = True

    means: Tensor = learned()
    """(K,) of the rectified responses."""
    mixing: Tensor = learned()
    """(K, channels) whitens their top principal directions."""

    def fit(self, windows: Callable[[], Tensor]) -> Self:
        responses = (windows() @ self.elements.T).relu_()
        means = responses.mean(0)
        basis = top_directions(responses.sub_(means), min(MIXED_CHANNELS, len(means)))
        reduced = responses @ basis
        variances, directions = torch.linalg.eigh(reduced.T @ reduced / len(reduced))
        gains = (variances + 0.3 * variances.mean() + 1e-9).rsqrt()
        return replace(self, means=means, mixing=basis @ (directions * gains))

    @cached_property
    def _fast(self) -> list[Tensor]:
        dtype = profile(self.elements.device).fast_dtype
        return [v.to(dtype).contiguous() for v in (self.elements.T, self.means, self.mixing)]

    def _responses(self, pyramid: list[FeatureMap], mixed: bool = True) -> Averaging:
        (level,), size = pyramid, self.embedding.size_cells
        (grids, count), (elements, means, mixing) = window_grids(pyramid, size), self._fast
        places, responses = locate(grids, torch.arange(count, device=grids.device)), []
        step = max(2048, chunk_size(grids.device, len(means), 0))
        for windows in self.embedding.at(pyramid, *places).split(step):
            centred = (windows @ elements).relu_().sub_(means)
            responses.append(centred @ mixing if mixed else centred)
        values = torch.cat(responses).view(*window_grid(level, size), -1)
        # A window's response belongs at its centre.
        (x1, y1, x2, y2), (rows, columns) = level.extent, level.values.shape[:2]
        x, y = (x2 - x1) / columns * (size - 1) / 2, (y2 - y1) / rows * (size - 1) / 2
        return Averaging([FeatureMap(values, (x1 + x, y1 + y, x2 - x, y2 - y))])

    def _layout(self) -> Tensor:
        return sent(LAYOUTS[self.regions], self.elements.device)

    def forward(self, pyramid: list[FeatureMap]) -> Callable[[Tensor], Tensor]:
        """A function from (R, 4) boxes to (R, (regions + 4) × channels) unit rows."""
        responses, layout = cache(partial(self._responses, pyramid)), self._layout()

        def pool(boxes: Tensor) -> Tensor:
            if not len(boxes) or 0 in window_grid(pyramid[0], self.embedding.size_cells):
                width = layout.shape[1] * self.mixing.shape[1]
                return boxes.new_zeros(len(boxes), width, dtype=profile(boxes.device).row_dtype)
            return responses()(boxes[None], layout)[0]

        return pool

    def element_weights(self, weights: Tensor) -> Tensor:
        """(C, K) the responses in the box that (C, D) weights are tuned to.

        Decorrelating gives large weights to elements that only cancel others, so it is undone.
        """
        in_box = weights.unflatten(1, (-1, self.mixing.shape[1]))[:, : self.regions].sum(1)
        return in_box / self.mixing.square().sum(0) @ self.mixing.T

    def terms(
        self, pyramid: list[FeatureMap], box: Tensor, weights: Tensor, cutoffs: Tensor | None
    ) -> Tensor:
        sums = self._responses(pyramid, mixed=False).sums(box[None, None], self._layout())[0, 0, 0]
        unmixed = weights.view(len(sums), -1) @ self.mixing.T
        return sums * balance(sums @ self.mixing) * unmixed

    def cells(self, pyramid: list[FeatureMap], box: Tensor, weights: Tensor) -> FeatureMap:
        (responses,) = self._responses(pyramid).maps
        return cell_contributions(responses, box, self._layout(), weights[None])

    def pooled_windows(self, pyramid: list[FeatureMap], box: Tensor) -> Tensor:
        windows, _ = window_boxes(pyramid, self.embedding.size_cells)
        return share_inside(windows, place(bounds(self._layout()[0]), box)).T > 0
