"""The one image reader, for proposals, training, prediction and drawing."""

import functools
import hashlib
import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import cv2
import numpy as np
import pi_heif
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin

from wsod2_d2.data.levels import LEVELS_VERSION, to_eight_bits
from wsod2_d2.data.records import Record
from wsod2_d2.errors import UserError
from wsod2_d2.ops.boxes import Size

# Proposals and cues are worked out at this long side at most: VOC's own.
WORKING_SIDE = 500
MAX_PIXELS = 200_000_000
# Pillow's own limit would turn away the largest phone photos.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

# Most RAW files are TIFFs, of which Pillow would decode the thumbnail without a word.
RAW_SUFFIXES = frozenset(
    {".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dng", ".erf", ".iiq", ".mrw", ".nef", ".nrw"}
    | {".orf", ".pef", ".raf", ".raw", ".rw2", ".rwl", ".sr2", ".srf", ".srw", ".x3f"}
)
# Not all that Pillow knows: it hands some formats to other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "HEIF")
pi_heif.register_heif_opener()
_TURNS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
QUARTER_TURNS = (5, 6, 7, 8)  # these swap width and height
_DECODING_ERRORS = (
    *(OSError, SyntaxError, ValueError, TypeError, IndexError, EOFError, RuntimeError),
    *(struct.error, cv2.error),
)

ImageSource = str | os.PathLike | Image.Image | np.ndarray


def scaled(size: Size, factor: float) -> Size:
    return max(int(size[0] * factor + 0.5), 1), max(int(size[1] * factor + 0.5), 1)


def bounded(size: Size, longest: int) -> Size:
    return scaled(size, min(longest / max(size), 1))


def file_digest(path: str | os.PathLike) -> str:
    return _digest(os.fspath(path), _version(path))


def _version(path: str | os.PathLike) -> tuple[int, ...]:
    status = os.stat(path)
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@functools.lru_cache(maxsize=1 << 17)
def _digest(path: str, _: tuple[int, ...]) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


class _Header(NamedTuple):
    size: Size  # upright
    orientation: int
    is_deep: bool  # more than 8 bits a channel


@functools.lru_cache(maxsize=1 << 15)
def _header(path: Path, _: tuple[int, ...]) -> _Header:
    with Photo(path)._opened() as image:
        orientation = _orientation(image)
        size = image.size if orientation in QUARTER_TURNS else image.size[::-1]
        return _Header(size, orientation, _is_deep_grey(image) or _is_deep_colour(image))


def _orientation(image: Image.Image) -> int:
    """The turn that is left to us. Pillow turns a TIFF by itself, and reports it as turned."""
    if image.format == "TIFF":
        return 1
    # The base method reads the header alone, where a PNG's own would decode every pixel.
    return Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)


def _upright_rgb(image: Image.Image) -> Image.Image:
    turn = _TURNS.get(_orientation(image))
    if isinstance(image, ImageFile.ImageFile) and image.fp and _is_deep_colour(image):
        image = _decode_deep(image.fp)
    image.load()
    return _to_rgb(image.copy() if turn is None else image.transpose(turn))


def _is_deep_grey(image: Image.Image) -> bool:
    """Pillow's own conversion clips these to white."""
    return image.mode.startswith("I") or image.mode == "F"


def _is_deep_colour(image: Image.Image) -> bool:
    """Of 16-bit colour Pillow keeps the high bytes, which are black if only 10 bits are used."""
    tiles = getattr(image, "tile", ()) if image.format in ("PNG", "TIFF") else ()
    return image.mode in ("RGB", "RGBA") and any(";16" in str(tile[3]) for tile in tiles)


def _decode_deep(file: IO[bytes]) -> Image.Image:
    file.seek(0)
    levels = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    if levels is None:
        raise OSError("it is damaged, or an unusual kind of TIFF")
    if levels.ndim == 2:
        return Image.fromarray(to_eight_bits(levels))
    image = Image.fromarray(to_eight_bits(levels[..., 2::-1]))
    if levels.shape[2] == 4:
        image.putalpha(Image.fromarray(to_eight_bits(levels[..., 3])))
    return image


def _open(file: IO[bytes]) -> Image.Image:
    try:
        image = Image.open(file, formats=_FORMATS)
    except Image.UnidentifiedImageError:
        # Pillow has no mode for a TIFF of doubles, or of colour in floats or in 32 bits.
        file.seek(0)
        if (start := file.read(8))[:4] not in (b"II*\0", b"MM\0*"):
            raise
        tags = TiffImagePlugin.ImageFileDirectory_v2(start)
        file.seek(tags.next)
        tags.load(file)
        _check_size(tags.get(ExifTags.Base.ImageWidth, 0), tags.get(ExifTags.Base.ImageLength, 0))
        return _decode_deep(file)
    _check_size(*image.size)
    return image


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError


