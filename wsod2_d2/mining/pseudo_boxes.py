"""Pseudo-boxes: a model's guesses at the boxes of a photo's tags, which another model learns."""

from dataclasses import dataclass, field

import numpy as np

from wsod2_d2.data.cache import Arrays
from wsod2_d2.data.records import Record


@dataclass(frozen=True)
class MinedBoxes:
    """One image's pseudo-boxes: a record's `mined`."""

    boxes: np.ndarray = field(default_factory=lambda: np.zeros((0, 4), np.float32))
    classes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    weights: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))
    folds: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))  # from 1
    masks: np.ndarray | None = None  # [N, H, W] on the feature map, for the fast recipe


def mined_classes(record: Record, found: Arrays) -> np.ndarray:
    """A mining rule names each box's class by its place among the photo's tags."""
    return np.array(record["tags"], np.int64)[found["tag_places"]]


def with_mined(record: Record, found: Arrays) -> Record:
    """A record to train on, with all of `found`'s boxes in the first fold at full weight."""
    classes = mined_classes(record, found)
    weights = np.ones(len(classes), np.float32)
    mined = MinedBoxes(found["boxes"], classes, weights, np.ones_like(classes), found.get("masks"))
    return record | {"mined": mined}
