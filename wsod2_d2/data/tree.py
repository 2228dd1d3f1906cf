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
_PACKED = (".xlsx", ".xls", ".ods", ".numbers", ".parquet")  # too costly to look into
_OPENING_BYTES = 1 << 16
_MOST_TAG_FILES = 20  # more only lengthen the message
_WORD = re.compile(r"""[^\s,;|"'<>/\\\[\]{}:=]+""")
_TELLING_WORDS = frozenset({"annotations", "file_name", "image_id"})
_NAME_AND_TAG = re.compile(r"^(\S+\.\w+)[ \t,;]+\S", re.MULTILINE)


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
        return not self.loose and not any(x.lower() in PHOTO_FOLDERS for x in self.photo_folders)

    @functools.cached_property
    def near(self) -> list[str]:
        """The other files in the root itself, or in its annotations/ or labels/."""
        places = ("", *LABEL_FOLDERS)
        return [p for p in self.others if self.relative(p.rpartition(os.sep)[0]).lower() in places]

    @functools.cached_property
    def stems(self) -> set[str]:
        """The photos', in lower case."""
        return {stem(path).lower() for path in self.photos}

    def is_sidecar(self, path: str) -> bool:
        """Whether it is named after a photo."""
        return stem(path).lower() in self.stems or is_photo(stem(path))

    def tag_files(self, paths: list[str]) -> list[Path]:
        """Those of `paths` that name photos. Licences, class lists and the like do not."""
        kinds = (*YAML, *TABLES, *_PACKED, ".json", ".xml")
        found = (Path(path) for path in paths if suffix(path) in kinds and self._may_tag(path))
        return list(itertools.islice(found, _MOST_TAG_FILES))

    def _may_tag(self, path: str) -> bool:
        kind = suffix(path)
        if kind in _PACKED:
            return True
        if kind in (".txt", ".xml") and self.is_sidecar(path):
            return False
        with open(path, "rb") as file:
            # Without the zeros, names also show in UTF-16, which its reader then refuses.
            text = file.read(_OPENING_BYTES).replace(b"\0", b"").decode(errors="replace")
        if not text and kind != ".txt":
            return True  # a failed export, which its reader reports
        if kind == ".txt":
            return any(map(is_photo, _NAME_AND_TAG.findall(text)))
        words = set(_WORD.findall(text.lstrip("\ufeff").lower()))
        if kind in YAML:
            return "names" in words
        named = words & self.stems
        # A short list of numbered classes shares a few numbers with numbered photos.
        is_numbering = all(map(str.isdecimal, named)) and len(named) <= len(self.photo_folders) + 1
        files = [word for word in words if is_photo(word)]
        has_files = len(files) > 1 or any(stem(file) in self.stems for file in files)
        return has_files or not is_numbering or not words.isdisjoint(_TELLING_WORDS)
