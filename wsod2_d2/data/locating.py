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

Column = Sequence[str]  # a cell for each name


def locate(
    source: Path, names: Sequence[str], clues: Sequence[Column] = (), tags: Sequence[Column] = ()
) -> list[str]:
    """The path of each name. One that is not found keeps the path as it was written.

    `clues` and `tags` are a table's other columns, any of which may name the photo's folder.
    """
    names = [as_path(name) for name in names]
    search = _Search(source)
    is_bare = not any("/" in name for name in names)
    is_spread = is_bare and any(map(search.names_a_folder, clues))
    for form, anywhere in _forms(names):
        if not is_spread and (folder := search.one_folder(form)):
            return search.paths_in(folder, form)
        if anywhere and any(found := search.each_by_name(form, clues, tags)):
            return [path or str(source.parent / n) for path, n in zip(found, names, strict=True)]
    return search.paths_in(str(source.parent), names)


def _forms(names: list[str]) -> Iterator[tuple[list[str], bool]]:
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
def _place(path: str) -> str:
    """A path in a form in which `in` finds a run of its folders."""
    return "/" + "".join(f"{split_key(folded(x))}/" for x in as_path(path).split("/") if x)


def _is_most(found: Iterable[object]) -> bool:
    votes = list(map(bool, found))
    return 2 * sum(votes) > len(votes)


class _Search:
    def __init__(self, source: Path) -> None:
        self.source, self.finder = source, PhotoFinder()
        home = source.parent
        is_apart = "annot" in home.name.lower() or home.name.lower() == "labels"
        self.root = str(home.parent if is_apart else home)

    @functools.cached_property
    def folders(self) -> dict[str, list[str]]:
        """Each folder, with its path's parts from the root."""
        found = {}
        for folder, inner, _ in os.walk(self.root, followlinks=True):
            parts = found[folder] = list(Path(folder).relative_to(self.root).parts)
            inner[:] = sorted(filter(is_visible, inner)) if len(parts) < _DEPTH else []
        return found

    def names_a_folder(self, column: Column) -> bool:
        names = {_place(os.path.basename(folder)) for folder in self.folders}
        return any(_place(os.path.basename(as_path(x).rstrip("/"))) in names for x in set(column))

    def _likely_folders(self) -> Iterator[list[str]]:
        """The source's own; those that it is named after; those called images or the like."""
        yield [str(self.source.parent)]
        yield from ([f for f in named if self._is_plain(f, 1)] for named in self._namesakes())
        yield [folder for folder in self.folders if self._is_plain(folder, 0)]

    def _is_plain(self, folder: str, other_parts: int) -> bool:
        parts = Path(os.path.relpath(folder, self.source.parent)).parts
        return sum(x.lower() not in (*PHOTO_FOLDERS, "..") for x in parts) <= other_parts

    def _namesakes(self) -> Iterator[list[str]]:
        """train_labels.csv means train/, though test/ may hold the same names."""
        stem = folded(self.source.stem)
        own = {stem, stem.partition("_")[2], *re.split(r"[\W_]", stem)} - set(PHOTO_FOLDERS)
        yield [f for f, parts in self.folders.items() if own & set(map(folded, parts))]
        if is_split(stem):
            yield [f for f, x in self.folders.items() if split_key(stem) in map(split_key, x)]

    def one_folder(self, names: list[str]) -> str | None:
        distinct = list(dict.fromkeys(names))
        sample = distinct[:: len(distinct) // _SAMPLE + 1]
        for folders in self._likely_folders():
            holding = [f for f in folders if _is_most(self.finder.find(f, n) for n in sample)]
            if holding:
                return self._only(holding, "its photos")
        return None

    def paths_in(self, folder: str, names: list[str]) -> list[str]:
        paths = {n: self.finder.find(folder, n) or os.path.join(folder, n) for n in set(names)}
        return [paths[name] for name in names]

    @functools.cached_property
    def _index(self) -> dict[str, list[str]]:
        """The folders that hold each folded name."""
        index = defaultdict(list)
        for folder in self.folders:
            for name in self.finder.photos_in(folder):
                index[name].append(folder)
        return index

    def each_by_name(
        self, names: list[str], clues: Sequence[Column], tags: Sequence[Column]
    ) -> list[str | None]:
        places = [self._folders_with(name) for name in names]
        for column in filter(self.names_a_folder, clues):
            repeats = len(set(zip(names, column, strict=True))) > len(set(names))
            # A user may have held out some of train/ by a column alone.
            if repeats or _has_doubles(places) or not all(map(is_split, set(column))):
                places = _narrowed(names, places, column, self.root)
        for namesakes in map(set, self._namesakes()):
            inside = [[folder for folder in own if folder in namesakes] for own in places]
            places = inside if _is_most(inside) and _has_doubles(places) else places
        for column in tags:
            places = _narrowed(names, places, column, self.root) if _has_doubles(places) else places
        return [
            self.finder.find(self._only(own, name), os.path.basename(name)) if own else None
            for name, own in zip(names, places, strict=True)
        ]

    def _folders_with(self, name: str) -> list[str]:
        before, base = os.path.split(os.path.normpath(name))
        folders = self._index.get(folded(base), [])
        return (
            [f for f in folders if folded(f).endswith("/" + folded(before))] if before else folders
        )

    def _only(self, folders: list[str], what: str) -> str:
        if len(folders) > 1 and len(set(map(os.path.realpath, folders))) > 1:
            raise UserError(
                f"{self.source}: {what} could be in any of {first_few(folders)}. "
                "Write each photo's folder before its name."
            )
        return folders[0]


def _has_doubles(places: list[list[str]]) -> bool:
    return any(len(own) > 1 for own in places)


def _narrowed(
    names: list[str], places: list[list[str]], column: Column, root: str
) -> list[list[str]]:
    """Each row's folders that its cell names, if the column is one of folders."""

    def is_named(folder: str, cell: str) -> bool:
        if folder == root:
            return cell in ("", ".") or _place(cell) == _place(os.path.basename(root))
        own = _place(folder.removeprefix(root))
        return bool(cell) and (_place(cell) in own or _place(cell).endswith(own))

    rows = zip(places, column, strict=True)
    agreeing = [[folder for folder in own if is_named(folder, cell)] for own, cell in rows]
    agreed = {name for name, own in zip(names, agreeing, strict=True) if own}
    found = {name for name, own in zip(names, places, strict=True) if own}
    return agreeing if 2 * len(agreed) >= len(found) else places
