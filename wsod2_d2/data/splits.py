"""The names of splits."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

from wsod2_d2.data.listing import Listing

T = TypeVar("T")

# A source's splits, each read when called. One without splits has the single key WHOLE.
Splits = dict[str, Callable[[], Listing]]
WHOLE = ""
USUAL_SPLITS = ("train", "val", "test", "trainval")
_SPLIT_WORD = re.compile(
    r"(?<![a-z])(trainval|train|val|test)(?:ing|id|idation)?(?:set|data|images)?(?![a-z])"
)


def split_key(name: str) -> str:
    """`Training_set` and `train2017` give `train`. Any other name gives itself, in lower case."""
    words = set(_SPLIT_WORD.findall(name.lower()))
    return words.pop() if len(words) == 1 else name.lower()


def is_split(name: str) -> bool:
    return split_key(name) in USUAL_SPLITS


def by_split(named: Mapping[str, T]) -> dict[str, T]:
    """Under their keys, except where two would share one, as train2014 and train2017 do."""
    uses = Counter(map(split_key, named))
    return {split_key(n) if uses[split_key(n)] == 1 else n.lower(): x for n, x in named.items()}


def split_folders(folders: Collection[str]) -> dict[str, str]:
    """Those that are splits, by their keys. Among other folders, a lone `train` is the vehicle.

    Names that only contain a split's word, as `test_tube` does, must be half of all the folders.
    """
    named = [name for name in folders if is_split(name)]
    if 2 * len(named) < len(folders):
        named = [name for name in named if _SPLIT_WORD.fullmatch(name.lower())]
    are_splits = len(set(map(split_key, named))) >= min(len(folders), 2)
    return by_split({name: name for name in named}) if are_splits else {}


def training_split(splits: Collection[str]) -> str | None:
    if len(splits) == 1:
        return next(iter(splits))
    return next((split for split in ("trainval", "train") if split in splits), None)
