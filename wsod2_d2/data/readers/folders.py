"""One folder a class."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable

from wsod2_d2.data.finding import subfolders
from wsod2_d2.data.images import file_digest
from wsod2_d2.data.listing import ListedPhoto, Listing, Mark, first_few
from wsod2_d2.data.tree import Tree
from wsod2_d2.errors import UserError

_TAIL_BYTES = 1024


def read_class_folders(tree: Tree, level: int) -> Listing:
    """`level` is 1 for the root's own subfolders, 2 for theirs, and 0 where it is not known."""
    level = level or _only_level(tree)
    tags: dict[str, str] = {}
    for folder, photos in tree.by_folder.items():
        parts = folder.split(os.sep)
        if not 0 < level <= len(parts):
            raise UserError(f"{photos[0]} is in no folder at --class-level {level}.")
        tags |= dict.fromkeys(photos, parts[level - 1])
    first_copy = {path: group[0] for group in _copies(tags) for path in group}
    empty = [folder for folder in subfolders(tree.root) if folder.name not in tree.photo_folders]
    return Listing(
        [ListedPhoto(first_copy.get(path, path), [Mark(name)]) for path, name in tags.items()],
        warnings=[f"{folder} holds no photos." for folder in empty],
    )


def _only_level(tree: Tree) -> int:
    """north/cat/ may be a site and its class, and cat/2024/ a class and its year."""
    names: dict[int, dict[str, None]] = defaultdict(dict)
    photos: dict[int, int] = defaultdict(int)
    for folder, own in tree.by_folder.items():
        for level, name in enumerate(folder.split(os.sep), 1):
            names[level][name] = None
            photos[level] += len(own)
    rivals = [
        level
        for level, own in names.items()
        if len(own) > 1 and own != names[1] and 2 * photos[level] >= len(tree.photos)
    ]
    if rivals:
        choices = [f"--class-level {x} reads {first_few(names[x])}" for x in [1, *rivals]]
        raise UserError("\n  ".join([f"{tree.root}: which folders are the classes?", *choices]))
    return 1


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
