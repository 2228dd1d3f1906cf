"""Names for files that are made from photos."""

import re
from collections.abc import Iterable, Iterator, Sequence

from wsod2_d2.data.listing import stem
from wsod2_d2.data.records import folded
from wsod2_d2.writers.disk_map import DiskMap

# What a list of names in a text file cannot hold, and a leading dot, which hides a file.
_UNWRITABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\\]|^[\s.#]|\s$")
_MOST_BYTES = 240  # of a file system's 255, which leaves room for a number and a suffix


def distinct_names(paths: Sequence[str] | DiskMap, taken: Iterable[str] = ()) -> Iterator[str]:
    """Each photo's own stem, numbered where a disk that ignores case would find two the same."""
    used, reserved, numbers = DiskMap(), DiskMap(), DiskMap()
    for name in taken:
        used[folded(name)] = True
    for own in map(_own_name, paths):
        reserved[folded(own)] = True
    for own in map(_own_name, paths):
        name = own
        # A number never takes the name that another photo already has.
        while used.get(folded(name)) or (name != own and reserved.get(folded(name))):
            numbers[own] = number = numbers.get(own, 1) + 1
            name = f"{own}-{number}"
        used[folded(name)] = True
        yield name


def _own_name(path: str) -> str:
    return _UNWRITABLE.sub("_", stem(path)).encode()[:_MOST_BYTES].decode(errors="ignore")
