"""Max pooling of sparse codes under masks, on a GPU.

Codes are sorted by word and then by weight, so a part's maximum is the last code under it. Each
thread follows one box through the same codes, and holds eight parts as the bytes of one integer.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from detect.features import FeatureMap
from detect.features.maps import pad_and_stack

WORDS, BOXES = 64, 128
"""Of one program."""


@triton.jit(do_not_specialize=["maps", "exemplars", "count", "parts", "length"])
def _pool(  # type: ignore[no-untyped-def]  # Triton reads annotations as its own types.
    starts, places, weights, frames, masks, models, sums, scales, rows,
    maps, exemplars, count, parts, length, vocabulary,
    SIDE: tl.constexpr, WORDS: tl.constexpr, BOXES: tl.constexpr,
):  # fmt: skip
    """Fill `rows`, or else `sums` with this program's share of each |row|² and model · row."""
    own = tl.program_id(0) * BOXES + tl.arange(0, BOXES)
    image, octet = tl.program_id(2) % maps, tl.program_id(2) // maps
    real, exemplar = own < exemplars * count, (own // count % exemplars).to(tl.int64)
    box = (exemplar * maps + image) * count + own % count
    x1, y1 = tl.load(frames + 4 * box), tl.load(frames + 4 * box + 1)
    across = SIDE / tl.maximum(tl.load(frames + 4 * box + 2) - x1, 1e-6)
    down = SIDE / tl.maximum(tl.load(frames + 4 * box + 3) - y1, 1e-6)
    masks += (octet * exemplars + exemplar) * (SIDE + 2) * (SIDE + 2)
    starts += image * (vocabulary + 1)
    energy, score = tl.zeros((BOXES,), tl.float32), tl.zeros((BOXES,), tl.float32)
    if rows is not None:
        scale = tl.load(scales + box)

    word = tl.program_id(1) * WORDS
    last = tl.minimum(word + WORDS, vocabulary)
    while word < last:
        code, end = (
            image * length + tl.load(starts + word),
            image * length + tl.load(starts + word + 1),
        )
        best = tl.zeros((BOXES,), tl.int64)
        while code < end:
            x = tl.minimum(tl.maximum((tl.load(places + 2 * code) - x1) * across + 1, 0), SIDE + 1)
            y = tl.minimum(
                tl.maximum((tl.load(places + 2 * code + 1) - y1) * down + 1, 0), SIDE + 1
            )
            under = tl.load(masks + y.to(tl.int32) * (SIDE + 2) + x.to(tl.int32))
            best = best & ~under | tl.load(weights + code) & under
            code += 1
        for byte in tl.static_range(8):
            value, part = (best >> 8 * byte & 255).to(tl.int32).to(tl.float32), 8 * octet + byte
            found = real & (value > 0)
            if rows is not None:
                column = rows + (box * parts + part) * vocabulary + word
                tl.store(column, (value * scale).to(tl.float16), found)
            else:
                energy += value * value
                if models is not None:
                    score += value * tl.load(
                        models + (exemplar * parts + part) * vocabulary + word, found, 0
                    )
        word += 1
    if rows is None:
        boxes = exemplars * maps * count
        share = (
            sums + (octet * tl.num_programs(1) + tl.program_id(1)).to(tl.int64) * 2 * boxes + box
        )
        tl.store(share, energy, real)
        tl.store(share + boxes, score, real)


class SortedCodes:
    """The codes of B maps. Frames are (E, B, n, 4) in cells, and layouts (E, P, S, S)."""

    def __init__(self, maps: Sequence[FeatureMap], vocabulary: int) -> None:
        weights = pad_and_stack([one.values for one in maps]).int()
        words = pad_and_stack([one.words for one in maps if one.words is not None]).int()
        keys, order = (words.where(weights > 0, vocabulary) * 256 + weights).flatten(1).sort()
        bounds = torch.arange(0, 256 * (vocabulary + 1), 256, dtype=keys.dtype, device=keys.device)
        self.starts = torch.searchsorted(keys, bounds.repeat(len(maps), 1), out_int32=True)
        points, columns = order // weights.shape[3], weights.shape[2]
        self.places = torch.stack([points % columns, points // columns], 2) + 0.5
        self.weights, self.vocabulary = (keys.long() & 255) * 0x0101010101010101, vocabulary

    def rows(self, frames: Tensor, layouts: Tensor) -> Tensor:
        """(E, B × n, P × vocabulary) dense unit rows."""
        shape = len(frames), frames.shape[1:3].numel(), layouts.shape[1] * self.vocabulary
        rows, masks = frames.new_zeros(shape, dtype=torch.float16), _packed(layouts)
        scales, _ = self._sums(frames, masks, layouts.shape[1], None)
        self._launch(frames, masks, layouts.shape[1], None, None, scales, rows)
        return rows

    def scores(self, frames: Tensor, layouts: Tensor, weights: Tensor) -> Tensor:
        """(E, B × n) the same rows times each exemplar's (E, D) weights, without storing them."""
        scales, scores = self._sums(
            frames, _packed(layouts), layouts.shape[1], weights.contiguous()
        )
        return (scales * scores).flatten(1)

    def _sums(
        self, frames: Tensor, masks: Tensor, parts: int, models: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        shares = len(masks) * triton.cdiv(self.vocabulary, WORDS)
        sums = frames.new_empty(shares, 2, *frames.shape[:3])
        self._launch(frames, masks, parts, models, sums, None, None)
        energies, scores = sums.sum(0)
        return energies.clamp(min=1).rsqrt(), scores

    def _launch(self, frames: Tensor, masks: Tensor, parts: int, *buffers: Tensor | None) -> None:
        exemplars, maps, count, _ = frames.shape
        if frames.numel():
            boxes, words = (
                triton.cdiv(exemplars * count, BOXES),
                triton.cdiv(self.vocabulary, WORDS),
            )
            with torch.cuda.device_of(frames):
                _pool[boxes, words, maps * len(masks)](
                    self.starts, self.places, self.weights, frames.contiguous(), masks, *buffers,
                    maps, exemplars, count, parts, self.weights.shape[1], self.vocabulary,
                    SIDE=masks.shape[2] - 2, WORDS=WORDS, BOXES=BOXES, num_warps=4,
                )  # fmt: skip


def _packed(layouts: Tensor) -> Tensor:
    """(octets, E, S + 2, S + 2) int64 with a byte of ones for each part, in an empty border."""
    masks = F.pad(layouts.byte() * 255, (1, 1, 1, 1, 0, -layouts.shape[1] % 8))
    return masks.unflatten(1, (-1, 8)).permute(1, 0, 3, 4, 2).contiguous().view(torch.int64)[..., 0]
