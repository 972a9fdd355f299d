"""Captioned panels, a title and a key, laid out as one picture."""

import textwrap
from collections.abc import Sequence

from PIL import Image, ImageDraw

from detect.drawing.canvas import INK
from detect.drawing.fonts import font_for
from detect.drawing.gallery import Figure

_MARGIN_PX, _TITLE_PX, _TEXT_PX, _LEAST_WIDTH_PX = 12, 20, 14, 520
_GREY = (85, 93, 107)


def _wrapped(text: str, size_px: int, width_px: int) -> list[str]:
    """Lines break at spaces, and inside a word that is too long, such as a file's name."""
    font, lines = font_for(text, size_px), []
    for paragraph in text.splitlines():
        fitting = int(width_px / max(font.getlength(paragraph), 1) * len(paragraph))
        for letters in range(max(1, fitting), 0, -1):
            own = textwrap.wrap(paragraph, letters, break_on_hyphens=False)
            if all(font.getlength(line) <= width_px for line in own):
                break
        lines += own
    return lines


def _text(text: str, width_px: int, size_px: int = _TEXT_PX, *, grey: bool = False) -> Image.Image:
    text = text.encode(errors="replace").decode()  # A file's name may not be valid Unicode.
    lines, step = _wrapped(text, size_px, width_px), round(1.35 * size_px)
    block = Image.new("RGB", (width_px, step * len(lines)), "white")
    for number, line in enumerate(lines):
        colour = _GREY if grey else INK
        ImageDraw.Draw(block).text((0, number * step), line, colour, font_for(line, size_px))
    return block


def _joined(blocks: Sequence[Image.Image], axis: int, gap_px: int) -> Image.Image:
    """In a row if `axis` is 0, or in a column if it is 1."""
    length = sum(block.size[axis] + gap_px for block in blocks) - gap_px
    breadth = max(block.size[1 - axis] for block in blocks)
    joined, at = Image.new("RGB", (breadth, length) if axis else (length, breadth), "white"), 0
    for block in blocks:
        joined.paste(block, (0, at) if axis else (at, 0))
        at += block.size[axis] + gap_px
    return joined


def sheet(title: str, rows: Sequence[Sequence[Figure]], key: str) -> Image.Image:
    def captioned(figure: Figure) -> Image.Image:
        return _joined([figure.image, _text(figure.caption, figure.image.width)], 1, 4)

    strips = [_joined(list(map(captioned, row)), 0, _MARGIN_PX) for row in rows if row]
    width = max(_LEAST_WIDTH_PX, *(strip.width for strip in strips))
    blocks = [_text(title, width, _TITLE_PX), *strips, _text(key, width, grey=True)]
    content = _joined(blocks, 1, _MARGIN_PX)
    page = Image.new("RGB", (width + 2 * _MARGIN_PX, content.height + 2 * _MARGIN_PX), "white")
    page.paste(content, (_MARGIN_PX, _MARGIN_PX))
    return page
