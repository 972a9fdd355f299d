"""Max pooling of sparse codes under masks into CSR rows, on a CPU. It suits fixed layouts."""

import warnings

import numba
import numpy as np
import torch
from torch import Tensor

from detect.features import FeatureMap

warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")


def cell_edges(frames: Tensor, cells: int, codes: FeatureMap) -> tuple[np.ndarray, np.ndarray]:
    """(..., cells + 1) the first column and row of a map centred in or after each layout cell."""
    lines = frames[..., :2, None].lerp(frames[..., 2:, None], torch.linspace(0, 1, cells + 1))
    edges, (rows, columns, _) = (lines - 0.5).ceil_().long(), codes.values.shape
    return edges[..., 0, :].clamp(0, columns).numpy(), edges[..., 1, :].clamp(0, rows).numpy()


@numba.njit(nogil=True, cache=True, fastmath=True)
def _pool_rows(
    words: np.ndarray,
    weights: np.ndarray,
    xs: np.ndarray,
    ys: np.ndarray,
    runs: np.ndarray,
    vocabulary: int,
    parts: int,
    capacity: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """CSR arrays. A run is a part, a layout row, and the first and last cell plus one in it."""
    starts = np.zeros(len(xs) + 1, np.int32)
    columns, values = np.empty(capacity + 1, np.int32), np.empty(capacity + 1, np.float32)
    highest = np.zeros(parts * vocabulary, np.uint8)
    used = np.uint64(0)
    for box in range(len(xs)):
        first = used
        for part, row, left, right in runs:
            base = np.uint64(part * vocabulary)
            for y in range(ys[box, row], ys[box, row + 1]):
                # Unsigned indices spare a test for negative ones. Nothing here branches.
                for code in range(np.uint64(xs[box, left]), np.uint64(xs[box, right])):
                    column = base + np.uint64(words[np.uint64(y), code])
                    before, weight = highest[column], weights[np.uint64(y), code]
                    highest[column] = max(before, weight)
                    columns[used] = column
                    used += np.uint64((before == 0) & (weight != 0))
        found, row_values, energy = columns[first:used], values[first:used], np.float32(0)
        for index in range(len(found)):
            row_values[index] = highest[np.uint32(found[index])]
            highest[np.uint32(found[index])] = 0
        for value in row_values:
            energy += value * value
        row_values *= np.float32(1) / max(np.sqrt(energy), np.float32(1))
        starts[box + 1] = used
    return starts, columns[:used].copy(), values[:used].copy()  # Views would hold all capacity.


def max_pool(codes: FeatureMap, vocabulary: int, frames: Tensor, layout: Tensor) -> Tensor:
    """Pool under a (P, S, S) layout stretched over each of (N, 4) frames, given in cells.

    Returns:
        (N, P × vocabulary) CSR rows of unit length, or zero where the masks hold no code.
    """
    assert codes.words is not None
    xs, top = cell_edges(frames, layout.shape[1], codes)
    steps = np.diff(layout.numpy().astype(np.int8), prepend=0, append=0)
    runs = np.column_stack([*np.nonzero(steps > 0), np.nonzero(steps < 0)[2]])
    left = xs * codes.values.shape[2]
    visits = (left[:, runs[:, 3]] - left[:, runs[:, 2]]) * np.diff(top)[:, runs[:, 1]]
    width = len(layout) * vocabulary
    arrays = _pool_rows(
        codes.words.flatten(1).numpy().view(np.uint16),
        codes.values.flatten(1).numpy(),
        left,
        top,
        runs,
        vocabulary,
        len(layout),
        visits.sum(1).clip(max=width).sum(),
    )
    starts, columns, values = map(torch.from_numpy, arrays)
    return torch.sparse_csr_tensor(
        starts, columns, values, (len(xs), width), check_invariants=False
    )
