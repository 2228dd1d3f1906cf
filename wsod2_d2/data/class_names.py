"""From the tags as a source spells them to its classes."""

import os
import re
from collections.abc import Collection

from wsod2_d2.data.listing import Listing, first_few, yes_or_no
from wsod2_d2.data.records import ReadOptions, folded, tidy
from wsod2_d2.errors import UserError

MAX_CLASSES = 10_000
_MAY_MEAN_NOTHING = re.compile(
    r"empty|blank|none|backgrounds?|negatives?|nothing|#?n/a|na|nan|null|set\(\)|\?+|"
    r"no ?(object|label|tag|class|animal|finding)s?|un(label+ed|tagged|sorted|classified)|"
)
_NOT_TEXT = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def tag_key(option: str) -> str:
    """What an option's value names. A shell completes a folder to `photos/empty/`."""
    is_path = option.endswith("/") or ("/" in option and os.path.isdir(option))
    return folded(os.path.basename(option.rstrip("/")) if is_path else option)


def classes_of(
    name: str, listing: Listing, options: ReadOptions
) -> tuple[list[str], dict[str, int | None]]:
    """The classes, and each spelling's class number, which is None for a negative."""
    negatives, keep = (set(map(tag_key, names)) for names in (options.negatives, options.keep))
    if both := negatives & keep:
        raise UserError(f"{first_few(sorted(both))} cannot be both a negative and a class to keep.")
    example = {mark.name: photo.path for photo in listing.photos for mark in photo.marks}
    spellings: dict[str, list[str]] = {}
    for spelling in [*listing.classes, *sorted(example, key=folded)]:
        if folded(spelling) not in negatives:
            spellings.setdefault(folded(spelling), []).append(spelling)
    if len(spellings) > MAX_CLASSES:
        raise UserError(f"{name} has {len(spellings):,} classes; the limit is {MAX_CLASSES:,}.")
    # What someone has drawn a box around is an object, even if it is called no_helmet.
    denials = set() if listing.has_boxes else _denials(spellings)
    for spelling, photo in example.items():
        key = folded(spelling)
        if not key or _NOT_TEXT.search(key):
            raise UserError(f"{name}: {spelling!r}, the tag of {photo}, is not a readable name.")
        doubtful = key in denials or _MAY_MEAN_NOTHING.fullmatch(_words(key))
        if doubtful and key not in negatives and key not in keep:
            raise UserError(
                f"{name}: is {tidy(spelling)!r} a class? It is the tag of {photo}.\n"
                f"If it means no object, pass --negatives={key!r} (WSOD.DATA.NEGATIVES).\n"
                f"If it is a class, pass --keep-class={key!r} (WSOD.DATA.KEEP_CLASSES).\n"
                "If it means that nobody has looked yet, take those photos out."
            )
    groups = list(spellings.values())
    classes = [tidy(group[0]) for group in groups]
    # A source that writes both Dog and dog means nothing by its capitals.
    if any(len(set(map(tidy, group))) > 1 for group in groups):
        classes = [min(tidy(spelling).lower() for spelling in group) for group in groups]
    numbers = {spelling: index for index, group in enumerate(groups) for spelling in group}
    return classes, {spelling: numbers.get(spelling) for spelling in example}


def _words(key: str) -> str:
    return tidy(re.sub(r"[_-]", " ", key))


def _denials(keys: Collection[str]) -> set[str]:
    """`no_fire` beside `fire`, and the no of a set that has only yes and no."""
    if {yes_or_no(key) for key in keys} == {True, False}:
        return {key for key in keys if not yes_or_no(key)}
    denied = {f"{no} {_words(key)}" for key in keys for no in ("no", "non", "not")}
    return {key for key in keys if _words(key) in denied}
