"""Pseudo-boxes: a model's guesses at the boxes of a photo's tags, which another model learns."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from wsod2_d2.data.cache import Arrays
from wsod2_d2.data.records import Record, TrueBoxes


@dataclass(frozen=True)
class MinedBoxes:
    """One image's pseudo-boxes: a record's `mined`."""

    boxes: np.ndarray = field(default_factory=lambda: np.zeros((0, 4), np.float32))
    classes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    weights: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))
    folds: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))  # from 1
    masks: np.ndarray | None = None  # [N, H, W] on the feature map, for the fast recipe

    def of_classes(self, classes: Sequence[int] | np.ndarray) -> "MinedBoxes":
        kept = np.isin(self.classes, classes)
        arrays = {name: array[kept] for name, array in vars(self).items() if array is not None}
        return MinedBoxes(**arrays)


def mined_classes(record: Record, found: Arrays) -> np.ndarray:
    """A mining rule names each box's class by its place among the photo's tags."""
    return np.array(record["tags"], np.int64)[found["tag_places"]]


def with_mined(record: Record, found: Arrays) -> Record:
    """A record to train on, with all of `found`'s boxes in the first fold at full weight."""
    classes = mined_classes(record, found)
    weights = np.ones(len(classes), np.float32)
    mined = MinedBoxes(found["boxes"], classes, weights, np.ones_like(classes), found.get("masks"))
    return record | {"mined": mined}


def with_drawn(record: Record, guesses: Sequence[MinedBoxes] = ()) -> Record:
    """A record to train the fast recipe on: its drawn boxes, if any, and `guesses` for other tags.

    A box of weight 0 says that its class is in the photo, with objects that have no box. Boxes
    that bring no mask have an empty one.
    """
    drawn = record.get("drawn") or TrueBoxes.from_rows([])
    guessed = [label for guess in guesses for label in guess.classes]
    unboxed = sorted(set(record["tags"]).difference(drawn.classes, guessed))
    boxes = np.vstack([drawn.boxes, np.zeros((len(unboxed), 4)), *(x.boxes for x in guesses)])
    classes = np.array([*drawn.classes, *unboxed, *guessed], np.int64)
    weights = np.array([*~drawn.ignored, *[0] * len(unboxed), *[1] * len(guessed)], np.float32)
    masks, end = None, len(classes) - len(guessed)
    for guess in guesses:
        start, end = end, end + len(guess.classes)
        if guess.masks is not None:
            if masks is None:
                masks = np.zeros((len(classes), *guess.masks.shape[1:]), bool)
            masks[start:end] = guess.masks
    mined = MinedBoxes(boxes.astype(np.float32), classes, weights, np.ones_like(classes), masks)
    return record | {"mined": mined}
