"""Max pooling of sparse codes under exemplars' parts, on a CPU.

A box's codes are visited once for 16 parts: each word has a block of 16 bytes, one for each part's
highest weight. Rows keep the blocks that are not empty. Part p of word w is in lane p % 16 of
block (p // 16) × vocabulary + w.
"""

import threading
import weakref
from collections.abc import Sequence

import numba
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from detect.arpool.sparse import cell_edges
from detect.features import FeatureMap
from detect.lanes import LANES, add_product, differ, floats, load, masked_max, splat, store, total
from detect.linear.row_kernels import square
from detect.linear.rows import BlockRows

FIRST_BLOCKS = 2**26
"""Room for so many is reserved at first. Only the pages that rows fill take memory."""

kernel = numba.njit(nogil=True, cache=True, error_model="numpy")
_thread = threading.local()
Codes = tuple[np.ndarray, np.ndarray]
"""A map's (H, W, C) words and weights."""


@kernel
def _pool(
    codes: Codes, xs: np.ndarray, ys: np.ndarray, masks: np.ndarray, highest: np.ndarray
) -> None:
    """Raise (G, vocabulary, 16) `highest` by the codes of one box, under (G, S, S, 16) masks."""
    _, width, depth = codes[0].shape
    words, weights, side = codes[0].ravel(), codes[1].ravel(), masks.shape[1]
    empty = splat(np.uint8(0))
    for group in range(len(masks)):
        own = highest[group]
        for row in range(side):
            cells, left = (group * side + row) * side, 0
            for right in range(1, side + 1):  # Neighbouring cells with the same parts form a run.
                mask = load(masks, cells + left)
                if right < side and not differ(mask, load(masks, cells + right)):
                    continue
                start, count = xs[left] * depth, np.uint64((xs[right] - xs[left]) * depth)
                for y in range(ys[row], ys[row + 1] if differ(mask, empty) else 0):
                    first = np.uint64(y * width * depth + start)  # Unsigned, so never wrapped.
                    for code in range(first, first + count):
                        word = words[code]
                        store(own, word, masked_max(load(own, word), splat(weights[code]), mask))
                left = right


