"""What lies under a folder, and which of its files could tag the photos."""

import functools
import itertools
import os
import re
from dataclasses import dataclass
from pathlib import Path

from wsod2_d2.data.finding import LABEL_FOLDERS, PHOTO_FOLDERS, files_under, is_photo, suffix
from wsod2_d2.data.listing import stem

YAML = (".yaml", ".yml")
TABLES = (".csv", ".tsv", ".txt", ".jsonl", ".xlsx")
DELIMITERS = ",;\t|"
UNREAD_TABLES = (".xls", ".ods", ".numbers", ".parquet")
_OPENING_BYTES = 1 << 16
_WORD = re.compile(r"""[^\s,;|"'<>/\\\[\]{}:=]+""")
# An annotation file may name its first photo long after its opening.
_ANNOTATION_WORDS = frozenset({"annotations", "file_name", "image_id"})
_NAME_AND_TAG = re.compile(r"^(\S+\.\w+)[ \t,;]+\S", re.MULTILINE)
# How a photo's own file of labels shows: YOLO's holds numbers only, where a caption has words.
_LABELS = {".txt": re.compile(r"\A[\d\s.eE+-]*(\n|\Z)"), ".json": re.compile(r'"label"\s*:')}


@dataclass(frozen=True)
class Tree:
    root: Path
    photos: list[str]
    others: list[str]

    @classmethod
    def of(cls, root: Path) -> "Tree":
        photos: list[str] = []
        others: list[str] = []
        for path in files_under(root):
            (photos if is_photo(path) else others).append(path)
        return cls(root, photos, others)

    def inside(self, name: str) -> "Tree":
        start = f"{self.root / name}{os.sep}"
        files = ([p for p in paths if p.startswith(start)] for paths in (self.photos, self.others))
        return Tree(self.root / name, *files)

    def relative(self, path: str) -> str:
        return path[len(str(self.root)) :].lstrip(os.sep)

    @functools.cached_property
    def by_folder(self) -> dict[str, list[str]]:
        """The photos by their folder, from the root."""
        groups = itertools.groupby(self.photos, lambda path: path.rpartition(os.sep)[0])
        return {self.relative(folder): list(photos) for folder, photos in groups}

    @property
    def loose(self) -> list[str]:
        return self.by_folder.get("", [])

    @functools.cached_property
    def photo_folders(self) -> list[str]:
        """The root's own subfolders that hold photos, at any depth."""
        return list(dict.fromkeys(path.partition(os.sep)[0] for path in self.by_folder if path))

    @property
    def may_be_classes(self) -> bool:
        """Whether every photo is in a subfolder, and none of those is called images or the like."""
        return not self.loose and not any(x.lower() in PHOTO_FOLDERS for x in self.photo_folders)

    @functools.cached_property
    def top_files(self) -> list[str]:
        """The other files in the root itself, or in its annotations/ or labels/."""
        places = ("", *LABEL_FOLDERS)
        return [p for p in self.others if self.relative(p.rpartition(os.sep)[0]).lower() in places]

    @functools.cached_property
    def stems(self) -> set[str]:
        """The photos' names without their suffixes, in lower case."""
        return {stem(path).lower() for path in self.photos}

    def is_sidecar(self, path: str) -> bool:
        """Whether it is named after a photo, as a.xml or a.jpg.json is."""
        return stem(path).lower() in self.stems or is_photo(stem(path))

    def sidecars(self, kind: str) -> list[str]:
        return [path for path in self.others if suffix(path) == kind and self.is_sidecar(path)]

    def has_label_files(self, kind: str) -> bool:
        """Whether photos have their own `.txt` or `.json` files of labels."""
        return any(_LABELS[kind].search(_opening(path)) for path in self.sidecars(kind))

    def tag_files(self, paths: list[str]) -> list[Path]:
        """Those of `paths` that may tag the photos. Licences, class lists and the like do not."""
        return [Path(path) for path in paths if self._may_tag(path)]

    def _may_tag(self, path: str) -> bool:
        kind = suffix(path)
        if "submission" in stem(path).lower():
            return False  # a contest's sample, whose tags are made up
        if kind in (".xlsx", *UNREAD_TABLES):
            return True  # compressed, so its opening tells nothing
        if kind in (".txt", ".xml", ".json") and self.is_sidecar(path):
            return False
        if kind not in (*YAML, *TABLES, ".json", ".xml"):
            return False
        text = _opening(path)
        if kind == ".txt":
            rows = sum(map(is_photo, _NAME_AND_TAG.findall(text)))
            return 2 * rows > len(text.strip().splitlines())
        words = set(_WORD.findall(text.lower()))
        if kind in YAML:
            return "names" in words
        if kind in (".csv", ".tsv") and not any(delimiter in text for delimiter in DELIMITERS):
            return False  # a bare list
        return self._names_photos(words) or not words.isdisjoint(_ANNOTATION_WORDS)

    def _names_photos(self, words: set[str]) -> bool:
        files = [word for word in words if is_photo(word)]
        if len(files) > 1 or any(stem(file) in self.stems for file in files):
            return True
        # A list of numbered classes shares a few numbers with numbered photos.
        ids = words & self.stems
        return not all(map(str.isdecimal, ids)) or len(ids) > len(self.photo_folders) + 1


def _opening(path: str) -> str:
    """Without the zeros, names also show in UTF-16, which the file's reader then refuses."""
    with open(path, "rb") as file:
        return file.read(_OPENING_BYTES).replace(b"\0", b"").decode("utf-8-sig", "replace")
