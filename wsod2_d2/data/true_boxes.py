"""True boxes, moved from the picture that they were drawn on to the upright photo."""

import functools
from collections import UserDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wsod2_d2.data.images import QUARTER_TURNS, Photo
from wsod2_d2.data.listing import FRACTIONS, Frame, ListedPhoto
from wsod2_d2.data.records import TrueBoxes
from wsod2_d2.errors import UserError

_OVERHANG = 1.05  # a box drawn by hand may end a little past the picture's edge
# EXIF orientations that mirror x and y, after the quarter turns have swapped them.
_MIRRORS_X, _MIRRORS_Y = (2, 3, 6, 7), (3, 4, 7, 8)
_SHRUNK = 0.8  # a photo under this share of its stated side is clearly smaller
_TELLING_PHOTOS = 20  # so many photos' boxes do not all lie in the top left corner by chance


class LazyTruth(UserDict):
    """Made on first use, since it opens every photo, and most callers want the tags alone."""

    def __init__(self, make: Callable[[], dict[Any, TrueBoxes]]) -> None:
        self._make = make

    @functools.cached_property
    def data(self) -> dict[Any, TrueBoxes]:  # type: ignore[override]
        truth = self._make()
        del self._make  # it holds all that the reader listed
        return truth


@dataclass(frozen=True)
class _Drawn:
    """One photo's boxes, in the source's own coordinates."""

    photo: Photo
    boxes: np.ndarray
    frame: Frame | None

    def size(self, upright: bool) -> Frame:
        height, width = self.photo.size
        swapped = not upright and self.photo.orientation in QUARTER_TURNS
        return (width, height) if swapped else (height, width)

    def lies_within(self, frame: Frame) -> bool:
        return bool((self.boxes[:, 2:] <= _OVERHANG * np.array(frame[::-1])).all())

    def fits(self, upright: bool) -> bool:
        """Whether the boxes could be on the upright picture, or on the one that the file stores."""
        size = self.size(upright)
        if self.frame is None:
            return self.lies_within(size)
        if self.frame == FRACTIONS:
            return True
        if self.frame == size:
            # A tool may state the size from before the rotation, and draw after it.
            return self.photo.orientation not in QUARTER_TURNS or self.lies_within(size)
        resized = self.frame != self.size(not upright) and _same_shape(self.frame, size)
        return resized and self.lies_within(self.frame)

    def error(self, cause: str) -> UserError:
        height, width = self.photo.size
        return UserError(
            f"{self.photo.path} is {width} x {height} when upright, and {cause}.\n"
            "Use the photos that the boxes were drawn on, or correct the annotations. "
            "To do without DATA's boxes, pass --tags-only (WSOD.DATA.TAGS_ONLY)."
        )


def true_boxes(photos: dict[Any, ListedPhoto], number: dict[str, int]) -> dict[Any, TrueBoxes]:
    """By image id. `number` gives each tag's class."""
    truth, drawn = {}, {}
    for image_id, listed in photos.items():
        marks = [mark for mark in listed.marks if mark.box and mark.name in number]
        objects = TrueBoxes.from_rows([(m.box, number[m.name], m.ignored) for m in marks])
        truth[image_id], photo = objects, Photo(listed.path)
        if marks and _opens(photo) and (photo.orientation != 1 or listed.frame != photo.size):
            drawn[image_id] = _Drawn(photo, objects.boxes, listed.frame)
    _check_not_already_scaled(drawn.values())
    # A half turn keeps the size, so such a photo follows those that show how the tool worked.
    seen_upright = {x.fits(True) for x in drawn.values() if x.fits(True) != x.fits(False)}
    for image_id, own in drawn.items():
        truth[image_id] = replace(
            truth[image_id], boxes=_moved(own, _is_upright(own, seen_upright))
        )
    return truth


def _opens(photo: Photo) -> bool:
    """One that does not is reported later, with every other bad photo."""
    try:
        return bool(photo.size)
    except UserError:
        return False


def _same_shape(a: Frame, b: Frame) -> bool:
    """To within the pixel that resizing rounds off."""
    return abs(a[0] * b[1] - a[1] * b[0]) <= max(a) + max(b)


def _check_not_already_scaled(drawn: Iterable[_Drawn]) -> None:
    shrunk = [x for x in drawn if x.frame and max(x.photo.size) < _SHRUNK * max(x.frame)]
    if len(shrunk) >= _TELLING_PHOTOS and all(x.lies_within(x.photo.size) for x in shrunk):
        raise shrunk[0].error("its stated size is larger, yet all boxes would fit it unscaled")


def _is_upright(drawn: _Drawn, seen_upright: set[bool]) -> bool:
    """Whether it was drawn on upright. `seen_upright` has the answers that other photos gave."""
    upright, stored = drawn.fits(True), drawn.fits(False)
    if upright != stored:
        return upright
    if drawn.frame and not upright:
        height, width = drawn.frame
        raise drawn.error(
            f"its stated size is {width:g} x {height:g}, but its boxes do not scale to it: "
            "it may have been cropped, padded, stretched or turned"
        )
    if drawn.photo.orientation == 1:
        return True
    if len(seen_upright) > 1:
        raise drawn.error("its boxes could have been drawn before or after its EXIF rotation")
    return seen_upright != {False}


def _moved(drawn: _Drawn, upright: bool) -> np.ndarray:
    size = np.array(drawn.size(upright)[::-1] * 2)
    boxes = drawn.boxes * (size / (drawn.frame[::-1] * 2)) if drawn.frame else drawn.boxes
    if drawn.frame is None and (boxes[:, :2] >= size[:2]).any():
        raise drawn.error("one of its boxes lies outside it")
    if upright:
        return boxes
    orientation, (height, width) = drawn.photo.orientation, drawn.photo.size
    x1, y1, x2, y2 = boxes[:, [1, 0, 3, 2]].T if orientation in QUARTER_TURNS else boxes.T
    if orientation in _MIRRORS_X:
        x1, x2 = width - x2, width - x1
    if orientation in _MIRRORS_Y:
        y1, y2 = height - y2, height - y1
    return np.column_stack([x1, y1, x2, y2])
