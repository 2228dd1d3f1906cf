"""Integral tables, and the interface of a cue that answers any box from them."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from wsod2_d2.ops.boxes import Size, to_pixels

Maps = dict[str, np.ndarray]


class Cue(ABC):
    """`make_maps` is the slow part, and its result is small enough to store. The constructor
    builds tables from it, and `measure` takes a few look-ups a box."""

    version: ClassVar[int] = 1  # raise it when the maps change, so that the cache makes them again
    bounded: ClassVar[bool] = True  # whether `measure` stays within [0, 1]
    size: Size  # of the grid that `measure` takes its boxes on

    @staticmethod
    @abstractmethod
    def make_maps(image: np.ndarray) -> Maps:
        """From an [H, W, 3] RGB image."""

    @abstractmethod
    def __init__(self, maps: Maps) -> None: ...

    @abstractmethod
    def measure(self, boxes: np.ndarray) -> np.ndarray:
        """[N, 4] whole-pixel boxes inside the grid -> [N]. An empty box scores 0."""


def integral(values: np.ndarray) -> np.ndarray:
    """[H, W, ...] -> [H + 1, W + 1, ...], where table[y, x] is the sum of values[:y, :x]."""
    dtype = np.float64 if values.dtype.kind == "f" else np.int32
    table = np.zeros((values.shape[0] + 1, values.shape[1] + 1, *values.shape[2:]), dtype)
    np.cumsum(values, axis=1, dtype=dtype, out=table[1:, 1:])
    for y in range(2, len(table)):  # several times faster than cumsum down the rows
        table[y] += table[y - 1]
    return table


def box_sums(table: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    x1, y1, x2, y2 = boxes.T
    return table[y2, x2] - table[y1, x2] - table[y2, x1] + table[y1, x1]


def resized(boxes: np.ndarray, factor: float, size: Size) -> np.ndarray:
    """Boxes with their sides multiplied by `factor` about their centres, kept on the grid."""
    margins = (boxes[:, 2:] - boxes[:, :2]) * (factor - 1) / 2
    return to_pixels(boxes + np.hstack([-margins, margins]), size)
