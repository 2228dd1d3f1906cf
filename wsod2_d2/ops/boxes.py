"""Box geometry on the host."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numba import njit
from torch import Tensor

Size = tuple[int, int]  # height, width
Array = TypeVar("Array", np.ndarray, Tensor)


@njit(cache=True, nogil=True, inline="always")
def iou(a: np.ndarray, i: int, b: np.ndarray, j: int) -> float:
    """Of a[i] and b[j], for use in compiled loops."""
    width = max(min(a[i, 2], b[j, 2]) - max(a[i, 0], b[j, 0]), 0.0)
    height = max(min(a[i, 3], b[j, 3]) - max(a[i, 1], b[j, 1]), 0.0)
    shared = width * height
    both = (a[i, 2] - a[i, 0]) * (a[i, 3] - a[i, 1]) + (b[j, 2] - b[j, 0]) * (b[j, 3] - b[j, 1])
    return shared / max(both - shared, 1e-12)


@njit(cache=True, nogil=True)
def pairwise_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """[N, 4] and [M, 4] -> [N, M]."""
    ious = np.empty((len(a), len(b)))
    for i in range(len(a)):
        for j in range(len(b)):
            ious[i, j] = iou(a, i, b, j)
    return ious


def nearest(boxes: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each box, the first target that it overlaps most, and that IoU."""
    ious = pairwise_iou(boxes, targets)
    closest = ious.argmax(axis=1)
    return closest, ious[np.arange(len(boxes)), closest]


@njit(cache=True, nogil=True)
def _suppress(boxes: np.ndarray, order: np.ndarray, threshold: float, limit: int) -> np.ndarray:
    kept = np.empty(min(limit, len(order)), np.int64)
    count = 0
    for candidate in order:
        if count == len(kept):
            break
        for k in range(count):
            if iou(boxes, candidate, boxes, kept[k]) > threshold:
                break
        else:
            kept[count] = candidate
            count += 1
    return kept[:count]


def best_first(scores: np.ndarray) -> np.ndarray:
    """Indices by falling score. Equal scores keep their order."""
    return np.argsort(-scores, kind="stable")


def nms(
    boxes: np.ndarray, scores: np.ndarray, threshold: float, limit: int | None = None
) -> np.ndarray:
    """Indices kept by greedy suppression of IoU over `threshold`, best first, `limit` at most."""
    return _suppress(boxes, best_first(scores), threshold, len(boxes) if limit is None else limit)


def areas(boxes: Array) -> Array:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def shares_inside(inner: np.ndarray, outer: np.ndarray) -> np.ndarray:
    """[N, 4] and [M, 4] -> [N, M]: the share of each inner box's area that is in each outer one."""
    ious, sizes = pairwise_iou(inner, outer), areas(inner)
    return ious / (1 + ious) * np.add.outer(sizes, areas(outer)) / sizes[:, None].clip(min=1e-12)


def whole_frame(size: Size) -> np.ndarray:
    return np.array([0, 0, size[1], size[0]], np.float32)


def clip(boxes: np.ndarray, size: Size) -> np.ndarray:
    return np.clip(boxes, 0, np.array(size[::-1] * 2, boxes.dtype))


def rescale(boxes: np.ndarray, source: Size, target: Size) -> np.ndarray:
    """Move boxes from an image of size `source` to the same image at size `target`."""
    return (boxes * np.divide(target[::-1] * 2, source[::-1] * 2)).astype(np.float32)


def to_pixels(boxes: np.ndarray, size: Size) -> np.ndarray:
    """Corners rounded and clipped to the pixel grid. A corner that is not a number becomes 0."""
    return np.rint(clip(np.nan_to_num(boxes), size)).astype(np.int64)


@dataclass(frozen=True)
class View:
    """How the network sees a photo: resized, and perhaps mirrored."""

    original: Size
    size: Size
    flipped: bool = False

    def apply(self, boxes: np.ndarray) -> np.ndarray:
        return self._mirror(rescale(boxes, self.original, self.size))

    def undo(self, boxes: np.ndarray) -> np.ndarray:
        return rescale(self._mirror(boxes), self.size, self.original)

    def _mirror(self, boxes: np.ndarray) -> np.ndarray:
        if not self.flipped:
            return boxes
        mirrored = boxes.copy()
        mirrored[..., 0::2] = self.size[1] - boxes[..., 2::-2]
        return mirrored
