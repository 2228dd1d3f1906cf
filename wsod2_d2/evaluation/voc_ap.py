"""Average precision by the rules of the PASCAL VOC devkit."""

from collections.abc import Sequence

import numpy as np
from numba import njit

from wsod2_d2.data.cache import Arrays
from wsod2_d2.data.records import TrueBoxes
from wsod2_d2.ops.boxes import best_first, iou

MIN_IOU = 0.5
WRONG, RIGHT, IGNORED = 0, 1, 2


def average_precisions(
    found: Sequence[Arrays], truth: Sequence[TrueBoxes], classes: int, eleven_points: bool
) -> list[float | None]:
    """AP from 0 to 1 for each class, or None where it has no true box.

    `found` holds each image's `boxes`, `scores` and `classes`.
    """
    scores, labels = (np.concatenate([x[key] for x in found]) for key in ("scores", "classes"))
    outcomes = np.concatenate([judge(x, objects) for x, objects in zip(found, truth, strict=True)])
    wanted = np.bincount(np.concatenate([t.classes[~t.ignored] for t in truth]), minlength=classes)
    by_class = np.argsort(labels.astype(np.uint16), kind="stable")
    groups = np.split(by_class, np.bincount(labels, minlength=classes).cumsum()[:-1])
    return [
        _average_precision(outcomes[group[best_first(scores[group])]], count, eleven_points)
        if count
        else None
        for group, count in zip(groups, wanted.tolist(), strict=True)
    ]


def judge(found: Arrays, truth: TrueBoxes) -> np.ndarray:
    """WRONG, RIGHT or IGNORED for each of one image's detections."""
    order = best_first(found["scores"])
    return _judge(
        found["boxes"], found["classes"], order, truth.boxes, truth.classes, truth.ignored
    )


@njit(cache=True, nogil=True)
def _judge(
    boxes: np.ndarray,
    classes: np.ndarray,
    order: np.ndarray,
    true_boxes: np.ndarray,
    true_classes: np.ndarray,
    ignored: np.ndarray,
) -> np.ndarray:
    outcomes = np.full(len(boxes), WRONG, np.uint8)
    taken = np.zeros(len(true_boxes), np.bool_)
    precise = boxes.astype(np.float64)
    for i in order:
        best, best_iou = -1, MIN_IOU
        for j in range(len(true_boxes)):
            if true_classes[j] == classes[i] and iou(precise, i, true_boxes, j) > best_iou:
                best, best_iou = j, iou(precise, i, true_boxes, j)
        if best >= 0 and ignored[best]:
            outcomes[i] = IGNORED
        elif best >= 0 and not taken[best]:
            outcomes[i], taken[best] = RIGHT, True
    return outcomes


def _average_precision(outcomes: np.ndarray, wanted: int, eleven_points: bool) -> float:
    ranks = np.flatnonzero(outcomes[outcomes != IGNORED] == RIGHT) + 1
    hits = np.arange(1, len(ranks) + 1)
    best_from_here = np.maximum.accumulate((hits / ranks)[::-1])[::-1]
    if not eleven_points:
        return float(best_from_here.sum() / wanted)
    # arange's 0.3, 0.6 and 0.7 are a hair high. They are what the field's Python evaluators use.
    reached = np.searchsorted(hits / wanted, np.arange(0.0, 1.1, 0.1))
    return float(np.append(best_from_here, 0)[reached].mean())
