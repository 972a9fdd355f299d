"""Responses, and their maximum over rectangles of windows, in floating point on any device."""

import torch
from torch import Tensor

from detect.devices import chunk_size, has_triton
from detect.midlevel.maxima import WIDTH, Maxima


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


def with_firsts(grids: Tensor) -> Tensor:
    """(L, 3) each level's first window, before its (L, 2) rows and columns."""
    counts = grids.prod(1, keepdim=True)
    return torch.cat([counts.cumsum(0) - counts, grids], 1)


def rectangle_maxima(responses: Tensor, grids: Tensor, spans: Tensor) -> Tensor:
    """Each box's highest response in each cell of a g×g grid, over all levels.

    Args:
        responses: (n, K) from `respond`, by level, row and column.
        grids: (L, 2) each level's rows and columns.
        spans: (R, L, 2, g, 2) for x then y, each band's first window and its last plus one.

    Returns:
        (R, g, g, K) uint8. An empty cell gives 0.
    """
    grids, bands = with_firsts(grids), spans.shape[3]
    if has_triton(responses.device):
        from detect.midlevel import kernels_triton

        return kernels_triton.rectangle_maxima(responses, grids, spans)
    blocks = responses.cpu().split(WIDTH, 1)

    def fill(block: int, table: Tensor) -> None:
        table[: len(responses), : blocks[block].shape[1]] = blocks[block]

    cells = Maxima(grids, spans, torch.eye(bands**2, dtype=torch.bool))(responses.shape[1], fill)
    return cells.unflatten(1, (bands, bands)).to(responses.device)
