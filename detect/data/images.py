"""The one image loader, and the check that an image file is whole."""

import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pi_heif
import torch
from PIL import ExifTags, Image, ImageSequence, UnidentifiedImageError
from torch import Tensor

from detect.data import depth
from detect.errors import InputError

pi_heif.register_heif_opener()

ImageSource = str | Path | bytes | bytearray | BinaryIO | Image.Image | np.ndarray | Tensor

MAX_PIXELS = 150_000_000
_TOO_LARGE = f"the image has more than the limit of {MAX_PIXELS:,} pixels; scale it down"
_ANIMATIONS = ("GIF", "PNG", "WEBP", "AVIF")
_LOSSLESS = ("PNG", "TIFF", "BMP", "GIF", "PPM")
_JPEG_METADATA = (*range(0xE0, 0xF0), 0xFE)
"""The markers of application segments and comments."""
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

    Transparent pixels are blended over white. 16-bit values are scaled from the 8, 10, 12, 14 or
    16 bits that they use.

    Args:
        source: A path, a file's bytes, an open binary file, a PIL image, an (H, W) or (H, W, C)
            array, or an (H, W) or (C, H, W) tensor. C is 1 to 4. Values are uint8, uint16, or
            floats from 0 to 1.
        exif: Whether to turn the image as its EXIF orientation says.

    Example:
        >>> load_image(np.full((1, 1), 32896, np.uint16)).flatten()
        tensor([128, 128, 128], dtype=torch.uint8)
    """
    if isinstance(source, Image.Image):
        with _explaining(getattr(source, "filename", "") or "PIL image"):
            _check_pixels(source.height, source.width)
            return _decode(source, exif)
    if isinstance(source, np.ndarray | Tensor):
        with _explaining(f"image of shape {tuple(source.shape)}"):
            return _from_values(source)
    if isinstance(source, str | Path):
        source = Path(source).expanduser()
    elif isinstance(source, bytes | bytearray | memoryview):
        source = io.BytesIO(source)
    elif isinstance(source, io.TextIOBase) or not hasattr(source, "read"):
        raise InputError(
            "an image must be a path, bytes, a file opened with 'rb', a PIL image, an array or a "
            f"tensor; got {type(source).__name__}"
        )
    with open_image(source) as image:
        return _decode(image, exif)


def inspect_image(path: Path, exif: bool) -> ImageInfo:
    """Decode all of a file as cheaply as possible, and raise `InputError` if it is damaged.

    The digest leaves out metadata in JPEG and in lossless formats, so that copies share it.
    """
    with open_image(path) as image:
        size, is_deep, dark = (image.height, image.width), depth.is_deep(image), False
        if image.format in _LOSSLESS:
            pixels = _decode(image, exif=False).numpy()
            digest = hashlib.sha256(pixels.data)
            dark = is_deep and depth.is_nearly_black(pixels)
        else:
            image.draft("L", (1, 1))  # A JPEG is still read to its end, at an eighth of the size.
            digest = hashlib.sha256(_without_jpeg_metadata(path.read_bytes()))
        orientation = _orientation(image)
    digest.update(f"size {size}, orientation {orientation if exif else 1}".encode())
    sideways = orientation >= 5
    shown = (size[1], size[0]) if exif and sideways else size
    return ImageInfo(shown, digest.hexdigest()[:32], sideways, dark)


@contextmanager
def open_image(file: Path | BinaryIO) -> Iterator[Image.Image]:
    """Open a file by its content. Failures inside the block become `InputError`s that name it."""
    with _explaining(str(file if isinstance(file, Path) else getattr(file, "name", "image data"))):
        if isinstance(file, Path) and file.stat().st_size == 0:
            raise InputError("the file is empty")
        if not isinstance(file, Path) and not (hasattr(file, "seekable") and file.seekable()):
            file = io.BytesIO(file.read())
        with Image.open(file) as image:
            _check_pixels(image.height, image.width)
            if image.format not in ("TIFF", *_ANIMATIONS) or not getattr(image, "is_animated", 0):
                yield image
                return
            page = _choose_page(image)
        with Image.open(file) as image:  # Anew, since `depth` needs a page that is not loaded.
            image.seek(page)
            yield image


def _choose_page(image: Image.Image) -> int:
    """An animation's first frame that is not blank, or the one picture in a TIFF's pages."""
    chosen, picture = 0, None
    for number, page in enumerate(ImageSequence.Iterator(image)):
        _check_pixels(page.height, page.width)
        if image.format == "TIFF" and page.getexif().get(ExifTags.Base.NewSubfileType, 0) & 5:
            continue  # Marked as a preview or a transparency mask.
        values = _decode(page, exif=False).permute(1, 2, 0).numpy()
        if (values == values[0, 0]).all():
            continue
        if image.format in _ANIMATIONS:
            return number
        if picture is None or _is_preview(picture, values):
            chosen, picture = number, values
        elif not (_is_preview(values, picture) or np.array_equal(values, picture)):
            raise InputError(
                "it is a TIFF with several different pages; save each page as a file of its own, "
                "or merge them into one picture"
            )
    return chosen


def _is_preview(small: np.ndarray, large: np.ndarray) -> bool:
    """Whether one page has the shape of another at half its size or less."""
    scale = len(small) / len(large)
    return scale <= 0.51 and abs(small.shape[1] - scale * large.shape[1]) <= 2


def _without_jpeg_metadata(data: bytes) -> bytes:
    if not data.startswith(b"\xff\xd8"):
        return data
    start = 2
    while start + 4 < len(data) and data[start + 1] in _JPEG_METADATA:
        start += 2 + int.from_bytes(data[start + 2 : start + 4])
    return data[start:]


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


def _decode(image: Image.Image, exif: bool) -> Tensor:
    shown = depth.to_eight_bits(image) if depth.is_deep(image) else image
    if exif and (orientation := _orientation(image)) != 1:
        shown = shown.transpose(_TURNS[orientation])
    return _to_tensor(shown)


def _to_tensor(image: Image.Image) -> Tensor:
    if image.has_transparency_data:
        layer = image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    if image.mode != "RGB":
        image = image.convert("RGB")
    return torch.from_numpy(np.asarray(image).transpose(2, 0, 1).copy())


def _from_values(source: np.ndarray | Tensor) -> Tensor:
    channel_axis = 0 if isinstance(source, Tensor) else -1
    if source.ndim != 2 and not (source.ndim == 3 and 1 <= source.shape[channel_axis] <= 4):
        raise InputError("arrays must be (H, W, C) and tensors (C, H, W), with C from 1 to 4")
    if isinstance(source, Tensor):
        source = (source.float() if source.is_floating_point() else source).numpy(force=True)
    values = np.moveaxis(source, channel_axis, -1) if source.ndim == 3 else source[..., None]
    _check_pixels(*values.shape[:2])
    values = depth.to_bytes(values)
    if values.shape[2] == 3:
        return torch.from_numpy(values.transpose(2, 0, 1).copy())
    return _to_tensor(Image.fromarray(values[..., 0] if values.shape[2] == 1 else values))
