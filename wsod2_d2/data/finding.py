"""Finding photos on disk, without opening them."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from wsod2_d2.data.images import RAW_SUFFIXES
from wsod2_d2.data.listing import first_few, stem
from wsod2_d2.data.records import folded
from wsod2_d2.errors import UserError

# With those that cannot be decoded, so that they are reported and not passed over.
PHOTO_SUFFIXES = RAW_SUFFIXES | frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".mpo"}
    | {".ppm", ".pgm", ".heic", ".heif", ".hif", ".avif", ".jxl", ".jp2", ".psd", ".dcm", ".tga"}
)
_SAMPLE = 50


def suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def is_photo(path: str) -> bool:
    return suffix(path) in PHOTO_SUFFIXES


def contents(folder: str | Path) -> tuple[list[str], list[str]]:
    """The sorted paths of a folder's visible subfolders and files."""
    with os.scandir(folder) as entries:
        visible = sorted(
            (entry.path, entry.is_dir())
            for entry in entries
            if not entry.name.startswith(".") and entry.name not in ("__MACOSX", "@eaDir")
        )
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
        if parent not in self._folders:
            photos = list(filter(is_photo, contents(parent)[1])) if os.path.isdir(parent) else []
            # A JPEG wins over its RAW or HEIC twin.
            photos.sort(key=lambda photo: suffix(photo) in (".jpg", ".jpeg"))
            self._folders[parent] = {
                folded(key(photo)): photo for key in (stem, os.path.basename) for photo in photos
            }
        return self._folders[parent].get(folded(name))


def locate(source: Path, names: Sequence[str], near: Sequence[Path]) -> list[str]:
    """The photos that the file `source` names, in whichever of the folders `near` holds most."""
    finder = PhotoFinder()
    distinct = list(dict.fromkeys(names))
    sample = distinct[:: len(distinct) // _SAMPLE + 1]

    def merit(folder: Path) -> tuple[int, bool, bool]:
        found = sum(finder.find(folder, name) is not None for name in sample)
        # train_labels.csv means train/, though test/ may hold the same names.
        return found, folder == source.parent, folded(folder.name) in folded(source.stem)

    home = source.parent
    if not all(finder.find(home, name) for name in sample):
        merits = {folder: merit(folder) for folder in [home, *near]}
        most = max(merits.values())
        best = {f.resolve(): f for f, value in merits.items() if value == most}
        if len(best) > 1:
            raise UserError(
                f"{source}: its photos could be those in any of {first_few(best.values())}. "
                "Write each photo's folder before its name."
            )
        (home,) = best.values()
    paths = {n: finder.find(home, n) or os.path.join(home, as_path(n)) for n in distinct}
    return [paths[name] for name in names]
