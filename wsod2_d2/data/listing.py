"""What a reader found, in the source's own order and spelling, and its assembly into a data set."""

import math
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from wsod2_d2.data.records import ApRule, ReadOptions, TaggedDataset, TrueBoxes, folded, tidy
from wsod2_d2.errors import UserError

MAX_CLASSES = 10_000
_MAY_MEAN_NOTHING = frozenset(
    {"empty", "blank", "none", "background", "backgrounds", "__background__", "_background_"}
    | {"negative", "negatives", "nothing", "no object", "n/a", "#n/a", "na", "nan", "null", "-"}
)
_NOT_TEXT = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")

Box = tuple[float, ...]  # x1 y1 x2 y2, 0-based, exclusive maxima


class Mark(NamedTuple):
    """A tag, or an object."""

    name: str
    box: Box | None = None
    ignored: bool = False  # difficult or crowd


class ListedPhoto(NamedTuple):
    path: str
    marks: list[Mark]
    image_id: Any = None  # where the source gives one


@dataclass(frozen=True)
class Listing:
    photos: list[ListedPhoto]
    ap_rule: ApRule = "area"
    classes: Sequence[str] = ()  # only where their numbering must be kept
    warnings: list[str] = field(default_factory=list)


# A source's splits, each read when called. One without splits has the single key WHOLE.
Splits = dict[str, Callable[[], Listing]]
WHOLE = ""


def real_box(x1: float, y1: float, x2: float, y2: float) -> Box | None:
    """None for a box without area, which is how people write a tag where a box is required."""
    if not math.isfinite(x1 + y1 + x2 + y2):
        raise ValueError("a corner is not a number")
    return (x1, y1, x2, y2) if x2 > x1 and y2 > y1 else None


def first_few(names: Iterable[Any], most: int = 5) -> str:
    """The first few, for a message."""
    every = [str(name) for name in names]
    return ", ".join(every[:most]) + f" and {len(every) - most} more" * (len(every) > most)


def assemble(name: str, listing: Listing, options: ReadOptions) -> TaggedDataset:
    """Sorted, so that the same photos and tags give the same data set in any format."""
    photos = _merged(listing.photos)
    if not photos:
        raise UserError(f"{name} lists no photos.")
    classes, number = _classes(name, listing, options)
    ids = _image_ids(name, photos)
    has_boxes = any(mark.box and mark.name in number for photo in photos for mark in photo.marks)
    records, truth = [], {}
    # By file name first: folders are what differs between formats.
    for index in sorted(range(len(photos)), key=lambda i: (stem(photos[i].path), photos[i].path)):
        marks = [mark for mark in photos[index].marks if mark.name in number]
        records.append(
            {
                "file_name": photos[index].path,
                "image_id": ids[index],
                "tags": sorted({number[mark.name] for mark in marks if not mark.ignored}),
                "position": (index, len(photos)),
            }
        )
        if has_boxes:
            rows = [(mark.box, number[mark.name], mark.ignored) for mark in marks if mark.box]
            truth[ids[index]] = TrueBoxes.from_rows(rows)
    return TaggedDataset(name, classes, records, truth, listing.ap_rule, tuple(listing.warnings))


def stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def _merged(photos: list[ListedPhoto]) -> list[ListedPhoto]:
    """One entry a file. Photos that the source tells apart by id stay apart."""
    merged: dict[tuple[str, Any], ListedPhoto] = {}
    for photo in photos:
        path = os.path.abspath(photo.path)
        entry = merged.setdefault((path, photo.image_id), ListedPhoto(path, [], photo.image_id))
        entry.marks.extend(photo.marks)
    return list(merged.values())


def _image_ids(name: str, photos: list[ListedPhoto]) -> list[Any]:
    if photos[0].image_id is not None:
        ids = [photo.image_id for photo in photos]
        if repeated := [image_id for image_id, count in Counter(ids).items() if count > 1]:
            raise UserError(
                f"{name}: photos share the id {first_few(repeated)}. Give each its own."
            )
        return ids
    stems = [stem(photo.path) for photo in photos]
    if len(set(stems)) == len(stems):
        return stems
    shared = os.path.commonprefix([photo.path for photo in photos]).rfind(os.sep) + 1
    return [photo.path[shared:].replace(os.sep, "/") for photo in photos]


def _classes(name: str, listing: Listing, options: ReadOptions) -> tuple[list[str], dict[str, int]]:
    """The classes, and the class number of each spelling that is not a negative's."""
    negatives, keep = ({folded(x) for x in names} for names in (options.negatives, options.keep))
    if both := negatives & keep:
        raise UserError(f"{first_few(sorted(both))} cannot be both a negative and a class to keep.")
    example = {mark.name: photo.path for photo in listing.photos for mark in photo.marks}
    spellings: dict[str, list[str]] = {}
    for spelling in [*listing.classes, *sorted(example, key=folded)]:
        if folded(spelling) not in negatives:
            spellings.setdefault(folded(spelling), []).append(spelling)
    if len(spellings) > MAX_CLASSES:
        raise UserError(f"{name} has {len(spellings):,} classes; the limit is {MAX_CLASSES:,}.")
    for spelling, photo in example.items():
        key = folded(spelling)
        if not key or _NOT_TEXT.search(key):
            raise UserError(f"{name}: {spelling!r}, the tag of {photo}, is not a readable name.")
        if key in _MAY_MEAN_NOTHING and key not in negatives and key not in keep:
            raise UserError(
                f"{name}: is {tidy(spelling)!r} a class? It is the tag of {photo}.\n"
                f"If it means no object, pass --negatives={key!r} (WSOD.DATA.NEGATIVES).\n"
                f"If it is a class, pass --keep-class={key!r} (WSOD.DATA.KEEP_CLASSES)."
            )
    groups = list(spellings.values())
    classes = [tidy(group[0]) for group in groups]
    # A source that writes both Dog and dog means nothing by its capitals.
    if any(len(set(map(tidy, group))) > 1 for group in groups):
        classes = [min(tidy(spelling).lower() for spelling in group) for group in groups]
    return classes, {spelling: index for index, group in enumerate(groups) for spelling in group}
