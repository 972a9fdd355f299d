"""Embedding windows and scoring elements with bytes, where a CPU's profile has `byte_products`.

A unit vector z is stored as round(127 z) + 128. Its product with a rounded unit element fits 16
bits, so the sums on the way may wrap. Rounding moves a cosine by about 0.003.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numba
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from detect.midlevel.byte_products import TILE_COLUMNS, TILE_ROWS, multiply, pack
from detect.threads import on_threads

UNIT, ZERO = 127, 128
BLOCK = 8 * TILE_ROWS
"""Rows at a time. They and their products stay in cache."""

_kernel = numba.njit(nogil=True, cache=True, fastmath=True, error_model="numpy")


def _pairs(weights: Tensor) -> Tensor:
    """(K, D / 2, 2) the weights whose products the CPU adds in 16 bits."""
    return F.pad(weights, (0, weights.shape[1] % 2)).unflatten(1, (-1, 2))


@_kernel
def _store_unit(vector: np.ndarray, out: np.ndarray) -> None:
    square = np.float32(1e-18)
    for d in range(len(vector)):
        square += vector[d] * vector[d]
    gain = np.float32(UNIT) / np.sqrt(square)
    for d in range(len(vector)):
        out[d] = np.int32(vector[d] * gain + np.float32(ZERO + 0.5))


@_kernel
def _store_units(vectors: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(vectors)):
        _store_unit(vectors[row], out[row])


def _unit_rows(count: int, dimensions: int) -> np.ndarray:
    """Zero vectors, with spare rows so that a block can start at any of the first `count`."""
    return np.full((count + BLOCK, dimensions + -dimensions % 4), ZERO, np.uint8)


def to_bytes(vectors: Tensor) -> np.ndarray:
    """(n, D) unit or zero vectors, as `ByteElements` takes them."""
    _store_units(vectors.contiguous().numpy(), out := _unit_rows(*vectors.shape))
    return out


def from_bytes(vectors: np.ndarray) -> Tensor:
    """Undo `to_bytes`, but for its spare rows and columns."""
    return torch.from_numpy(vectors).float().sub_(ZERO).div_(UNIT)


@_kernel
def _embed(
    cells: np.ndarray,
    lines: np.ndarray,
    line_length: int,
    panels: np.ndarray,
    gains: np.ndarray,
    offsets: np.ndarray,
    out: np.ndarray,
) -> None:
    windows = np.zeros((BLOCK, 4 * panels.shape[1]), np.uint8)
    sums = np.empty((BLOCK, TILE_COLUMNS * len(panels)), np.int32)
    vector = np.empty(len(gains), np.float32)
    for first in range(0, len(lines), BLOCK):
        count = min(BLOCK, len(lines) - first)
        for row in range(count):
            for number, start in enumerate(lines[first + row]):
                source, target = cells[start:], windows[row, number * line_length :]
                for j in range(line_length):
                    target[j] = source[j]
        multiply(windows, panels, sums, False)
        for row in range(count):
            for d in range(len(vector)):
                vector[d] = np.float32(sums[row, d]) * gains[d] + offsets[d]
            _store_unit(vector, out[first + row])


class ByteEmbedding:
    """An embedding's filters, rounded for windows whose cells are bytes."""

    def __init__(self, filters: Tensor, offsets: Tensor) -> None:
        # Two products must fit 16 bits, so two weights may add up to 128.
        flat = filters.flatten(1)
        self.gains = _pairs(flat).abs().sum(2).amax(1).clamp(min=1e-20) / 126
        rounded = (flat / self.gains[:, None]).round()
        self.panels, self.offsets = pack(rounded), offsets
        self.errors = (flat - rounded * self.gains[:, None]).view_as(filters).sum((1, 2))
        """(D, C) what rounding takes from a window, for each unit of a channel in all its cells."""

    def __call__(self, cells: Tensor, lines: Tensor, mean_cell: Tensor) -> np.ndarray:
        """The unit vectors of n windows, as from `to_bytes`.

        Args:
            cells: Flat uint8 maps.
            lines: (n, size) the number of the first cell in each row of each window.
            mean_cell: (C,) Rounding errs only on how windows differ from this.
        """
        out, channels = _unit_rows(len(lines), len(self.gains)), len(mean_cell)
        offsets = self.offsets + self.errors @ mean_cell
        filters = self.panels, self.gains.numpy(), offsets.numpy()
        starts, length = (lines * channels).numpy(), lines.shape[1] * channels

        def embed(first: int) -> None:
            _embed(cells.numpy(), starts[first : first + 50 * BLOCK], length, *filters, out[first:])

        list(on_threads(embed, range(0, len(lines), 50 * BLOCK)))
        return out


