"""Finding photos on disk, without opening them."""

import os
from collections.abc import Iterator
from pathlib import Path

from wsod2_d2.data.images import RAW_SUFFIXES
from wsod2_d2.data.listing import stem
from wsod2_d2.data.records import folded
from wsod2_d2.errors import UserError

# With those that cannot be decoded, so that they are reported and not passed over.
PHOTO_SUFFIXES = RAW_SUFFIXES | frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".mpo"}
    | {".ppm", ".pgm", ".heic", ".heif", ".hif", ".avif", ".jxl", ".jp2", ".psd", ".dcm", ".tga"}
)
# Folders that are part of some layout, and surely not classes.
PHOTO_FOLDERS = ("jpegimages", "images", "imgs", "img", "photos", "data")
LABEL_FOLDERS = ("annotations", "labels")


def suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def is_photo(path: str) -> bool:
    return suffix(path) in PHOTO_SUFFIXES


def is_visible(name: str) -> bool:
    """Excel keeps a ~$ file beside a workbook that is open."""
    return not name.startswith((".", "~$")) and name not in ("__MACOSX", "@eaDir")


def contents(folder: str | Path) -> tuple[list[str], list[str]]:
    """The sorted paths of a folder's visible subfolders and files."""
    with os.scandir(folder) as entries:
        visible = sorted((e.path, e.is_dir()) for e in entries if is_visible(e.name))
    return [p for p, is_dir in visible if is_dir], [p for p, is_dir in visible if not is_dir]


def subfolders(folder: Path) -> list[Path]:
    return [Path(path) for path in contents(folder)[0]] if folder.is_dir() else []


def files_under(folder: str | Path, _above: tuple[str, ...] = ()) -> Iterator[str]:
    """Every visible file at any depth. Links are followed, but not in circles."""
    real = os.path.realpath(folder)
    if real not in _above:
        folders, files = contents(folder)
        yield from files
        for inner in folders:
            yield from files_under(inner, (*_above, real))


def photos_under(folder: str | Path) -> list[str]:
    return [path for path in files_under(folder) if is_photo(path)]


def read_text(path: str | Path) -> str:
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}: not UTF-8 text. Save the file as UTF-8.") from None
    if "\0" in text:
        raise UserError(f"{path}: not UTF-8 text. Save the file as UTF-8.")
    return text


def lines_of(path: str | Path) -> list[tuple[int, str]]:
    """The numbered lines that are neither blank nor comments."""
    lines = enumerate(map(str.strip, read_text(path).splitlines()), 1)
    return [(number, line) for number, line in lines if line and not line.startswith("#")]


def as_path(written: str) -> str:
    """A path as it may have been typed, on any system."""
    return written.strip().replace("\\", "/")


class PhotoFinder:
    """Finds a photo whose name was written in another case, or without its suffix."""

    def __init__(self) -> None:
        self._folders: dict[str, dict[str, str]] = {}

    def find(self, folder: str | Path, written: str) -> str | None:
        path = os.path.join(folder, as_path(written))
        if os.path.isfile(path):
            return path
        parent, name = os.path.split(path)
        return self.photos_in(parent).get(folded(name))

    def photos_in(self, folder: str) -> dict[str, str]:
        """By folded name, with the suffix and without."""
        if folder not in self._folders:
            photos = list(filter(is_photo, contents(folder)[1])) if os.path.isdir(folder) else []
            # A JPEG wins over its RAW or HEIC twin.
            photos.sort(key=lambda photo: suffix(photo) in (".jpg", ".jpeg"))
            self._folders[folder] = {
                folded(key(photo)): photo for key in (stem, os.path.basename) for photo in photos
            }
        return self._folders[folder]
