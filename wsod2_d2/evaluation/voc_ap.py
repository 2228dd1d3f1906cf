"""Average precision by the rules of the PASCAL VOC devkit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit

from wsod2_d2.data.records import TrueBoxes
from wsod2_d2.ops.boxes import best_first, iou
from wsod2_d2.structures import Detections

MIN_IOU = 0.5
WRONG, RIGHT, IGNORED = 0, 1, 2


class Ranking(NamedTuple):
    """One class's detections in all images, best first, less those on ignored objects."""

    places: np.ndarray  # in the images' detections laid end to end
    right: np.ndarray
    wanted: int  # its true boxes


def rank(found: Sequence[Detections], truth: Sequence[TrueBoxes], classes: int) -> list[Ranking]:
    scores = np.concatenate([x.scores for x in found])
    labels = np.concatenate([x.classes for x in found])
    outcomes = np.concatenate([judge(x, objects) for x, objects in zip(found, truth, strict=True)])
    wanted = np.bincount(np.concatenate([t.classes[~t.ignored] for t in truth]), minlength=classes)
    by_class = np.argsort(labels.astype(np.uint16), kind="stable")
    rankings = []
    for label, own in enumerate(
        np.split(by_class, np.bincount(labels, None, classes).cumsum()[:-1])
    ):
        own = own[outcomes[own] != IGNORED]
        own = own[best_first(scores[own])]
        rankings.append(Ranking(own, outcomes[own] == RIGHT, int(wanted[label])))
    return rankings


def judge(found: Detections, truth: TrueBoxes) -> np.ndarray:
    """WRONG, RIGHT or IGNORED for each of one image's detections."""
    detections = found.boxes, found.classes, found.scores
    return _judge(*detections, truth.boxes, truth.classes, truth.ignored)


@njit(cache=True, nogil=True)
def _judge(
    boxes: np.ndarray,
    classes: np.ndarray,
    scores: np.ndarray,
    true_boxes: np.ndarray,
    true_classes: np.ndarray,
    ignored: np.ndarray,
) -> np.ndarray:
    """An object goes to the best-scored detection that claims it, or the first of equals."""
    outcomes = np.full(len(boxes), WRONG, np.uint8)
    finders = np.full(len(true_boxes), -1)
    precise = boxes.astype(np.float64)
    for i in range(len(boxes)):
        best, best_iou = -1, MIN_IOU
        for j in range(len(true_boxes)):
            if true_classes[j] == classes[i] and iou(precise, i, true_boxes, j) > best_iou:
                best, best_iou = j, iou(precise, i, true_boxes, j)
        if best >= 0 and ignored[best]:
            outcomes[i] = IGNORED
        elif best >= 0 and (finders[best] < 0 or scores[i] > scores[finders[best]]):
            finders[best] = i
    outcomes[finders[finders >= 0]] = RIGHT
    return outcomes


def average_precision(ranking: Ranking, eleven_points: bool) -> float | None:
    """From 0 to 1, or None for a class with no true box."""
    if not (wanted := ranking.wanted):
        return None
    ranks = np.flatnonzero(ranking.right) + 1
    hits = np.arange(1, len(ranks) + 1)
    best_from_here = np.maximum.accumulate((hits / ranks)[::-1])[::-1]
    if not eleven_points:
        return float(best_from_here.sum() / wanted)
    # arange's 0.3, 0.6 and 0.7 are a hair high. They are what the field's Python evaluators use.
    reached = np.searchsorted(hits / wanted, np.arange(0.0, 1.1, 0.1))
    return float(np.append(best_from_here, 0)[reached].mean())
