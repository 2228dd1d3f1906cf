import random
import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from data.sources import damaged, photo
from PIL import ExifTags, Image

from wsod2_d2.data.images import WORKING_SIDE, Photo
from wsod2_d2.errors import UserError

UPRIGHT = np.kron([[0, 50, 100], [150, 200, 250]], np.ones((16, 16))).astype(np.uint8)
# How a camera stores the upright picture, by EXIF orientation.
STORED = {
    1: UPRIGHT,
    2: UPRIGHT[:, ::-1],
    3: UPRIGHT[::-1, ::-1],
    4: UPRIGHT[::-1],
    5: UPRIGHT.T,
    6: np.rot90(UPRIGHT),
    7: UPRIGHT[::-1, ::-1].T,
    8: np.rot90(UPRIGHT, -1),
}


def assert_upright(found):
    assert found.size == UPRIGHT.shape
    pixels = found.pixels(found.size)
    assert pixels.dtype == np.uint8
    np.testing.assert_allclose(pixels, np.dstack([UPRIGHT] * 3), atol=6)


@pytest.mark.parametrize("kind", ["jpg", "png", "webp", "tiff"])
@pytest.mark.parametrize("orientation", STORED)
def test_exif_orientation(kind, orientation, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    for mode in ("L", "RGB"):
        path = tmp_path / f"{mode}.{kind}"
        Image.fromarray(STORED[orientation]).convert(mode).save(path, exif=exif, lossless=True)
        assert_upright(Photo(path))
        with path.open("rb") as file:
            assert_upright(Photo(Image.open(file)))


@pytest.mark.parametrize(
    "name",
    ["L.png", "LA.png", "P.png", "P.bmp", "RGB.bmp", "RGBA.png", "CMYK.jpg", "CMYK.tif", "P.gif"],
)
def test_modes(name, tmp_path):
    Image.fromarray(UPRIGHT).convert(name.partition(".")[0]).save(tmp_path / name)
    assert_upright(Photo(tmp_path / name))


@pytest.mark.parametrize(("name", "dtype"), [("a.png", "<u2"), ("a.tif", "<u2"), ("a.tif", ">u2")])
def test_sixteen_bits(name, dtype, tmp_path):
    Image.fromarray((UPRIGHT.astype(int) * 257).astype(dtype)).save(tmp_path / name)
    assert_upright(Photo(tmp_path / name))


def test_what_is_transparent_is_white():
    assert (Photo(np.zeros((16, 16, 4), np.uint8)).working_pixels() == 255).all()


@pytest.mark.parametrize(
    ("size", "working"),
    [((16, 16), (16, 16)), ((3, 20_000), (1, WORKING_SIDE)), ((6000, 8400), (357, WORKING_SIDE))],
)
def test_work_is_done_at_a_bounded_size(size, working, tmp_path):
    Image.new("L", size[::-1], 90).save(tmp_path / "a.jpg")
    found = Photo(tmp_path / "a.jpg")
    assert (found.size, found.working_pixels().shape) == (size, (*working, 3))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_the_pixel_limit_is_judged_from_the_header(tmp_path):
    def claiming(width, height):
        content = bytearray(photo(tmp_path / "a.png").read_bytes())
        content[16:24] = struct.pack(">II", width, height)
        content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
        (tmp_path / "a.png").write_bytes(content)
        return Photo(tmp_path / "a.png")

    assert claiming(16_320, 12_240).size == (12_240, 16_320)
    for side in (15_000, 100_000):
        with pytest.raises(UserError, match="a.png: over the limit of 200 megapixels"):
            claiming(side, side).working_pixels()


def test_unreadable_files_are_named(tmp_path):
    photo(tmp_path / "a.nef", format="TIFF")
    photo(tmp_path / "a.eps")
    (tmp_path / "a.heic").write_bytes(b"\0\0\0\x18ftypheic")
    (tmp_path / "a.jpg").write_bytes(photo(tmp_path / "a.jpg").read_bytes()[:-200])
    causes = {"nef": "RAW", "eps": "not a", "heic": "not a", "jpg": "truncated", "png": "no such"}
    for kind, cause in causes.items():
        with pytest.raises(UserError, match=f"a.{kind}: .*{cause}"):
            Photo(tmp_path / f"a.{kind}").working_pixels()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["jpg", "png", "webp", "bmp", "tiff"])
def test_damaged_photos_give_pixels_or_a_message(kind, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    path, rng, refused = photo(tmp_path / f"a.{kind}", (4, 6), exif=exif), random.Random(0), 0
    content = path.read_bytes()
    for _ in range(60):
        path.write_bytes(damaged(content, rng))
        try:
            assert Photo(path).working_pixels().shape[2] == 3
        except UserError:
            refused += 1
    assert refused


def test_a_phones_heic_is_turned_upright():
    assert_upright(Photo(Path(__file__).with_name("turned.heic")))


@pytest.mark.parametrize(
    ("name", "dtype", "white"),
    [
        ("a.png", "u2", 1023),
        ("a.tif", "u2", 4095),
        ("a.tif", "i4", 255),
        ("a.tif", "f4", 1),
        ("a.tif", "f4", 255),
        ("a.tif", "f8", 65535),
    ],
)
@pytest.mark.parametrize("channels", [1, 3])
def test_deep_pictures_are_scaled_by_the_bits_that_they_use(name, dtype, white, channels, tmp_path):
    levels = (np.dstack([UPRIGHT] * channels) / 255 * white).astype(dtype)
    if name.endswith(".png"):
        cv2.imwrite(tmp_path / name, levels)
    else:
        tifffile.imwrite(
            tmp_path / name, levels.squeeze(), photometric="rgb" if channels > 1 else None
        )
    assert_upright(Photo(tmp_path / name))


@pytest.mark.parametrize(
    ("dtype", "black", "span"),
    [("u2", 29_000, 900), ("i2", -1000, 3000), ("i4", 0, 2e9), ("f4", -40, 70), ("f4", 0, 1e-4)],
)
def test_any_other_range_is_stretched(dtype, black, span, tmp_path):
    levels = (black + UPRIGHT / 250 * span).astype(dtype)
    levels[0, 0] = np.nan if dtype == "f4" else levels[0, 0]
    tifffile.imwrite(tmp_path / "a.tif", levels)
    assert_upright(Photo(tmp_path / "a.tif"))


@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_deep_colour_keeps_its_channels_and_its_orientation(dtype, tmp_path):
    levels = np.dstack([STORED[6], 0 * STORED[6], 0 * STORED[6]]).astype(dtype) * 4
    tags = [(ExifTags.Base.Orientation, "H", 1, 6)]
    tifffile.imwrite(tmp_path / "a.tif", levels, photometric="rgb", extratags=tags)
    expected = np.dstack([UPRIGHT, 0 * UPRIGHT, 0 * UPRIGHT])
    np.testing.assert_allclose(Photo(tmp_path / "a.tif").working_pixels(), expected, atol=2)
