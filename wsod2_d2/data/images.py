"""The one image reader, for proposals, training, prediction and drawing."""

import functools
import hashlib
import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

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
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM")
_TURNS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_QUARTER_TURNS = (5, 6, 7, 8)  # these swap width and height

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


@functools.lru_cache(maxsize=1 << 15)
def _upright_size(path: Path, _: tuple[int, ...]) -> Size:
    with Photo(path)._opened() as image:
        return image.size if _orientation(image) in _QUARTER_TURNS else image.size[::-1]


def _orientation(image: Image.Image) -> int:
    """The turn that is left to us. Pillow turns a TIFF by itself, and reports it as turned."""
    if image.format == "TIFF":
        return 1
    # The base method reads the header alone, where a PNG's own would decode every pixel.
    return Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)


def _upright_rgb(image: Image.Image) -> Image.Image:
    turn = _TURNS.get(_orientation(image))
    image.load()
    return _to_rgb(image.copy() if turn is None else image.transpose(turn))


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow's own conversion clips these to white.
        levels = np.asarray(image)
        white = 1 if image.mode == "F" else 65535
        image = Image.fromarray(np.rint(np.clip(levels / white, 0, 1) * 255).astype(np.uint8))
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

    @functools.cached_property
    def size(self) -> Size:
        if self.path is None:
            return self._decoded[1].height, self._decoded[1].width
        with self._named_errors():
            return _upright_size(self.path, _version(self.path))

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
            image = Image.open(file, formats=_FORMATS)
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise UserError(f"{self.path}: no such file") from None
        except Image.UnidentifiedImageError:
            raise UserError(f"{self.path}: not a JPEG, PNG, WebP, BMP or TIFF picture") from None
        except Image.DecompressionBombError:
            limit = f"{MAX_PIXELS // 10**6} megapixels"
            raise UserError(f"{self.path}: over the limit of {limit}; scale it down") from None
        except (OSError, SyntaxError, ValueError, TypeError, EOFError, struct.error) as error:
            raise UserError(f"{self.path}: cannot be decoded ({error})") from None


def data_digest(records: Sequence[Record]) -> str:
    """Names the photos' content and their tags."""
    pairs = [(Photo(record["file_name"]).digest, record["tags"]) for record in records]
    return hashlib.sha256(repr(pairs).encode()).hexdigest()
