"""Responses, and their maximum over rectangles of windows: the hot path, on CPU and on CUDA."""

import numba
import numpy as np
import torch
from torch import Tensor

from detect.devices import chunk_size, has_triton

_u = np.uint64  # Unsigned indices spare Numba a test for negative ones, so that loops vectorise.


@numba.njit(nogil=True, cache=True)
def _square_maxima(tables: np.ndarray, grids: np.ndarray) -> None:
    """Fill table t with the maximum over the square of side 2^t that starts at each window."""
    for t in range(1, len(tables)):
        finer, coarser, half = tables[t - 1], tables[t], 1 << (t - 1)
        for first, rows, columns in grids:
            for y in range(rows - 2 * half + 1):
                for x in range(columns - 2 * half + 1):
                    a = _u(first + y * columns + x)
                    b, c = a + _u(half), a + _u(half * columns)
                    d = c + _u(half)
                    for k in range(tables.shape[2]):
                        upper, lower = max(finer[a, k], finer[b, k]), max(finer[c, k], finer[d, k])
                        coarser[a, k] = max(upper, lower)


@numba.njit(nogil=True, cache=True)
def _pool(tables: np.ndarray, grids: np.ndarray, spans: np.ndarray, out: np.ndarray) -> None:
    """Cover each rectangle with the largest squares that fit, four at a time."""
    bands, width = spans.shape[3], tables.shape[2]
    for box in range(len(spans)):
        for level in range(len(grids)):
            first, columns = grids[level, 0], grids[level, 2]
            for cell in range(bands * bands):
                row, column = cell // bands, cell % bands
                x1, x2 = spans[box, level, 0, column, 0], spans[box, level, 0, column, 1]
                y1, y2 = spans[box, level, 1, row, 0], spans[box, level, 1, row, 1]
                t = 0
                while t + 1 < len(tables) and 2 << t <= min(x2 - x1, y2 - y1):
                    t += 1
                side = 1 << t
                for y in range(y1, y2, 2 * side):
                    top = first + min(y, y2 - side) * columns
                    bottom = first + min(y + side, y2 - side) * columns
                    for x in range(x1, x2, 2 * side):
                        left, right = min(x, x2 - side), min(x + side, x2 - side)
                        a, b, c, d = (
                            _u(top + left),
                            _u(top + right),
                            _u(bottom + left),
                            _u(bottom + right),
                        )
                        for k in range(width):
                            upper = max(tables[_u(t), a, k], tables[_u(t), b, k])
                            lower = max(tables[_u(t), c, k], tables[_u(t), d, k])
                            out[box, cell, k] = max(out[box, cell, k], max(upper, lower))


def respond(windows: Tensor, elements: Tensor) -> Tensor:
    """(n, K) bytes: the responses of (K, D) elements of length 255 to (n, D) unit windows."""
    if has_triton(windows.device):
        from detect.midlevel import kernels_triton

        return kernels_triton.respond(windows, elements)
    responses = windows.new_empty(len(windows), len(elements), dtype=torch.uint8)
    columns, step = elements.T.contiguous(), chunk_size(windows.device, len(elements), 2**19)
    for some, out in zip(windows.split(step), responses.split(step)):
        out.copy_((some @ columns).clamp_(0, 255))
    return responses


def rectangle_maxima(responses: Tensor, grids: Tensor, spans: Tensor) -> Tensor:
    """Each box's highest response in each cell of a g×g grid, over all levels.

    Args:
        responses: (n, K) from `respond`, by level, row and column.
        grids: (L, 2) each level's rows and columns.
        spans: (R, L, 2, g, 2) for x then y, each band's first window and its last plus one.

    Returns:
        (R, g, g, K) uint8. An empty cell gives 0.
    """
    counts, bands = grids.prod(1, keepdim=True), spans.shape[3]
    grids = torch.cat([counts.cumsum(0) - counts, grids], 1)
    if has_triton(responses.device):
        from detect.midlevel import kernels_triton

        return kernels_triton.rectangle_maxima(responses, grids, spans)
    out = torch.zeros(len(spans), bands**2, responses.shape[1], dtype=torch.uint8)
    tables = out.new_empty(3 if len(spans) > 100 else 1, *responses.shape)
    tables[0], places = responses, grids.cpu().numpy()
    _square_maxima(tables.numpy(), places)
    _pool(tables.numpy(), places, spans.cpu().contiguous().numpy(), out.numpy())
    return out.unflatten(1, (bands, bands)).to(responses.device)
