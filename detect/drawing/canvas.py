"""Anti-aliased boxes, labels, masks and keypoints over an image or a part of it."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageOps
from torch import Tensor

from detect.drawing.fonts import fit_line, font_for
from detect.evaluation.masks import stretch_mask

Box = Sequence[float]
Colour = tuple[int, int, int]

WHITE = (255, 255, 255)
INK = (20, 24, 31)
PALETTE: tuple[Colour, ...] = (
    (255, 196, 0),
    (0, 200, 255),
    (255, 92, 138),
    (92, 224, 112),
    (190, 140, 255),
    (255, 140, 50),
    (64, 232, 208),
    (130, 165, 255),
    (208, 240, 60),
    (255, 160, 235),
)
"""All light enough to carry `INK`."""

_SURROUND = (40, 44, 52)
_CONTEXT = 1.3
"""A close-up's size over that of its box."""
_MASK_OPACITY = 115
_FOR, _AGAINST = (255, 130, 0), (0, 150, 255)


def palette_colour(index: int) -> Colour:
    return PALETTE[index % len(PALETTE)]


def to_pil(pixels: Tensor) -> Image.Image:
    """A (3, H, W) uint8 tensor as an RGB image."""
    return Image.merge("RGB", [Image.fromarray(channel) for channel in pixels.cpu().numpy()])


