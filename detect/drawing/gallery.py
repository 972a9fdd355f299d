"""Captioned pictures, as the report shows them."""

import base64
import io
from dataclasses import dataclass

from PIL import Image

PANEL_PX, GAP_PX = 256, 4
_LOSSLESS_PIXELS = 128 * 128


@dataclass(frozen=True)
class Figure:
    """A picture, shown at its own size where that fits, and plain text to go under it."""

    image: Image.Image
    caption: str

    def data_url(self) -> str:
        """The picture as PNG if it is small or transparent, and else as JPEG."""
        image, file = self.image, io.BytesIO()
        if image.has_transparency_data or image.width * image.height <= _LOSSLESS_PIXELS:
            kind = "png"
            image.convert("RGBA" if image.has_transparency_data else "RGB").save(file, kind)
        else:
            kind = "jpeg"
            image.convert("RGB").save(file, kind, quality=82, subsampling=0, optimize=True)
        return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


@dataclass(frozen=True)
class Gallery:
    """Figures under a title and a paragraph of plain text."""

    title: str
    text: str
    figures: list[Figure]


def side_by_side(panels: list[Image.Image]) -> Image.Image:
    width = sum(panel.width + GAP_PX for panel in panels) - GAP_PX
    sheet, left = Image.new("RGB", (width, max(panel.height for panel in panels)), "white"), 0
    for panel in panels:
        sheet.paste(panel, (left, 0))
        left += panel.width + GAP_PX
    return sheet


def figures_per_class(classes: int, most: int) -> int:
    """So that a gallery has about 24 figures, and at least one for each class."""
    return min(most, max(1, 24 // classes))