@kernel
def _gather(highest: np.ndarray, blocks: np.ndarray, values: np.ndarray) -> np.uint64:
    """Move the blocks that are not empty to the start of `values`, and count them."""
    count, empty = np.uint64(0), splat(np.uint8(0))
    for block in range(highest.size // LANES):
        found = load(highest, block)
        store(highest, block, empty)
        store(values, count, found)
        blocks[count] = block
        count += np.uint64(differ(found, empty))
    return count


@kernel
def _scale(energy: float) -> float:
    return 1 / max(np.sqrt(energy), 1.0)


@kernel
def _write_rows(
    codes: Codes, xs: np.ndarray, ys: np.ndarray, masks: np.ndarray, vocabulary: int,
    starts: np.ndarray, scales: np.ndarray, blocks: np.ndarray, values: np.ndarray,
) -> None:  # fmt: skip
    """Write the rows of n boxes from block `starts[0]` on."""
    highest = np.zeros((len(masks), vocabulary, LANES), np.uint8)
    for box in range(len(xs)):
        _pool(codes, xs[box], ys[box], masks, highest)
        first = starts[box]
        starts[box + 1] = first + np.int64(_gather(highest, blocks[first:], values[first:]))
        scales[box] = _scale(square((blocks, values[first : starts[box + 1]], np.float32(1))))


@kernel
def _interleave(weights: np.ndarray, model: np.ndarray) -> None:
    """Copy (P, vocabulary) weights to (G, vocabulary, 16), in tiles that stay in the cache."""
    for first in range(0, weights.shape[1], 64):
        for part in range(len(weights)):
            tile, out = (
                weights[part, first : first + 64],
                model[part // LANES, first:, part % LANES],
            )
            for word in range(len(tile)):
                out[word] = tile[word]


@kernel
def _score_rows(
    codes: Codes, xs: np.ndarray, ys: np.ndarray, masks: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """(E, n) the rows of each exemplar's boxes times its (P, vocabulary) weights."""
    scores, shape = np.empty(xs.shape[:2], np.float32), (masks.shape[1], weights.shape[2], LANES)
    highest, model = np.zeros(shape, np.uint8), np.zeros(shape, np.float32)
    zero, empty = splat(np.float32(0)), splat(np.uint8(0))
    for own in range(len(scores)):
        _interleave(weights[own], model)
        for box in range(xs.shape[1]):
            _pool(codes, xs[own, box], ys[own, box], masks[own], highest)
            score = other_score = energy = other = zero
            for block in range(highest.size // LANES):
                value = floats(load(highest, block))
                store(highest, block, empty)
                score, other_score = other_score, add_product(score, value, load(model, block))
                energy, other = other, add_product(energy, value, value)
            scale = _scale(total(energy) + total(other))
            scores[own, box] = (total(score) + total(other_score)) * scale
    return scores


class CodeRows:
    """The (E, B × n) rows of (E, B, n, 4) frames, in cells, under (E, P, S, S) layouts.

    A row is pooled only when it is scored or stored.
    """

    def __init__(
        self, maps: Sequence[FeatureMap], vocabulary: int, frames: Tensor, layouts: Tensor
    ) -> None:
        self.parts, self.vocabulary = layouts.shape[1], vocabulary
        masks = F.pad(layouts.byte() * 255, (0, 0, 0, 0, 0, -self.parts % LANES))
        self.masks = masks.unflatten(1, (-1, LANES)).movedim(2, 4).contiguous().numpy()
        self.images: list[tuple[Codes, np.ndarray, np.ndarray]] = []
        for one, own in zip(maps, frames.unbind(1)):
            assert one.words is not None
            words, weights = one.words.contiguous().numpy(), one.values.contiguous().numpy()
            xs, ys = cell_edges(own, layouts.shape[2], one)
            self.images.append(((words.view(np.uint16), weights), xs, ys))

    def scores(self, weights: Tensor) -> Tensor:
        """(E, B × n) the rows times each exemplar's (E, D) weights."""
        models = weights.contiguous().view(-1, self.parts, self.vocabulary).numpy()
        scores = [_score_rows(*image, self.masks, models) for image in self.images]
        return torch.from_numpy(np.concatenate(scores, 1))


def _allocate(room: int) -> tuple[np.ndarray, np.ndarray]:
    """The `blocks` and `values` for so many blocks, in memory that earlier rows had if possible.

    Fresh pages would take a quarter of an SVR's time. Spare memory is freed when its thread ends.
    """
    spare, size = vars(_thread).setdefault("spare", []), room * (LANES + 4)
    memory = spare.pop() if spare else None
    if memory is None or len(memory) < size:
        memory = np.empty(size, np.uint8)
    lent = np.frombuffer(memory.data, np.uint8)  # It lives as long as any view of it.
    weakref.finalize(lent, spare.append, memory)
    split = len(lent) // (LANES + 4) * LANES
    return lent[split:].view(np.uint32), lent[:split].reshape(-1, LANES)


class BlockStore:
    """Up to `capacity` rows of one exemplar, pooled in place."""

    def __init__(self, like: CodeRows, capacity: int) -> None:
        self.parts, self.vocabulary, self.count = like.parts, like.vocabulary, 0
        self.row_blocks = like.masks.shape[1] * like.vocabulary
        self.starts, self.scales = np.zeros(capacity + 1, np.int64), np.empty(capacity, np.float32)
        self.blocks, self.values = _allocate(min(capacity * self.row_blocks, FIRST_BLOCKS))

    def add(self, rows: CodeRows, exemplar: int, kept: Tensor) -> None:
        """Add an exemplar's rows where (B × n,) `kept` is true."""
        masks, by_image = rows.masks[exemplar], kept.numpy().reshape(len(rows.images), -1)
        for (codes, xs, ys), wanted in zip(rows.images, by_image):
            first, xs, ys = self.count, xs[exemplar, wanted], ys[exemplar, wanted]
            self.count += len(xs)
            assert self.count <= len(self.scales)
            self._reserve(int(self.starts[first]), len(xs) * self.row_blocks)
            out = self.starts[first:], self.scales[first:], self.blocks, self.values
            _write_rows(codes, xs, ys, masks, self.vocabulary, *out)

    def _reserve(self, used: int, more: int) -> None:
        if used + more > len(self.blocks):
            blocks, values = self.blocks[:used], self.values[:used]
            self.blocks, self.values = _allocate(2 * used + more)
            self.blocks[:used], self.values[:used] = blocks, values

    def rows(self) -> BlockRows:
        columns = torch.arange(self.row_blocks * LANES).view(-1, self.vocabulary, LANES)
        arrays = self.starts[: self.count + 1], self.blocks, self.values, self.scales[: self.count]
        return BlockRows(*arrays, self.row_blocks, columns.mT.flatten(0, 1)[: self.parts].flatten())
