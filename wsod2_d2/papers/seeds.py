"""Choosing seed boxes for an image's tags, from the previous branch's scores."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numba import njit

from wsod2_d2.ops.boxes import best_first, iou, nms

# boxes [R, 4], one class's scores [R] -> indices of that class's seeds
SeedRule = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Seeds(NamedTuple):
    """Best first, so that a proposal equally near two seeds follows the better one."""

    indices: np.ndarray
    classes: np.ndarray
    scores: np.ndarray


def top_box(boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """OICR: the highest-scoring box."""
    return scores.argmax(axis=0, keepdims=True)


@dataclass(frozen=True)
class ConfidentBoxes:
    """WSOD², section 3.4: what NMS leaves of the confident boxes, or else the top box."""

    min_score: float = 0.7
    nms_threshold: float = 0.3

    def __call__(self, boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
        # Only a higher score suppresses, so NMS may skip the boxes that will be dropped anyway.
        confident = np.flatnonzero(scores > self.min_score)
        if not len(confident):
            return top_box(boxes, scores)
        return confident[nms(boxes[confident], scores[confident], self.nms_threshold)]


@dataclass(frozen=True)
class TopPercent:
    """MIST (Ren et al., 2020): the best share of the boxes, less any that overlaps a better one.

    Unlike in NMS, a box that was dropped still drops others.
    """

    share: float = 0.15
    max_iou: float = 0.2

    def __call__(self, boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
        best = best_first(scores)[: max(int(self.share * len(scores)), 1)]
        return best[_clear_of_earlier(boxes[best], self.max_iou)]


@njit(cache=True, nogil=True)
def _clear_of_earlier(boxes: np.ndarray, max_iou: float) -> np.ndarray:
    clear = np.ones(len(boxes), np.bool_)
    for i in range(len(boxes)):
        for j in range(i):
            if iou(boxes, i, boxes, j) >= max_iou:
                clear[i] = False
                break
    return clear


def find_seeds(boxes: np.ndarray, scores: np.ndarray, tags: np.ndarray, rule: SeedRule) -> Seeds:
    """`scores` is [R, C] or [R, C + 1]."""
    pairs = [(i, tag) for tag in tags for i in rule(boxes, scores[:, tag])] if len(boxes) else []
    indices, classes = np.array(pairs, np.int64).reshape(-1, 2).T
    order = best_first(scores[indices, classes])
    return Seeds(indices[order], classes[order], scores[indices, classes][order])
