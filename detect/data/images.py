"""The one image loader, and the check that an image file is whole."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import ExifTags, Image, UnidentifiedImageError
from torch import Tensor

from detect.errors import InputError

ImageSource = str | Path | Image.Image | np.ndarray | Tensor

MAX_PIXELS = 150_000_000
_TOO_LARGE = f"the image has more than the limit of {MAX_PIXELS:,} pixels; scale it down"
_DEEP_MODES = ("I", "I;16", "I;16L", "I;16B", "I;16N", "F")
_NEARLY_BLACK = 16
"""The 8-bit level that 12-bit data reaches in a 16-bit file."""
# ImageOps.exif_transpose also rewrites the EXIF block, which fails on some cameras' files.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True)
class ImageInfo:
    """What is known about an image without holding its pixels."""

    size: tuple[int, int]
    digest: str
    sideways: bool = False
    """Whether its EXIF orientation swaps height and width."""
    nearly_black: bool = False


def load_image(source: ImageSource, exif: bool = True) -> Tensor:
    """Decode an image to (3, H, W) uint8 RGB.

    Transparent pixels are blended over white, and 16-bit values are scaled.

    Args:
        source: A file, a PIL image, an (H, W) or (H, W, C) array, or an (H, W) or (C, H, W)
            tensor. C is 1 to 4. Values are uint8, uint16, or floats from 0 to 1.
        exif: Whether to turn the image as its EXIF orientation says.

    Example:
        >>> load_image(np.full((1, 1), 32896, np.uint16)).flatten()
        tensor([128, 128, 128], dtype=torch.uint8)
    """
    if isinstance(source, str | Path):
        with open_image(Path(source).expanduser()) as image:
            return _to_tensor(image, exif)
    if isinstance(source, Image.Image):
        with _explaining(getattr(source, "filename", "") or "PIL image"):
            _check_pixels(source.height, source.width)
            return _to_tensor(source, exif)
    if isinstance(source, np.ndarray | Tensor):
        with _explaining(f"image of shape {tuple(source.shape)}"):
            return _from_values(source)
    raise InputError(
        f"an image must be a path, PIL image, array or tensor; got {type(source).__name__}"
    )


def inspect_image(path: Path, exif: bool) -> ImageInfo:
    """Decode all of a file as cheaply as possible, and raise `InputError` if it is damaged."""
    with open_image(path) as image:
        size = image.height, image.width
        is_deep = image.mode in _DEEP_MODES or ";16" in str(getattr(image, "tile", ""))
        image.draft("L", (1, 1))  # A JPEG is still read to its end, at an eighth of the size.
        orientation = _orientation(image)
        sideways = orientation >= 5
        dark = is_deep and _to_tensor(image, exif=False).max() <= _NEARLY_BLACK
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
    digest.update(f"orientation {orientation if exif else 1}".encode())
    shown = (size[1], size[0]) if exif and sideways else size
    return ImageInfo(shown, digest.hexdigest()[:32], sideways, bool(dark))


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Open a file by its content. Failures inside the block become `InputError`s that name it."""
    with _explaining(str(path)):
        if path.stat().st_size == 0:
            raise InputError("the file is empty")
        with Image.open(path) as image:
            _check_pixels(image.height, image.width)
            yield image


@contextmanager
def _explaining(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except FileNotFoundError:
        raise InputError(f"{name}: the file is missing") from None
    except UnidentifiedImageError:
        raise InputError(f"{name}: not an image in a format that Pillow reads") from None
    except Image.DecompressionBombError:
        raise InputError(f"{name}: {_TOO_LARGE}") from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        raise InputError(f"{name}: the image cannot be read: {error}") from None


def _check_pixels(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise InputError(_TOO_LARGE)
    if height * width == 0:
        raise InputError("the image has no pixels")


def _orientation(image: Image.Image) -> int:
    """The EXIF orientation that is left to apply. Decoding already turns a TIFF."""
    image.load()
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    return orientation if orientation in _TURNS else 1


def _to_tensor(image: Image.Image, exif: bool) -> Tensor:
    if exif and (orientation := _orientation(image)) != 1:
        image = image.transpose(_TURNS[orientation])
    if image.mode in _DEEP_MODES:
        image = Image.fromarray(_to_bytes(_deep_values(image)))
    if image.has_transparency_data:
        layer = image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    if image.mode != "RGB":
        image = image.convert("RGB")
    return torch.from_numpy(np.asarray(image).transpose(2, 0, 1).copy())


def _deep_values(image: Image.Image) -> np.ndarray:
    values = np.asarray(image)
    if image.mode == "F":
        return values
    if values.min() < 0 or values.max() > 65535:
        raise InputError("its values do not fit 16 bits")
    return values.astype(np.uint16)


def _to_bytes(values: np.ndarray) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    if values.dtype == np.uint16:
        return (values >> 8).astype(np.uint8)
    if values.dtype.kind not in "fb":
        raise InputError(f"values must be uint8, uint16 or floats; got {values.dtype}")
    low, high = float(values.min()), float(values.max())
    if not (low > -1e-3 and high < 1 + 1e-3):  # Resampling overshoots by rounding errors.
        raise InputError(f"floats must be from 0 to 1; got {low:g} to {high:g}")
    return np.rint(values * np.float32(255)).astype(np.uint8)


def _from_values(source: np.ndarray | Tensor) -> Tensor:
    channel_axis = 0 if isinstance(source, Tensor) else -1
    if source.ndim != 2 and not (source.ndim == 3 and 1 <= source.shape[channel_axis] <= 4):
        raise InputError("arrays must be (H, W, C) and tensors (C, H, W), with C from 1 to 4")
    if isinstance(source, Tensor):
        source = (source.float() if source.is_floating_point() else source).numpy(force=True)
    values = np.moveaxis(source, channel_axis, -1) if source.ndim == 3 else source[..., None]
    _check_pixels(*values.shape[:2])
    values = _to_bytes(values)
    if values.shape[2] == 3:
        return torch.from_numpy(values.transpose(2, 0, 1).copy())
    return _to_tensor(Image.fromarray(values[..., 0] if values.shape[2] == 1 else values), False)
