"""The one image reader, for proposals, training, prediction and drawing."""

import functools
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from wsod2_d2.errors import UserError
from wsod2_d2.ops.boxes import Size

# Proposals and cues are worked out at this long side at most: VOC's own.
WORKING_SIDE = 500
_QUARTER_TURNS = (5, 6, 7, 8)  # EXIF orientations that swap width and height

ImageSource = str | os.PathLike | Image.Image | np.ndarray


def scaled(size: Size, factor: float) -> Size:
    return max(int(size[0] * factor + 0.5), 1), max(int(size[1] * factor + 0.5), 1)


def bounded(size: Size, longest: int) -> Size:
    return scaled(size, min(longest / max(size), 1))


def file_digest(path: str | os.PathLike) -> str:
    status = os.stat(path)
    return _digest(os.path.abspath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@functools.lru_cache(maxsize=1 << 17)
def _digest(path: str, *_version: int) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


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
            if source.dtype != np.uint8 or source.shape[2:] not in [(), (3,), (4,)]:
                raise UserError(
                    f"Expected an H x W x 3 array of uint8 RGB, got {source.shape} of {source.dtype}."
                )
            source = Image.fromarray(source)
        if isinstance(source, Image.Image):
            self._decoded[1] = _to_rgb(ImageOps.exif_transpose(source))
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
        with self._named_errors(), Image.open(self.path) as image:
            # Pillow turns a TIFF by itself, and reports its size as turned.
            orientation = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation)
            return image.size if orientation in _QUARTER_TURNS else (image.height, image.width)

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
        assert self.path is not None
        with self._named_errors(), Image.open(self.path) as image:
            # A JPEG decodes much faster at a fraction of its size.
            image.draft(None, (image.width // reduction, image.height // reduction))
            return _to_rgb(ImageOps.exif_transpose(image))

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise UserError(f"{self.path}: no such file") from None
        except Image.UnidentifiedImageError:
            raise UserError(f"{self.path}: not a JPEG, PNG, WebP, BMP or TIFF picture") from None
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            raise UserError(f"{self.path}: cannot be decoded ({error})") from None
