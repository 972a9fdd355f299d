"""One level of the HOG pyramid on a CPU. It follows `hog.hog`, a band of 8 pixel rows at a time."""

import numba
import numpy as np

MARGIN_PX = 21
"""A level is padded by three cells, of which the outermost 3 px affect no cell that is kept."""
_TANGENTS = tuple(np.tan(np.radians([10, 30, 50, 70])).astype(np.float32))
"""Where one direction ends and the next begins."""

_kernel = numba.njit(nogil=True, cache=True, fastmath={"nnan", "nsz"}, error_model="numpy")
_f = np.float32


@_kernel
def _resample(lines: np.ndarray, count: int, place: int, out: np.ndarray) -> None:
    """Line `place` of (n, m) lines resized to `count`, by antialiased linear interpolation."""
    scale = len(lines) / count
    centre, radius = scale * (min(max(place - MARGIN_PX, 0), count - 1) + 0.5), max(scale, 1.0)
    taps = range(max(int(centre - radius + 0.5), 0), min(int(centre + radius + 0.5), len(lines)))
    total = 0.0
    for tap in taps:
        total += radius - abs(tap + 0.5 - centre)
    for j in range(len(out)):
        out[j] = 0
    for tap in taps:
        line, weight = lines[tap], _f((radius - abs(tap + 0.5 - centre)) / total)
        for j in range(len(out)):
            out[j] += weight * line[j]


@_kernel
def _gradients(band: np.ndarray, y: int, magnitudes: np.ndarray, directions: np.ndarray) -> None:
    """The strongest colour's gradient along row y + 1 of a (10, 3 × W) band."""
    above, row, below, width = band[y], band[y + 1], band[y + 2], len(magnitudes) + 2
    for x in range(len(magnitudes)):
        dx, dy, energy = _f(0), _f(0), _f(0)
        for colour in range(3):
            left, middle = np.uint64(colour * width + x), np.uint64(colour * width + x + 1)
            across, down = row[middle + np.uint64(1)] - row[left], below[middle] - above[middle]
            stronger = across * across + down * down > energy
            dx, dy = (across if stronger else dx), (down if stronger else dy)
            energy = dx * dx + dy * dy
        magnitudes[x] = np.rint(np.sqrt(energy) * _f(255 * 256)) * _f(1 / 256)
        turn = _f(0)
        for tangent in _TANGENTS:
            turn += _f(1) if abs(dy) > tangent * abs(dx) else _f(0)
        turn = _f(9) - turn if dx < 0 else turn
        directions[x] = np.int32(_f(18) - turn if (dy < 0) & (turn > 0) else turn)


@_kernel
def _vote(columns: np.ndarray, rows: int, across: int) -> tuple[np.ndarray, np.ndarray]:
    """The (rows + 6, (across + 6) × 18) histograms and (3, rows + 6, across + 6) mean colours."""
    width = 8 * across + 2 * MARGIN_PX
    column, wide = np.empty(columns.shape[1], _f), np.empty((columns.shape[1], width), _f)
    for x in range(width):
        _resample(columns, 8 * across, x, column)
        for j in range(len(column)):
            wide[j, x] = column[j]
    lines, band = wide.reshape(-1, 3 * width), np.empty((10, 3 * width), _f)
    magnitudes, directions = np.empty((8, width - 2), _f), np.empty((8, width - 2), np.uint32)
    votes, histograms = (
        np.empty((8, (across + 6) * 18), _f),
        np.zeros((rows + 6, (across + 6) * 18), _f),
    )
    colour_lines, colours = np.zeros((2, 3 * width), _f), np.zeros((3, rows + 6, across + 6), _f)

    # A band runs from the middle of one row of cells to the middle of the next.
    for top in range(rows + 5):
        for y in range(10):
            _resample(lines, 8 * rows, 8 * top + y, band[y])
        for y in range(8):
            _gradients(band, y, magnitudes[y], directions[y])
        votes.fill(0)
        for x in range(width - 2):
            first, right = np.uint64(x // 8 * 18), _f((x % 8 + 0.5) / 8)
            for y in range(8):
                slot, magnitude = first + directions[y, x], magnitudes[y, x]
                votes[y, slot] += magnitude * (_f(1) - right)
                votes[y, slot + np.uint64(18)] += magnitude * right
        for y in range(8):
            for cell, share in (top, _f((7.5 - y) / 8)), (top + 1, _f((y + 0.5) / 8)):
                target, source = histograms[cell], votes[y]
                for j in range(len(target)):
                    target[j] += share * source[j]
            target, source = colour_lines[(top + y // 4) % 2], band[y + 1]
            for j in range(len(target)):
                target[j] += source[j]
        finished = colour_lines[top % 2]
        for colour in range(3):
            for cell in range(1, across + 5):
                total = _f(0)
                for x in range(8):
                    total += finished[np.uint64(colour * width + 8 * cell - 3 + x)]
                colours[colour, top, cell] = total / 64
        finished.fill(0)
    return histograms, colours


@_kernel
def _normalise(signed: np.ndarray) -> np.ndarray:
    """(H - 4, W - 4, 31) features from (H, W, 18) histograms."""
    rows, columns = signed.shape[:2]
    energies, out = np.zeros((rows, columns), _f), np.empty((rows - 4, columns - 4, 31), _f)
    for y, x in np.ndindex(rows, columns):
        total = _f(0)
        for o in range(9):
            total += (signed[y, x, o] + signed[y, x, o + 9]) ** 2
        energies[y, x] = total
    pairs = energies[1:] + energies[:-1]
    blocks = _f(1) / np.sqrt(pairs[:, 1:] + pairs[:, :-1] + _f(1e-4))
    for y in range(2, rows - 2):
        for x in range(2, columns - 2):
            a, b, c, d = blocks[y, x], blocks[y - 1, x], blocks[y, x - 1], blocks[y - 1, x - 1]
            own, cell, texture = signed[y, x], out[y - 2, x - 2], (_f(0), _f(0), _f(0), _f(0))
            for o in range(27):
                h, most = (own[o] if o < 18 else own[o - 18] + own[o - 9]), _f(0.2)
                p, q, r, s = min(h * a, most), min(h * b, most), min(h * c, most), min(h * d, most)
                cell[o] = _f(0.5) * (p + q + r + s)
                if o < 18:
                    texture = texture[0] + p, texture[1] + q, texture[2] + r, texture[3] + s
            for j in range(4):
                cell[27 + j] = _f(0.2357) * texture[j]
    return out


def level(columns: np.ndarray, rows: int, across: int) -> tuple[np.ndarray, np.ndarray]:
    """The image resized to so many cells, with a margin of one.

    Args:
        columns: (W, H × 3) float32, from 0 to 1.

    Returns:
        (rows + 2, across + 2, 31) HOG, and (3, rows + 2, across + 2) each cell's mean colour.
    """
    histograms, colours = _vote(columns, rows, across)
    return _normalise(histograms.reshape(rows + 6, across + 6, 18)), colours[:, 2:-2, 2:-2]
