"""A font that can spell a label, and a label that fits its picture."""

from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from PIL import ImageFont

_ALWAYS_NEEDED = frozenset("a0.-")


def font_for(text: str, size_px: int) -> ImageFont.FreeTypeFont:
    """DejaVu Sans, or an installed font that has the letters which it lacks."""
    return _load(_font_file(_ALWAYS_NEEDED | {c for c in text if not c.isascii()}), size_px)


def fit_line(text: str, font: ImageFont.FreeTypeFont, width_px: float) -> str:
    """The text on one line, with as much of its middle left out as the width demands."""
    line = text = " ".join(text.split())
    for kept in range(len(text) // 2 - 1, 4, -1):
        if font.getlength(line) <= width_px:
            break
        line = f"{text[:kept]}…{text[-kept:]}"
    return line


@cache
def _load(path: str, size_px: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, size_px)


@cache
def _font_file(letters: frozenset[str]) -> str:
    if letters == _ALWAYS_NEEDED:
        return next(_font_files())
    return next((path for path in _font_files() if _has(path, letters)), next(_font_files()))


def _font_files() -> Iterator[str]:
    """Matplotlib is slow to import and its font manager slower, so each waits until needed."""
    package = find_spec("matplotlib")
    assert package and package.origin
    yield str(Path(package.origin).with_name("mpl-data") / "fonts/ttf/DejaVuSans.ttf")
    from matplotlib.font_manager import findSystemFonts

    yield from sorted(findSystemFonts())


def _has(path: str, letters: frozenset[str]) -> bool:
    from matplotlib.ft2font import FT2Font

    try:
        font = FT2Font(path)
    except (OSError, RuntimeError):
        return False
    return font.scalable and all(font.get_char_index(ord(letter)) for letter in letters)
