"""Ranking the regions of some hierarchies by how many others agree with them."""

import numpy as np
from numba import njit

from wsod2_d2.ops.boxes import areas as box_areas

# The boxes, sizes and parents of a hierarchy's regions
Tree = tuple[np.ndarray, np.ndarray, np.ndarray]

_AGREEMENT_FROM = 0.6  # IoU from which one box votes for another
_FADE_FROM, _FADE_TO = 0.5, 0.95  # IoUs between which a ranked box pushes another down


def rank_regions(trees: list[Tree], count: int, min_side: float) -> tuple[np.ndarray, np.ndarray]:
    """At most `count` distinct boxes and their falling scores. Large, well-backed boxes lead."""
    boxes = np.concatenate([boxes for boxes, _, _ in trees])
    large = (boxes[:, 2:] - boxes[:, :2]).min(1) >= min_side
    boxes, votes = boxes[large], np.concatenate([_votes(*tree) for tree in trees])[large]
    keys = np.ascontiguousarray(boxes, np.uint16).view(np.uint64).ravel()
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    boxes = boxes[first].astype(np.float32)
    order, scores = _rank(boxes.T.copy(), np.bincount(inverse, votes).astype(np.float32), count)
    return boxes[order], scores


def _votes(boxes: np.ndarray, sizes: np.ndarray, parents: np.ndarray) -> np.ndarray:
    """A region counts for more when it fills its box, and the next merge changes that box a lot."""
    area = box_areas(boxes)
    growth = np.minimum(area[parents] / area, 2)
    growth[-1] = 2
    return (np.log(growth) + 0.01) * np.sqrt(sizes / area)


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _overlaps(corners: np.ndarray, areas: np.ndarray, i: int, out: np.ndarray) -> None:
    """One box against all, with a row a corner so that the loop runs in vector registers."""
    x1, y1, x2, y2, zero = corners[0], corners[1], corners[2], corners[3], np.float32(0)
    left, top, right, bottom, area = x1[i], y1[i], x2[i], y2[i], areas[i]
    for j in range(len(out)):
        width = max(min(right, x2[j]) - max(left, x1[j]), zero)
        shared = width * max(min(bottom, y2[j]) - max(top, y1[j]), zero)
        out[j] = shared / (area + areas[j] - shared)


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _rank(corners: np.ndarray, votes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    zero, one = np.float32(0), np.float32(1)
    areas = (corners[2] - corners[0]) * (corners[3] - corners[1])
    ious, scores = np.empty_like(votes), np.empty_like(votes)
    for i in range(len(votes)):
        _overlaps(corners, areas, i, ious)
        support = zero
        for j in range(len(votes)):
            support += max(ious[j] - np.float32(_AGREEMENT_FROM), zero) * votes[j]
        scores[i] = support * np.sqrt(areas[i])

    order = np.empty(min(count, len(votes)), np.int64)
    ranked = np.empty(len(order), np.float32)
    slope = np.float32(1 / (_FADE_TO - _FADE_FROM))
    for place in range(len(order)):
        best = int(scores.argmax())
        if scores[best] < 1e-30:
            return order[:place], ranked[:place]
        order[place], ranked[place] = best, scores[best]
        _overlaps(corners, areas, best, ious)
        for j in range(len(votes)):
            scores[j] *= min(max((np.float32(_FADE_TO) - ious[j]) * slope, zero), one)
    return order, ranked
