import io
import struct
import zlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
import torch
from label_files import orientation, read_one, write, write_image, write_set
from PIL import Image, ImageOps

from detect.data import find_images, load_image
from detect.data.images import inspect_image
from detect.data.walk import IMAGE_SUFFIXES
from detect.errors import InputError

PIXELS = np.random.default_rng(0).integers(0, 256, (8, 10, 3), np.uint8)
TENSOR = torch.from_numpy(PIXELS).permute(2, 0, 1)


@pytest.mark.parametrize(
    "source", [PIXELS, PIXELS / 255, TENSOR, TENSOR / 255, Image.fromarray(PIXELS)]
)
def test_images_in_memory(source):
    assert torch.equal(load_image(source), TENSOR)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGBA"])
def test_modes_equal_their_rgb_copy(tmp_path, mode):
    image = Image.fromarray(PIXELS).convert(mode)
    image.save(tmp_path / "a.png")
    assert torch.equal(load_image(tmp_path / "a.png"), load_image(np.array(image.convert("RGB"))))


def test_cmyk_is_not_inverted(tmp_path):
    Image.new("RGB", (8, 8), (200, 30, 90)).convert("CMYK").save(tmp_path / "a.jpg")
    assert load_image(tmp_path / "a.jpg")[:, 0, 0].tolist() == pytest.approx([200, 30, 90], abs=3)


def test_transparency_is_blended_over_white(tmp_path):
    pixels = np.array([[[0, 0, 0, 0], [0, 0, 0, 128], [0, 0, 0, 255]]], np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    Image.new("P", (1, 1)).save(tmp_path / "palette.png", transparency=0)
    assert load_image(pixels)[0].tolist() == [[255, 127, 0]]
    assert torch.equal(load_image(tmp_path / "a.png"), load_image(pixels))
    assert load_image(tmp_path / "palette.png").min() == 255


def test_bytes_and_open_files(tmp_path):
    Image.fromarray(PIXELS).save(path := tmp_path / "a.png")
    with path.open("rb") as file:
        stream = SimpleNamespace(read=path.read_bytes)
        for source in (path.read_bytes(), bytearray(path.read_bytes()), file, file, stream):
            assert torch.equal(load_image(source), TENSOR)
    with path.open() as file, pytest.raises(InputError, match="'rb'"):
        load_image(file)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize(("value", "scaled"), [(32896, 128), (2048, 128), (3, 3)])
def test_16_bits_are_scaled(tmp_path, name, value, scaled):
    write_set(tmp_path, "voc", [name])
    Image.fromarray(np.full((80, 100), value, np.uint16)).save(tmp_path / name)
    assert load_image(tmp_path / name).unique().tolist() == [scaled]
    read_one("voc", tmp_path, warning=["nearly black", name] if scaled == 3 else None)


def png_16(values):
    """Pillow cannot write 16-bit colour."""

    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    height, width, channels = values.shape
    header = struct.pack(">IIBB3x", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels])
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, [b"IHDR" + header, b"IDAT" + rows, b"IEND"]))


def tiff(*pages, byteorder="<", **options):
    with tifffile.TiffWriter(file := io.BytesIO(), byteorder=byteorder) as writer:
        for page in pages:
            writer.write(page.squeeze(), **options)
    return file.getvalue()


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_any_sensor_depth_equals_its_8_bit_copy(tmp_path, bits, channels):
    deep = PIXELS[..., :channels].astype(np.uint16) << (bits - 8)
    if channels == 4:
        deep = np.dstack([deep, np.full((8, 10), 65535, np.uint16)])
    files = [png_16(deep), tiff(deep), tiff(deep, byteorder=">"), tiff(deep, compression="zlib")]
    files.append(tiff(deep * 0, deep))
    for source in (deep, deep.astype(">u2"), *files, Image.open(io.BytesIO(files[0]))):
        assert torch.equal(load_image(source), load_image(PIXELS[..., :channels]))


def test_a_hot_pixel_does_not_darken_the_image_and_a_bright_spot_is_not_clipped():
    values = np.full((80, 100), 2048, np.uint16)
    values[5, 5] = 65535
    assert load_image(values).unique().tolist() == [128, 255]
    values[5:7, 5:7] = 32896
    assert load_image(values).unique().tolist() == [8, 128]


def test_a_tiff_with_one_picture_among_its_pages(tmp_path):
    blank, preview = np.full_like(PIXELS, 255), PIXELS[::2, ::2]
    for pages in ([blank, PIXELS], [PIXELS, PIXELS], [preview, PIXELS, blank], [PIXELS, preview]):
        path = write(tmp_path / "a.tif", tiff(*pages))
        assert torch.equal(load_image(path), TENSOR)
        assert inspect_image(path, True).size == (8, 10)


@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.webp"])
def test_an_animation_gives_its_first_frame_that_is_not_blank(tmp_path, name):
    blank, *frames = (Image.fromarray(v) for v in (PIXELS * 0, PIXELS, 255 - PIXELS))
    blank.save(tmp_path / name, save_all=True, append_images=frames, lossless=True)
    assert torch.equal(load_image(tmp_path / name), TENSOR)