def _to_rgb(image: Image.Image) -> Image.Image:
    if _is_deep_grey(image):
        image = Image.fromarray(to_eight_bits(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


class Photo:
    """An upright RGB picture, from a file, a PIL image or an RGB array. Decoded when needed."""

    def __init__(self, source: ImageSource) -> None:
        self.path: Path | None = None
        self._decoded: dict[int, Image.Image] = {}
        if isinstance(source, np.ndarray):
            shaped = source.ndim > 1 and source.size and source.shape[2:] in [(), (3,), (4,)]
            if source.dtype != np.uint8 or not shaped:
                raise UserError(
                    f"Expected H x W x 3 uint8 RGB, got an array {source.shape} of {source.dtype}."
                )
            source = Image.fromarray(source)
        if isinstance(source, Image.Image):
            self._decoded[1] = _upright_rgb(source)
        else:
            self.path = Path(source)

    @functools.cached_property
    def digest(self) -> str:
        """Names the content, wherever the file lies."""
        if self.path is None:
            return hashlib.sha256(b"%dx%d" % self.size + self._decoded[1].tobytes()).hexdigest()
        with self._named_errors():
            return file_digest(self.path)

    @property
    def cache_key(self) -> str:
        """Names the decoded pixels, which for a deep photo also depend on how it is scaled."""
        is_deep = self.path is not None and self._header.is_deep
        return f"{self.digest}-levels{LEVELS_VERSION}" if is_deep else self.digest

    @functools.cached_property
    def size(self) -> Size:
        if self.path is None:
            return self._decoded[1].height, self._decoded[1].width
        return self._header.size

    @property
    def orientation(self) -> int:
        """EXIF's number for the turn from the file's pixels to the upright photo. 1 is none."""
        return self._header.orientation if self.path else 1

    @functools.cached_property
    def _header(self) -> _Header:
        assert self.path is not None
        with self._named_errors():
            return _header(self.path, _version(self.path))

    @property
    def is_plain_jpeg(self) -> bool:
        """Whether any other program sees in the file the pixels that we see."""
        with self._opened() as image:
            plain = image.format == "JPEG" and image.mode in ("RGB", "L")
            return plain and _orientation(image) not in _TURNS

    def pixels(self, size: Size) -> np.ndarray:
        """[H, W, 3] uint8 at the given size."""
        spare = min(self.size[0] / size[0], self.size[1] / size[1]) / 2
        reduction = max(r for r in (1, 2, 4, 8) if r == 1 or (self.path and r <= spare))
        if reduction not in self._decoded:
            self._decoded[reduction] = self._decode(reduction)
        return np.array(self._decoded[reduction].resize(size[::-1], Image.Resampling.BILINEAR))

    def working_pixels(self) -> np.ndarray:
        return self.pixels(bounded(self.size, WORKING_SIDE))

    def _decode(self, reduction: int) -> Image.Image:
        with self._opened() as image:
            # A JPEG decodes much faster at a fraction of its size.
            image.draft(None, (image.width // reduction, image.height // reduction))
            return _upright_rgb(image)

    @contextmanager
    def _opened(self) -> Iterator[Image.Image]:
        assert self.path is not None
        # Given a name, Pillow maps the file into memory, and scrambles a turned TIFF.
        with self._named_errors(), self.path.open("rb") as file:
            if self.path.suffix.lower() in RAW_SUFFIXES:
                raise UserError(f"{self.path}: a camera's RAW file; export it as JPEG")
            yield _open(file)

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise UserError(f"{self.path}: no such file") from None
        except Image.UnidentifiedImageError:
            kinds = "JPEG, PNG, WebP, BMP, TIFF or HEIC"
            raise UserError(f"{self.path}: not a {kinds} picture") from None
        except Image.DecompressionBombError:
            limit = f"{MAX_PIXELS // 10**6} megapixels"
            raise UserError(f"{self.path}: over the limit of {limit}; scale it down") from None
        except _DECODING_ERRORS as error:
            raise UserError(f"{self.path}: cannot be decoded ({error})") from None


def data_digest(records: Sequence[Record]) -> str:
    """Names the photos' content and their tags."""
    pairs = [(Photo(record["file_name"]).digest, record["tags"]) for record in records]
    return hashlib.sha256(repr(pairs).encode()).hexdigest()
