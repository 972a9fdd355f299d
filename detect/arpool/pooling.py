"""Adaptive region pooling: features under each part of a layout that is stretched over a box.

Sparse codes take a maximum, dense maps an average, and fc7 a part's box.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import islice
from typing import ClassVar, cast

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from detect.arpool.rows import Rows, TrainingRows, score, stack
from detect.arpool.sparse import max_pool
from detect.arpool.sparse_blocks import CodeRows
from detect.boxes import around, centres, enlarge, place, sides
from detect.devices import chunk_size, has_triton, product, profile, send
from detect.features import Fc7, FeatureMap, Sift
from detect.features.averages import Averaging
from detect.features.contributions import cell_contributions
from detect.features.layouts import REACH, bounds, sent
from detect.features.maps import to_own_cells
from detect.linear import Linear
from detect.parts import Part
from detect.scenes import Scene

MOST_IMAGES = 32


def images_at_once(device: torch.device, values_each: int) -> int:
    """How many images to pool at once, if each gives so many values."""
    return min(MOST_IMAGES, chunk_size(device, values_each // 2, 0))


class Pooling:
    """A pooler at work on some scenes. Each scene owns an equal run of the N boxes."""

    def __call__(self, boxes: Tensor, layouts: Tensor) -> Rows:
        """Pool the (E, N, 4) boxes of E exemplars under their (E, P, 18, 18) layouts.

        Each exemplar gets N rows that join its P parts and have unit length.
        """
        raise NotImplementedError

    def training_rows(self, boxes: Tensor, layouts: Tensor) -> TrainingRows:
        """The same rows, in a form to score or to store for the solver."""
        rows = self(boxes, layouts)
        return rows if isinstance(rows, Tensor) else torch.stack([own.to_dense() for own in rows])

    def scores(self, boxes: Tensor, layouts: Tensor, models: Linear) -> Tensor:
        """(E, N) the scores of each exemplar's rows under its own model."""
        step = chunk_size(boxes.device, boxes.shape[1] * models.weight.shape[1], 2**22)
        groups = (slice(start, start + step) for start in range(0, len(boxes), step))
        rows = self.training_rows
        return torch.cat([score(rows(boxes[own], layouts[own]), models[own]) for own in groups])


class AveragePooling(Averaging, Pooling):
    """The direction of a dense map's average under a part."""


class CodePooling(Pooling):
    """Each word's highest weight among the descriptors that are centred under a part."""

    def __init__(self, maps: Sequence[FeatureMap], words: int) -> None:
        self.maps, self.words, self.sorted = maps, words, None
        if has_triton(maps[0].values.device):
            from detect.arpool.sparse_triton import SortedCodes

            self.sorted = SortedCodes(maps, words)

    @cached_property
    def _on_host(self) -> list[FeatureMap]:
        return [codes if codes.values.is_cpu else codes.to("cpu") for codes in self.maps]

    def __call__(self, boxes: Tensor, layouts: Tensor) -> Rows:
        frames = to_own_cells(enlarge(boxes, REACH), self.maps)
        if self.sorted:
            return self.sorted.rows(frames, layouts)

        def rows(own: Tensor, layout: Tensor) -> Tensor:
            images = zip(self._on_host, own)
            return stack([max_pool(codes, self.words, some, layout) for codes, some in images])

        sparse, dtype = (
            list(map(rows, frames.cpu(), layouts.cpu())),
            profile(boxes.device).row_dtype,
        )
        if dtype == torch.float32:
            return sparse
        return torch.stack([own.to(boxes.device).to_dense().to(dtype) for own in sparse])

    def training_rows(self, boxes: Tensor, layouts: Tensor) -> TrainingRows:
        if profile(boxes.device).row_dtype != torch.float32:
            return super().training_rows(boxes, layouts)
        frames = to_own_cells(enlarge(boxes, REACH), self.maps)
        return CodeRows(self.maps, self.words, frames, layouts)

    def scores(self, boxes: Tensor, layouts: Tensor, models: Linear) -> Tensor:
        frames = to_own_cells(enlarge(boxes, REACH), self.maps)
        if self.sorted:
            return self.sorted.scores(frames, layouts, models.weight) + models.bias[:, None]
        rows = CodeRows(self._on_host, self.words, frames.cpu(), layouts.cpu())
        return rows.scores(models.weight.cpu()).to(boxes.device) + models.bias[:, None]