def test_heic_is_read_and_turned_once():
    """The file stores 64x32 pixels, red on the left and blue on the right, and a quarter turn."""
    path = Path(__file__).with_name("turned.heic")
    image = load_image(path)
    assert inspect_image(path, True).size == image.shape[1:] == (64, 32)
    assert (image[:, 5, 5].argmax(), image[:, 60, 5].argmax()) == (0, 2)
    with pytest.raises(InputError, match="cannot be read|not an image"):
        load_image(path.read_bytes()[:-20])


def test_every_listed_suffix_has_a_decoder():
    formats = Image.registered_extensions() | {".mpo": "JPEG"}
    assert {formats[suffix] for suffix in IMAGE_SUFFIXES} <= set(Image.OPEN)


def test_16_bit_bitmaps_are_not_taken_for_deep_images():
    header = struct.pack("<2sI4xIIiiHHI20x", b"BM", 58, 54, 40, 1, 1, 1, 16, 0)
    assert load_image(header + bytes(4)).flatten().tolist() == [0, 0, 0]


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("value", range(1, 9))
def test_exif_orientation(tmp_path, suffix, value):
    path = tmp_path / f"a{suffix}"
    Image.fromarray(PIXELS).save(path, exif=orientation(value))
    with Image.open(path) as image:
        shown = load_image(np.array(ImageOps.exif_transpose(image)))
    with Image.open(path) as image:
        assert torch.equal(load_image(image), shown)
    assert torch.equal(load_image(path), shown)
    for exif in (True, False):
        assert inspect_image(path, exif).size == load_image(path, exif).shape[1:]


def test_the_digest_follows_the_decoded_content(tmp_path):
    a, b = (
        write_image(tmp_path / name, colour="teal", exif=orientation(3), comment=name)
        for name in ("a.jpg", "b.jpg")
    )
    other = write_image(tmp_path / "c.jpg", colour="red", exif=orientation(3))
    assert inspect_image(a, True).digest == inspect_image(b, True).digest
    assert inspect_image(a, True).digest != inspect_image(a, False).digest
    assert inspect_image(a, True).digest != inspect_image(other, True).digest
    png, bmp = (write_image(tmp_path / name, colour="teal") for name in ("a.png", "a.bmp"))
    assert inspect_image(png, True).digest == inspect_image(bmp, True).digest


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"format": "PNG"}])
@pytest.mark.parametrize("read", [load_image, inspect_image])
def test_truncated_files(tmp_path, options, read):
    path = tmp_path / "a.jpg"
    Image.fromarray(PIXELS).resize((100, 80)).save(path, **options)
    write(path, path.read_bytes()[: path.stat().st_size * 9 // 10])
    with pytest.raises(InputError, match="a.jpg: .*truncated"):
        read(path, True)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [12_500, 60_000])
def test_the_pixel_limit_needs_only_the_header(tmp_path, side):
    with pytest.raises(InputError, match="a.pgm: .*limit of 150,000,000 pixels"):
        load_image(write(tmp_path / "a.pgm", f"P5 {side} {side} 255 "))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (PIXELS * 1.0, "from 0 to 1"),
        (np.full((2, 2), np.nan), "from 0 to 1"),
        (PIXELS.astype(int), "uint8"),
        (torch.from_numpy(PIXELS), r"\(C, H, W\)"),
        (PIXELS[:0], "no pixels"),
        (None, "NoneType"),
        (b"", "not an image"),
        (tiff(PIXELS * 0, PIXELS, 255 - PIXELS), "several different pages"),
        (tiff(PIXELS[..., 0].astype(np.int16) - 100), "do not fit 16 unsigned bits"),
        (tiff(TENSOR.numpy().astype(np.uint16), photometric="rgb", planarconfig=2), "planes"),
        (png_16(PIXELS[..., :2].astype(np.uint16) + np.uint16([0, 65000])), "too low"),
        (b"P6 10 8 65535 " + PIXELS.astype(">u2").tobytes(), "too low"),
        (__file__, "not an image"),
        ("absent.jpg", "absent.jpg: the file is missing"),
    ],
    ids=lambda value: "bytes" if isinstance(value, bytes) else None,
)
def test_refused_sources(source, cause):
    with pytest.raises(InputError, match=cause):
        load_image(source)


def test_find_images(tmp_path):
    root = tmp_path / "photos [1]"
    a, b = write(root / "a.JPG", ""), write(root / "more/b.png", "")
    write(root / "._a.JPG", "")
    write(root / "notes.txt", "")
    (root / "more/loop").symlink_to(root)
    assert find_images(root) == [a, b]
    assert find_images(str(a)) == [a]
    assert find_images(tmp_path / "*/*/*.png") == [b]
    with pytest.raises(InputError, match="no such file"):
        find_images(tmp_path / "*.jpg")
