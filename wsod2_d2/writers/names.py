"""Names for files that are made from photos."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from wsod2_d2.data.listing import stem
from wsod2_d2.data.records import folded

# What a list of names in a text file cannot hold, and a leading dot, which hides a file.
_UNWRITABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\\]|^[\s.#]|\s$")
_MOST_BYTES = 240  # of a file system's 255, which leaves room for a number and a suffix


def distinct_names(paths: Sequence[str], taken: Iterable[str] = ()) -> list[str]:
    """Each photo's own stem, numbered where a disk that ignores case would find two the same."""
    stems = (_UNWRITABLE.sub("_", stem(path)) for path in paths)
    wanted = [own.encode()[:_MOST_BYTES].decode(errors="ignore") for own in stems]
    used, reserved = set(map(folded, taken)), set(map(folded, wanted))
    names = []
    repeats: Counter[str] = Counter()
    for own in wanted:
        name = own
        # A number never takes the name that another photo already has.
        while folded(name) in used or (name != own and folded(name) in reserved):
            repeats[own] += 1
            name = f"{own}-{repeats[own] + 1}"
        used.add(folded(name))
        names.append(name)
    return names
