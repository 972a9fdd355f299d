"""The embedded dataset: seeded scenes of diggers, horses and robots among clutter.

Every figure and prop takes a random hue, so only shape tells the classes apart.
"""

import colorsys
import hashlib
from dataclasses import dataclass
from random import Random
from typing import Literal

import numpy as np
import torch
from PIL import Image, ImageDraw
from pycocotools import mask as rle

from detect.data.demo_shapes import CLUTTER, FIGURES, OCCLUDERS, Part, Shape, Tone, turn
from detect.errors import check_choice, check_count
from detect.structures import Dataset, Sample

HEIGHT, WIDTH = 192, 256
IMAGES = {"train": 120, "test": 60}
CLASSES = tuple(FIGURES)

_OVERSAMPLING = 3
_OUTLINE_PX = 0.7
_MOST_OVERLAP = 0.15
"""Of the smaller of two figures' boxes."""
_SATURATION_AND_VALUE = {
    Tone.MAIN: (1.0, 1.0),
    Tone.SHADE: (1.05, 0.8),
    Tone.DARK: (1.0, 0.35),
    Tone.LIGHT: (0.25, 1.25),
}

Colour = tuple[int, ...]


def demo_dataset(split: Literal["train", "test"], images: int | None = None) -> Dataset:
    """Draw a split's first `images` scenes, by default 120 for training and 60 for testing.

    Boxes and masks cover an object's visible pixels. A hidden keypoint has visibility 1, and a
    visible one 2, as in COCO.
    """
    check_choice("The demo's split", split, IMAGES)
    count = IMAGES[split] if images is None else images
    check_count("The demo's number of images", count)
    return Dataset(
        samples=[_scene(split, index) for index in range(count)],
        classes=CLASSES,
        category_ids=tuple(range(1, len(CLASSES) + 1)),
        keypoint_names={name: tuple(make(Random(0)).keypoints) for name, make in FIGURES.items()},
    )


@dataclass(frozen=True)
class _Object:
    label: int
    shape: Shape


class _Canvas:
    """An oversampled landscape, and a map of the object that shows at each of its pixels."""

    def __init__(self, rng: Random) -> None:
        self.rng = rng
        size = (WIDTH * _OVERSAMPLING, HEIGHT * _OVERSAMPLING)
        self.picture = Image.new("RGB", size, _rgb(rng.uniform(0.5, 0.65), rng.uniform(0, 0.25), 1))
        self.owners = Image.new("L", size)
        for horizon, value in ((rng.uniform(0.25, 0.45), 0.92), (rng.uniform(0.55, 0.75), 0.85)):
            x = np.linspace(0, 1, 32)
            y = horizon + 0.06 * np.sin(x * rng.uniform(3, 9) + rng.uniform(0, 7))
            hill = [*zip(x * size[0], y * size[1]), size, (0, size[1])]
            colour = _rgb(rng.uniform(0.08, 0.4), rng.uniform(0.12, 0.3), value)
            ImageDraw.Draw(self.picture).polygon(hill, colour)

    def paint(self, shape: Shape, owner: int = 0) -> None:
        """Paint a shape in a random colour. Objects are numbered from 1; props have owner 0."""
        hue, saturation = self.rng.random(), self.rng.uniform(0.45, 0.8)
        value = self.rng.uniform(0.65, 0.9)
        colours = {
            tone: _rgb(hue, saturation * s, value * v)
            for tone, (s, v) in _SATURATION_AND_VALUE.items()
        }
        picture, owners = ImageDraw.Draw(self.picture), ImageDraw.Draw(self.owners)
        for part in shape.parts:
            _fill(owners, part, _OUTLINE_PX, owner)
            _fill(picture, part, _OUTLINE_PX, colours[Tone.DARK])
            _fill(picture, part, 0, colours[part.tone])

    def finish(self) -> tuple[np.ndarray, np.ndarray]:
        """The (H, W, 3) uint8 pixels, with a little grain, and their (H, W) owners."""
        grain = np.frombuffer(self.rng.randbytes(HEIGHT * WIDTH), np.int8) // 32
        pixels = np.asarray(self.picture.reduce(_OVERSAMPLING), np.int16)
        pixels = (pixels + grain.reshape(HEIGHT, WIDTH, 1)).clip(0, 255).astype(np.uint8)
        return pixels, np.asarray(self.owners.resize((WIDTH, HEIGHT), Image.Resampling.NEAREST))


def _scene(split: str, index: int) -> Sample:
    name = f"{split}_{index:04d}"
    rng = Random(name)
    canvas = _Canvas(rng)
    for _ in range(rng.randint(3, 6)):
        foot = complex(rng.uniform(0, WIDTH), rng.uniform(0.35, 1) * HEIGHT)
        canvas.paint(_stand(_vary(rng, rng.choice(CLUTTER)(rng), rng.uniform(20, 60)), foot))
    objects = _arrange(rng, first_label=index % len(CLASSES))
    for owner, item in enumerate(objects, 1):
        canvas.paint(item.shape, owner)
        if rng.random() < 0.25:
            canvas.paint(_occluder(rng, item.shape))
    return _sample(name, objects, *canvas.finish())


