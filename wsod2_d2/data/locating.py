"""Which photos a file means, when their paths have a part too many or too few."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from wsod2_d2.data.finding import PHOTO_FOLDERS, PhotoFinder, as_path, is_visible
from wsod2_d2.data.listing import first_few
from wsod2_d2.data.records import folded
from wsod2_d2.data.splits import is_split, split_key
from wsod2_d2.errors import UserError

_SAMPLE = 50
_DEPTH = 5  # of the search: the file may lie in a home folder
_UPLOAD_PREFIX = re.compile(r".*/upload/\d+/[0-9a-f]{8}-")  # Label Studio's
_FOLDER_OF_TAG_FILES = re.compile(r"annot|^(labels|meta|metadata|splits)$", re.IGNORECASE)

Column = Sequence[str]  # a cell for each name
Places = list[list[str]]  # for each name, the folders that its photo may be in


def locate(source: Path, names: Sequence[str], clues: Sequence[Column] = ()) -> list[str]:
    """The path of each name. One that is not found keeps the path as it was written.

    `clues` are a table's other columns, any of which may name the photo's folder.
    """
    names = [as_path(name) for name in names]
    search = _Search(source)
    clues = list(filter(search.names_a_folder, clues))
    has_folder_column = clues and not any("/" in name for name in names)
    for form, may_be_anywhere in _shorter_forms(names):
        if not has_folder_column and (folder := search.likely_folder(form)):
            return search.paths_in(folder, form)
        if may_be_anywhere and (paths := search.each_by_name(form, clues)):
            return paths
    return search.paths_in(str(source.parent), names)


def _shorter_forms(names: list[str]) -> Iterator[tuple[list[str], bool]]:
    """The names with ever less of what they all begin with; and whether to look everywhere.

    CamB/1.jpg, once cut to 1.jpg, must not be found in CamA.
    """
    yield names, True
    shared = os.path.commonprefix(names)
    for slash in re.finditer("/", shared):
        shorter = [name[slash.end() :] for name in names]
        yield shorter, all("/" in name for name in shorter)
    originals = [unquote(_UPLOAD_PREFIX.sub("", name)) for name in names]
    if originals != names and len(set(originals)) == len(set(names)):
        yield originals, True


@functools.lru_cache(maxsize=4096)
def _comparable(path: str) -> str:
    """`Site\\Training` gives `/site/train/`, so that `in` finds a run of whole folders."""
    return "/" + "".join(f"{split_key(folded(x))}/" for x in as_path(path).split("/") if x)


def _is_most(found: Iterable[object]) -> bool:
    votes = list(map(bool, found))
    return 2 * sum(votes) > len(votes)


class _Search:
    """In the source's folder and below; or from one folder up, if it lies in annotations/."""

    def __init__(self, source: Path) -> None:
        self.source, self.finder = source, PhotoFinder()
        home = source.parent
        self.root = str(home.parent if _FOLDER_OF_TAG_FILES.search(home.name) else home)

    @functools.cached_property
    def folders(self) -> dict[str, list[str]]:
        """Each folder, with its path's parts from the root."""
        found = {}
        for folder, inner, _ in os.walk(self.root, followlinks=True):
            parts = found[folder] = list(Path(folder).relative_to(self.root).parts)
            inner[:] = sorted(filter(is_visible, inner)) if len(parts) < _DEPTH else []
        return found

    def names_a_folder(self, column: Column) -> bool:
        names = {_comparable(os.path.basename(folder)) for folder in self.folders}
        return any(_comparable(Path(as_path(cell)).name) in names for cell in set(column))

    def likely_folder(self, names: list[str]) -> str | None:
        """The one that most of the names lead on from, among those where photos are expected."""
        distinct = list(dict.fromkeys(names))
        sample = distinct[:: len(distinct) // _SAMPLE + 1]
        for folders in self._expected_folders():
            holding = [f for f in folders if _is_most(self.finder.find(f, n) for n in sample)]
            if holding:
                return self._only(holding, "its photos")
        return None

    def _expected_folders(self) -> Iterator[list[str]]:
        """The source's own; then the likes of train/images/ for train.csv; then of images/."""
        yield [str(self.source.parent)]
        for namesakes in self._namesakes():
            yield [folder for folder in namesakes if self._proper_names(folder) <= 1]
        yield [folder for folder in self.folders if not self._proper_names(folder)]

    def _proper_names(self, folder: str) -> int:
        """How many folders on the way from the source are not called images or the like."""
        parts = Path(os.path.relpath(folder, self.source.parent)).parts
        return sum(part.lower() not in (*PHOTO_FOLDERS, "..") for part in parts)

    def _namesakes(self) -> Iterator[list[str]]:
        """train_labels.csv means train/, though test/ may hold the same names."""
        stem = folded(self.source.stem)
        own = {stem, stem.partition("_")[2], *re.split(r"[\W_]", stem)} - set(PHOTO_FOLDERS)
        yield [f for f, parts in self.folders.items() if own & set(map(folded, parts))]
        if is_split(stem):
            yield [f for f, x in self.folders.items() if split_key(stem) in map(split_key, x)]

    def paths_in(self, folder: str, names: list[str]) -> list[str]:
        paths = {n: self.finder.find(folder, n) or os.path.join(folder, n) for n in set(names)}
        return [paths[name] for name in names]

    def each_by_name(self, names: list[str], clues: Sequence[Column]) -> list[str] | None:
        """For photos that are spread over several folders. None if not one is found."""
        places, written = self._by_folder_columns(names, clues)
        if not any(places):
            return None
        found = [
            self.finder.find(self._only(own, name), os.path.basename(name)) if own else None
            for name, own in zip(names, places, strict=True)
        ]
        return [x or str(self.source.parent / n) for x, n in zip(found, written, strict=True)]

    def _by_folder_columns(
        self, names: list[str], clues: Sequence[Column]
    ) -> tuple[Places, list[str]]:
        """Also gives each name with its row's folders before it, for a photo that is missing."""
        places = everywhere = [self._folders_with(name) for name in names]
        folder_columns = []
        for column in clues:
            repeats = len(set(zip(names, column, strict=True))) > len(set(names))
            is_needed = repeats or any(len(folders) > 1 for folders in places)
            # A user may have held out some of train/ by a column alone.
            if all(map(is_split, set(column))) and not is_needed:
                continue
            if not (named := self._agreeing(names, everywhere, column)):
                continue
            pairs = list(zip(places, named, strict=True))
            if _is_most(set(old).isdisjoint(new) for old, new in pairs if old and new):
                raise UserError(
                    f"{self.source}: two columns name different folders for the same photos. "
                    "Leave out the one that is not a folder with --ignore-column."
                )
            places = [[folder for folder in old if folder in new] for old, new in pairs]
            folder_columns.append(map(as_path, column))
        return places, list(map(os.path.join, *folder_columns, names))

    @functools.cached_property
    def _index(self) -> dict[str, list[str]]:
        """The folders that hold each folded name."""
        index = defaultdict(list)
        for folder in self.folders:
            for name in self.finder.photos_in(folder):
                index[name].append(folder)
        return index

    def _folders_with(self, name: str) -> list[str]:
        before, base = os.path.split(os.path.normpath(name))
        folders = self._index.get(folded(base), [])
        return [f for f in folders if not before or folded(f).endswith("/" + folded(before))]

    def _agreeing(self, names: list[str], places: Places, column: Column) -> Places | None:
        """Each row's folders that its cell names. None if the column is not one of folders."""
        rows = zip(places, column, strict=True)
        agreeing = [[folder for folder in own if self._is_named(folder, x)] for own, x in rows]
        agreed = {name for name, own in zip(names, agreeing, strict=True) if own}
        found = {name for name, own in zip(names, places, strict=True) if own}
        return agreeing if 2 * len(agreed) >= len(found) else None

    def _is_named(self, folder: str, cell: str) -> bool:
        wanted = _comparable(cell)
        if folder == self.root:
            return cell in ("", ".") or wanted == _comparable(os.path.basename(folder))
        own = _comparable(folder.removeprefix(self.root))
        return bool(cell) and (wanted in own or wanted.endswith(own))

    def _only(self, folders: list[str], what: str) -> str:
        if len(folders) > 1 and len(set(map(os.path.realpath, folders))) > 1:
            raise UserError(
                f"{self.source}: {what} could be in any of {first_few(folders)}. "
                "Write each photo's folder before its name."
            )
        return folders[0]
