"""One folder a class."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable
from pathlib import Path

from wsod2_d2.data.finding import photos_under, subfolders
from wsod2_d2.data.images import file_digest
from wsod2_d2.data.listing import ListedPhoto, Listing, Mark

_TAIL_BYTES = 1024


def read_class_folders(root: Path) -> Listing:
    found = {folder.name: photos_under(folder) for folder in subfolders(root)}
    tags = {path: name for name, paths in found.items() for path in paths}
    first_copy = {path: group[0] for group in _copies(tags) for path in group}
    return Listing(
        [ListedPhoto(first_copy.get(path, path), [Mark(name)]) for path, name in tags.items()],
        warnings=[f"{root / name} holds no photos." for name, paths in found.items() if not paths],
    )


def _copies(tags: dict[str, str]) -> list[list[str]]:
    """Equal files that lie in different classes. Cheap tests come first, so few are read whole."""
    groups = [[path for path in tags if os.path.isfile(path) and os.access(path, os.R_OK)]]
    tests: list[Callable[[str], Hashable]] = [os.path.getsize, _tail, file_digest]
    for test in tests:
        alike = defaultdict(list)
        for index, group in enumerate(groups):
            for path in group:
                # Empty files are each a fault to report, not copies of one picture.
                if value := test(path):
                    alike[index, value].append(path)
        groups = [group for group in alike.values() if len({tags[path] for path in group}) > 1]
    return groups


def _tail(path: str) -> int:
    with open(path, "rb") as file:
        file.seek(max(os.path.getsize(path) - _TAIL_BYTES, 0))
        return hash(file.read())