def _arrange(rng: Random, first_label: int) -> list[_Object]:
    """One to three figures that lie within the image and overlap little, the farthest first."""
    labels = [first_label, *rng.choices(range(len(CLASSES)), k=rng.choice((0, 1, 1, 2)))]
    objects: list[_Object] = []
    for label in labels:
        shape = _vary(rng, FIGURES[CLASSES[label]](rng), rng.uniform(55, 130 - 10 * len(labels)))
        low, high = shape.bounds()
        half_width, height = (high - low).real / 2, (high - low).imag
        for _ in range(10):
            x = rng.uniform(half_width + 2, WIDTH - half_width - 2)
            y = rng.uniform(max(height + 2, 0.45 * HEIGHT), HEIGHT - 2)
            placed = _stand(shape, complex(x, y))
            if all(_overlap(placed, other.shape) <= _MOST_OVERLAP for other in objects):
                objects.append(_Object(label, placed))
                break
    return sorted(objects, key=lambda item: item.shape.bounds()[1].imag)


def _occluder(rng: Random, figure: Shape) -> Shape:
    """A prop that stands before a figure's lower edge."""
    low, high = figure.bounds()
    prop = _vary(rng, rng.choice(OCCLUDERS)(rng), abs(high - low) * rng.uniform(0.2, 0.28))
    return _stand(prop, complex(rng.uniform(low.real, high.real), high.imag + 2))


def _vary(rng: Random, shape: Shape, longer_side_px: float) -> Shape:
    """Tilt a shape, mirror it half of the time, and scale it."""
    tilt, facing = turn(rng.uniform(-7, 7)), rng.choice((-1, 1))
    shape = shape.moved(lambda point: complex(facing * point.real, point.imag) * tilt)
    low, high = shape.bounds()
    scale = longer_side_px / max((high - low).real, (high - low).imag)
    return shape.moved(lambda point: point * scale, scale)


def _stand(shape: Shape, foot: complex) -> Shape:
    """Move the middle of a shape's lower edge to `foot`."""
    low, high = shape.bounds()
    shift = foot - complex((low + high).real / 2, high.imag)
    return shape.moved(lambda point: point + shift)


def _overlap(first: Shape, second: Shape) -> float:
    """The intersection of two shapes' boxes, over the smaller box."""
    boxes = (first.bounds(), second.bounds())
    lows, highs = zip(*boxes)
    width = min(high.real for high in highs) - max(low.real for low in lows)
    height = min(high.imag for high in highs) - max(low.imag for low in lows)
    smaller = min((high - low).real * (high - low).imag for low, high in boxes)
    return max(width, 0) * max(height, 0) / smaller


def _fill(draw: ImageDraw.ImageDraw, part: Part, margin_px: float, ink: Colour | int) -> None:
    points = [(p.real * _OVERSAMPLING, p.imag * _OVERSAMPLING) for p in part.points]
    radius = (part.radius + margin_px) * _OVERSAMPLING
    if part.closed:
        draw.polygon(points, ink)
    draw.line(points + points[:1] if part.closed else points, ink, round(2 * radius))
    for x, y in points:
        draw.ellipse((x - radius, y - radius, x + radius, y + radius), ink)


def _rgb(hue: float, saturation: float, value: float) -> Colour:
    return tuple(round(255 * c) for c in colorsys.hsv_to_rgb(hue, saturation, min(value, 1)))


def _sample(name: str, objects: list[_Object], pixels: np.ndarray, owners: np.ndarray) -> Sample:
    masks, keypoints = [], []
    for owner, item in enumerate(objects, 1):
        visible = owners == owner
        masks.append(rle.encode(np.asfortranarray(visible, np.uint8)))
        points = item.shape.keypoints.values()
        keypoints.append([(p.real, p.imag, 1 + visible[int(p.imag), int(p.real)]) for p in points])
    boxes = torch.tensor(rle.toBbox(masks), dtype=torch.float32)
    boxes[:, 2:] += boxes[:, :2]
    digest = hashlib.sha256(pixels.tobytes()).hexdigest()
    return Sample(
        id=name,
        source=torch.from_numpy(pixels).permute(2, 0, 1).contiguous(),
        digest=digest,
        size=(HEIGHT, WIDTH),
        boxes=boxes,
        labels=torch.tensor([item.label for item in objects]),
        difficult=torch.zeros(len(objects), dtype=torch.bool),
        crowd=torch.zeros(len(objects), dtype=torch.bool),
        masks=tuple(masks),
        keypoints=torch.tensor(keypoints, dtype=torch.float32),
        name=name,
        group=digest,
    )