def snap(boxes: Tensor) -> Tensor:
    """Round sides to half octaves from 45 px, and centres to a third of the side."""
    size = 2 ** ((2 * sides(boxes).clamp(min=45).log2()).round() / 2)
    return around((centres(boxes) / size * 3).round() * size / 3, size)


class Fc7Pooling(Pooling):
    """The fc7 of each part's box. It runs once for each distinct box of a call."""

    def __init__(self, scenes: Sequence[Scene], fc7: Fc7) -> None:
        self.scenes, self.fc7 = scenes, fc7
        self._pooled = None if fc7.warp else fc7.over([scene.pyramid()[0] for scene in scenes])

    def _describe(self, boxes: Tensor, images: Tensor) -> Iterable[Tensor]:
        if self._pooled:
            step = chunk_size(boxes.device, 2**15, 2**25)
            return map(self._pooled, boxes.split(step), images.split(step))
        return (
            self.fc7.warped(scene.image(), few)
            for image, scene in enumerate(self.scenes)
            for few in boxes[images == image].split(chunk_size(boxes.device, 2**22, 2**25))
        )

    def _look_up(self, boxes: Tensor, layouts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Unit fc7 vectors, each part's (E, N, P) row of them, and each join's (E, N, 1) scale."""
        parts = place(bounds(layouts)[:, None], boxes[:, :, None])
        present = (sides(parts) > 0).all(3).nonzero(as_tuple=True)
        wanted = parts[present].round() if self.fc7.warp else snap(parts[present])
        keys = images = present[1] // max(1, boxes.shape[1] // len(self.scenes))
        for edge in (wanted.round().long() & 2**14 - 1).unbind(1):
            keys = keys << 14 | edge
        distinct, which = keys.unique(return_inverse=True)
        first = torch.empty_like(distinct).scatter_(
            0, which, torch.arange(len(keys), device=keys.device)
        )
        described = self._describe(wanted[first], images[first]) if len(first) else []
        dtype = profile(boxes.device).row_dtype
        table = [
            boxes.new_zeros(1, 4096, dtype=dtype),
            *(F.normalize(v).to(dtype) for v in described),
        ]
        rows = which.new_zeros(parts.shape[:3]).index_put_(present, which + 1)
        return torch.cat(table), rows, rows.count_nonzero(2).clamp(min=1).rsqrt()[..., None]

    def __call__(self, boxes: Tensor, layouts: Tensor) -> Rows:
        table, rows, scales = self._look_up(boxes, layouts)
        return F.embedding(rows, table).flatten(2).mul_(scales.to(table.dtype))

    def scores(self, boxes: Tensor, layouts: Tensor, models: Linear) -> Tensor:
        """Many parts share a box, so all weights meet all distinct boxes in one product."""
        table, rows, scales = self._look_up(boxes, layouts)
        step = chunk_size(boxes.device, layouts.shape[1] * len(table), 2**24)
        terms = [
            product(weights.reshape(-1, 4096), table.T)
            .unflatten(0, (len(own), -1))
            .gather(2, own.mT)
            for weights, own in zip(models.weight.split(step), rows.split(step))
        ]
        return torch.cat(terms).sum(1) * scales[..., 0] + models.bias[:, None]


class Pooler(Part):
    """How the features under a part become a vector. A subclass needs only `forward`."""

    needs: ClassVar[str] = "map"
    """One of what an extractor `provides`."""
    images_on_cpu: ClassVar[int] = 1
    """How many images a CPU pools at once in training."""

    def forward(self, scenes: Sequence[Scene], extractor: int = 0) -> Pooling:
        raise NotImplementedError

    def coarse(self) -> "Pooler":
        """The pooler for matching and box regression, which take many more boxes."""
        return self

    def footprints(self, layouts: Tensor) -> Tensor:
        """The cells of (..., P, 18, 18) layouts that are pooled."""
        return layouts

    def cells(
        self, scene: Scene, box: Tensor, layouts: Tensor, weights: Tensor
    ) -> FeatureMap | None:
        """The result of `cell_contributions`, if a score is linear in the cells."""
        return None


class Averages(Pooler, kind="averages"):
    def forward(self, scenes: Sequence[Scene], extractor: int = 0) -> Pooling:
        return AveragePooling([scene.pyramid(extractor)[0] for scene in scenes])

    def cells(self, scene: Scene, box: Tensor, layouts: Tensor, weights: Tensor) -> FeatureMap:
        return cell_contributions(scene.pyramid()[0], box, layouts, weights)


class Codes(Pooler, kind="codes"):
    needs = "codes"
    images_on_cpu = MOST_IMAGES

    def forward(self, scenes: Sequence[Scene], extractor: int = 0) -> Pooling:
        words = len(cast(Sift, scenes[0].extractors[extractor]).codebook)
        return CodePooling([scene.pyramid(extractor)[0] for scene in scenes], words)


class Fc7Boxes(Pooler, kind="fc7_boxes"):
    needs = "fc7"

    def forward(self, scenes: Sequence[Scene], extractor: int = 0) -> Pooling:
        return Fc7Pooling(scenes, cast(Fc7, scenes[0].extractors[extractor]))

    def coarse(self) -> Pooler:
        return Averages()

    def footprints(self, layouts: Tensor) -> Tensor:
        """A part's whole box."""
        return layouts.any(-1, keepdim=True) & layouts.any(-2, keepdim=True)


class Poolings:
    """The poolings of some scenes, each made when it is first needed."""

    def __init__(self, scenes: Sequence[Scene], pooler: Pooler, matcher: Pooler) -> None:
        self.scenes, self.pooler, self.matcher = scenes, pooler, matcher

    @cached_property
    def parts(self) -> Pooling:
        return self.pooler(self.scenes)

    @cached_property
    def coarse(self) -> Pooling:
        coarse = self.pooler.coarse()
        return self.parts if coarse is self.pooler else coarse(self.scenes)

    @cached_property
    def matching(self) -> Pooling:
        """Matching has the last extractor to itself, if there are two."""
        return self.matcher(self.scenes, -1) if len(self.scenes[0].extractors) > 1 else self.coarse


def pool(pooling: Pooling, boxes: Tensor, layout: Tensor) -> Tensor:
    """(N, D) rows of (N, 4) boxes under one of the fixed layouts."""
    return pooling(boxes[None], sent(layout, boxes.device))[0]


def pool_each(
    pooler: Pooler, scenes: Iterable[Scene], boxes: list[Tensor], layout: Tensor, extractor: int = 0
) -> Tensor:
    """The rows of each scene's own (n, 4) boxes, one scene after another."""
    pieces, rest, device = [], iter(scenes), boxes[0].device
    step = images_at_once(device, max(map(len, boxes)) * len(layout) * 4096)
    for start in range(0, len(boxes), step):
        some = boxes[start : start + step]
        padded = pad_sequence(some, batch_first=True)
        rows = pool(pooler(list(islice(rest, step)), extractor), padded.flatten(0, 1), layout)
        real = [padded.shape[1] * i + n for i, own in enumerate(some) for n in range(len(own))]
        pieces.append(rows if len(real) == len(rows) else rows[send(real, device)])
    return stack(pieces)