class Canvas:
    """Draws in the pixel coordinates of a source image, with strokes that suit the picture's size.

    Args:
        picture: What shows: the source, or a window of it.
        corner: The (x, y) of the window's top left corner in the source.
        zoom: Pixels of the picture per pixel of the source.
        least_stroke_px: The thinnest that a box's outline gets on a small picture.
    """

    def __init__(
        self,
        picture: Image.Image,
        corner: tuple[float, float] = (0, 0),
        zoom: float = 1,
        least_stroke_px: int = 2,
    ) -> None:
        self._picture, self._corner = picture, corner
        self.view = (*corner, corner[0] + picture.width / zoom, corner[1] + picture.height / zoom)
        """The box of the source that the picture shows."""
        self._oversampling = 2 if max(picture.size) <= 1600 else 1
        self._scale = zoom * self._oversampling
        size = picture.width * self._oversampling, picture.height * self._oversampling
        self._layer = Image.new("RGBA", size)
        self._draw = ImageDraw.Draw(self._layer)
        extent = math.sqrt(picture.width * picture.height)
        self._stroke = round(max(least_stroke_px, extent / 200) * self._oversampling)
        self._text_px = round(max(10, extent / 36) * self._oversampling)
        self._labels: list[Box] = []

    @classmethod
    def close_up(cls, image: Image.Image, box: Box, size: tuple[int, int]) -> Self:
        """A (height, width) view of a box and its surroundings, within the image if it can be."""
        shape, full = np.array(size[::-1]), np.array(image.size)
        low, high = np.reshape(box, (2, 2)).clip(0, full)
        zoom = max(min(shape / (high - low).clip(16)) / _CONTEXT, min(shape / full))
        slack = full - shape / zoom
        corner = (low + high - shape / zoom) / 2
        corner = np.where(slack > 0, corner.clip(0, slack.clip(0)), slack / 2)
        start, end = corner.clip(0), np.minimum(corner + shape / zoom, full)
        width, height = ((end - start) * zoom).round().clip(1).astype(int).tolist()
        shown = image.resize((width, height), box=(*start, *end), reducing_gap=3)
        picture = Image.new("RGB", size[::-1], _SURROUND)
        picture.paste(shown, ((start - corner) * zoom).round().astype(int).tolist())
        return cls(picture, tuple(corner), zoom, least_stroke_px=3)

    def box(self, box: Box, colour: Colour, *, thin: bool = False) -> None:
        """An outline with a dark edge, so that it shows on any background."""
        left, top, right, bottom = self._corners(box)
        stroke, edge = 2 * self._stroke // 3 if thin else self._stroke, self._stroke // 4
        outer = (left - edge, top - edge, right + edge, bottom + edge)
        self._draw.rectangle(outer, outline=(*INK, 170), width=stroke + 2 * edge)
        self._draw.rectangle((left, top, right, bottom), outline=colour, width=stroke)

    def label(self, box: Box, text: str, colour: Colour) -> None:
        """A tag on one of a box's edges, inside the picture and clear of other tags if possible."""
        font, padding = font_for(text, self._text_px), self._text_px // 4
        text = fit_line(text, font, self._layer.width - 2 * padding)
        width, height = font.getlength(text) + 2 * padding, self._text_px + 2 * padding
        left, top, _, bottom = self._corners(box)
        x = max(min(left, self._layer.width - width), 0)
        heights = np.clip([top - height, top, bottom - height, bottom], 0, None)
        tops = heights.clip(max=self._layer.height - height).tolist()
        tag = min(((x, y, x + width, y + height) for y in tops), key=self._covered_by_labels)
        self._labels.append(tag)
        self._draw.rectangle(tag, colour)
        self._draw.text((x + padding, tag[1] + height / 2), text, INK, font, anchor="lm")

    def mask(self, mask: Tensor, box: Box, colour: Colour) -> None:
        """Tint the pixels of an (S, S) bool mask that is stretched over a box."""
        inside, corner = self._stretched(mask, box)
        self._layer.paste((*colour, _MASK_OPACITY), corner, inside)

    def outline(self, mask: Tensor, box: Box, colour: Colour) -> None:
        """Trace the inner edge of such a mask, and leave what it covers in view."""
        (inside, (left, top)), width = self._stretched(mask, box), 2 * self._stroke // 3
        padded = ImageOps.expand(inside.convert("L"), width)
        core = padded.filter(ImageFilter.BoxBlur(width)).point(lambda value: 255 * (value == 255))
        edge = ImageChops.subtract(padded, core)
        self._layer.paste((*colour, 255), (left - width, top - width), edge)

    def heat(self, values: Tensor, box: Box) -> None:
        """Turn the picture grey, and tint (H, W) cells that tile a box by their signed values."""
        self._picture = self._picture.convert("L").point(lambda v: 0.6 * v).convert("RGB")
        shares = values.numpy()[..., None] / max(float(values.abs().max()), 1e-12)
        tints = np.dstack([np.where(shares > 0, _FOR, _AGAINST), 235 * np.abs(shares)])
        corners = np.reshape(self.view, (2, 2)) - box[:2]
        window = corners / np.subtract(box[2:], box[:2]) * values.shape[::-1]
        cells, extent = Image.fromarray(tints.astype(np.uint8)), Image.Transform.EXTENT
        self._layer.alpha_composite(cells.transform(self._layer.size, extent, [*window.flat]))

    def keypoints(self, keypoints: Tensor) -> None:
        """Dots for the visible rows of (K, 3) keypoints. A row has the same colour everywhere."""
        radius = 1.75 * self._stroke
        for index, (*point, visibility) in enumerate(keypoints.tolist()):
            if visibility > 0:
                x, y = self._to_layer(point)
                disc = (x - radius, y - radius, x + radius, y + radius)
                self._draw.ellipse(disc, palette_colour(index), INK, self._stroke // 3)

    def finish(self) -> Image.Image:
        """A copy of the picture with all that was drawn."""
        layer, picture = self._layer.reduce(self._oversampling), self._picture.copy()
        picture.paste(layer, mask=layer)
        return picture

    def _stretched(self, mask: Tensor, box: Box) -> tuple[Image.Image, tuple[int, int]]:
        """A mask in the layer's pixels, and where its top left corner goes."""
        left, top, right, bottom = self._corners(box)
        x1, y1, x2, y2 = self._to_layer(box)
        within = (x1 - left, y1 - top, x2 - left, y2 - top)
        inside = stretch_mask(mask, within, (bottom - top + 1, right - left + 1))
        return Image.fromarray(inside), (left, top)

    def _to_layer(self, coordinates: Sequence[float]) -> list[float]:
        return [(value - self._corner[i % 2]) * self._scale for i, value in enumerate(coordinates)]

    def _corners(self, box: Box) -> list[int]:
        """A box's first and last pixels in the layer, clipped to it."""
        corners = np.reshape(self._to_layer(box), (2, 2)).clip(0, np.array(self._layer.size) - 1)
        return np.sort(corners, axis=0).round().astype(int).flatten().tolist()

    def _covered_by_labels(self, box: Box) -> float:
        others = np.reshape(self._labels, (-1, 4))
        sides = np.minimum(others[:, 2:], box[2:]) - np.maximum(others[:, :2], box[:2])
        return float(sides.clip(0).prod(1).sum())