@_kernel
def _respond(
    windows: np.ndarray,
    places: np.ndarray,
    panels: np.ndarray,
    zeros: np.ndarray,
    gains: np.ndarray,
    out: np.ndarray,
) -> None:
    sums = np.empty((BLOCK, TILE_COLUMNS * len(panels)), np.int32)
    for first in range(0, len(places), BLOCK):
        multiply(windows[first : first + BLOCK], panels, sums, True)
        for row in range(min(BLOCK, len(places) - first)):
            source, target = sums[row], out[places[first + row]]
            for k in range(len(gains)):
                response = np.float32(np.int16(source[k] - zeros[k])) * gains[k]
                target[k] = np.int32(min(max(response, np.float32(0)), np.float32(255)))


@_kernel
def _best_in_bags(
    patches: np.ndarray, size: int, panels: np.ndarray, zeros: np.ndarray, best: np.ndarray
) -> None:
    """Raise (B, K) `best` to each bag's highest product, with its patch in the low 16 bits."""
    sums, total = np.empty((BLOCK, TILE_COLUMNS * len(panels)), np.int32), len(best) * size
    for first in range(0, total, BLOCK):
        multiply(patches[first : first + BLOCK], panels, sums, True)
        for row in range(min(BLOCK, total - first)):
            bag, patch = divmod(first + row, size)
            source, target = sums[row], best[bag]
            for k in range(len(zeros)):
                target[k] = max(target[k], np.int32((source[k] - zeros[k]) << 16 | patch))


@dataclass(frozen=True, eq=False)
class ByteElements:
    """K elements, rounded."""

    panels: np.ndarray
    zeros: np.ndarray
    """(K,) their products with the zero vector."""
    gains: np.ndarray
    """(K,) take a product, less that, to a response."""

    @classmethod
    def split(cls, elements: Tensor, step: int) -> Iterator[Self]:
        """(K, D) elements of any length, `step` at a time."""
        # The whole product must fit 16 bits, even if rounding lengthens both vectors by `slack`.
        # So must that of each pair of values with two bytes, which limits its length to 105.
        slack = 0.5 * elements.shape[1] ** 0.5
        longest = (2**15 - 1) / (UNIT + slack) - slack
        lengths = elements.norm(dim=1) / longest, _pairs(elements).norm(dim=2).amax(1) / 105
        units = torch.maximum(*lengths).clamp(min=1e-20)
        rounded = (elements / units[:, None]).round()
        for some, own in zip(rounded.split(step), units.split(step)):
            yield cls(pack(some), (ZERO * some.sum(1)).int().numpy(), (own / UNIT).numpy())

    def respond(self, windows: np.ndarray, places: Tensor, out: Tensor) -> None:
        """Put the responses of n windows, as bytes, in the rows `places` of `out`."""
        _respond(windows, places.numpy(), self.panels, self.zeros, self.gains, out.numpy())

    def best_in_bags(self, patches: np.ndarray, bags: int, size: int) -> tuple[Tensor, Tensor]:
        """(K, B) the highest response in each run of `size` patches, and where in the run it is."""
        best = np.full((bags, len(self.gains)), -(2**31), np.int32)
        _best_in_bags(patches, size, self.panels, self.zeros, best)
        scores = (best >> 16).astype(np.float32) * self.gains
        return torch.from_numpy(scores).T.contiguous(), torch.from_numpy(best & 0xFFFF).T.long()
