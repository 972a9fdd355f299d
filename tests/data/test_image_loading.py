import numpy as np
import pytest
import torch
from label_files import orientation, read_one, write, write_image, write_set
from PIL import Image, ImageOps

from detect.data import find_images, load_image
from detect.data.images import inspect_image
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


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize(("value", "scaled"), [(32896, 128), (1000, 3)])
def test_16_bits_are_scaled(tmp_path, name, value, scaled):
    write_set(tmp_path, "voc", [name])
    Image.fromarray(np.full((80, 100), value, np.uint16)).save(tmp_path / name)
    assert load_image(tmp_path / name).unique().tolist() == [scaled]
    read_one("voc", tmp_path, warning=["nearly black", name] if scaled == 3 else None)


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
    a, b = (write_image(tmp_path / name, exif=orientation(3)) for name in ("a.jpg", "b.jpg"))
    other = write_image(tmp_path / "c.jpg", colour="red", exif=orientation(3))
    assert inspect_image(a, True).digest == inspect_image(b, True).digest
    assert inspect_image(a, True).digest != inspect_image(a, False).digest
    assert inspect_image(a, True).digest != inspect_image(other, True).digest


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
        (__file__, "not an image"),
        ("absent.jpg", "absent.jpg: the file is missing"),
    ],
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
