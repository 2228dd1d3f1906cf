"""What a reader found, in the source's own order and spelling."""

import functools
import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from wsod2_d2.data.records import ApRule

_YES, _NO = ("true", "yes", "y", "x", "present"), ("false", "no", "n", "absent")

Box = tuple[float, ...]  # x1 y1 x2 y2, 0-based, exclusive maxima
Frame = tuple[float, float]  # the height and width of the picture that boxes were drawn on
FRACTIONS: Frame = (1, 1)  # for boxes that are shares of the photo's sides


class Mark(NamedTuple):
    """A tag, or an object."""

    name: str
    box: Box | None = None
    ignored: bool = False  # difficult or crowd


class ListedPhoto(NamedTuple):
    path: str
    marks: list[Mark]
    image_id: Any = None  # where the source gives one
    frame: Frame | None = None  # likewise
    absent: tuple[str, ...] = ()  # classes that someone looked for, and did not find


@dataclass(frozen=True)
class Listing:
    photos: list[ListedPhoto]
    ap_rule: ApRule = "area"
    classes: Sequence[str] = ()  # only where their numbering must be kept
    warnings: list[str] = field(default_factory=list)
    columns: frozenset[str] = frozenset()  # a table's headers, folded

    @property
    def has_boxes(self) -> bool:
        return any(mark.box for photo in self.photos for mark in photo.marks)


def real_box(x1: float, y1: float, x2: float, y2: float) -> Box | None:
    """None for a box without area, which is how people write a tag where a box is required."""
    if not math.isfinite(x1 + y1 + x2 + y2):
        raise ValueError("a corner is not a number")
    return (x1, y1, x2, y2) if x2 > x1 and y2 > y1 else None


def stated_frame(height: Any, width: Any) -> Frame | None:
    """None where the size is left out, or is 0, as tools write it when they do not know."""
    try:
        frame = float(height), float(width)
    except (TypeError, ValueError, OverflowError):
        return None
    return frame if 1 < frame[0] * frame[1] < math.inf and frame[0] > 0 else None


def number_in(text: str) -> float | None:
    """Yes is 1, and no is 0."""
    if text.lower() in _YES + _NO:
        return float(text.lower() in _YES)
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return None


@functools.lru_cache(maxsize=1024)
def yes_or_no(text: str) -> bool | None:
    number = number_in(text)
    return bool(number) if number in (0, 1) else None


def first_few(names: Iterable[Any], most: int = 5) -> str:
    """The first few, for a message."""
    every = [str(name) for name in names]
    shown = ", ".join(every[:most])
    return f"{shown} and {len(every) - most} more" if len(every) > most else shown


def stem(path: str) -> str:
    return os.path.splitext(path.rpartition(os.sep)[2])[0]
