"""From seeds or pseudo-boxes to each proposal's label, weight and regression target."""

from typing import NamedTuple

import numpy as np
from numba import njit

from wsod2_d2.ops.boxes import best_first, iou, nearest, pairwise_iou
from wsod2_d2.papers.seeds import Seeds

UNUSED = -1  # the label of a proposal that Fast R-CNN does not train on


class Assignment(NamedTuple):
    labels: np.ndarray  # [R]
    seed_scores: np.ndarray  # [R] OICR's weight: the score of the seed that overlaps most
    seed_boxes: np.ndarray  # [R, 4] that seed's box


def assign(boxes: np.ndarray, seeds: Seeds, background: int, min_iou: float) -> Assignment:
    """A proposal takes the class of the seed that it overlaps most, if by over `min_iou`."""
    if not len(seeds.indices):
        # The tags themselves say that all of this image is background.
        labels = np.full(len(boxes), background)
        return Assignment(labels, np.ones(len(boxes), np.float32), boxes)
    closest, overlaps = nearest(boxes, boxes[seeds.indices])
    labels = np.where(overlaps > min_iou, seeds.classes[closest], background)
    return Assignment(labels, seeds.scores[closest], boxes[seeds.indices[closest]])


def as_probabilities(wsddn_scores: np.ndarray, tags: np.ndarray) -> np.ndarray:
    """WSDDN's [R, C] scores, which sum to at most 1 a class, as [R, C + 1] values for Eq. 5."""
    peaks = wsddn_scores.max(axis=0, initial=np.finfo(np.float32).tiny)
    scaled = wsddn_scores / peaks
    return np.column_stack([scaled, 1 - scaled[:, tags].max(axis=1, initial=0)])


def own_confidence(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Eq. 5: the previous branch's probability of each proposal's own label."""
    return probabilities[np.arange(len(labels)), labels]


def regression_references(
    boxes: np.ndarray, labels: np.ndarray, weights: np.ndarray, min_iou: float
) -> np.ndarray:
    """Eq. 7, among positives: for each, the heaviest box of its class at IoU over `min_iou`."""
    return _first_neighbours(boxes, labels, best_first(weights), min_iou)


@njit(cache=True, nogil=True)
def _first_neighbours(
    boxes: np.ndarray, labels: np.ndarray, order: np.ndarray, min_iou: float
) -> np.ndarray:
    references = np.arange(len(boxes))
    for i in range(len(boxes)):
        for j in order:
            if labels[j] == labels[i] and iou(boxes, i, boxes, j) > min_iou:
                references[i] = j
                break
    return references


def label_proposals(
    proposals: np.ndarray,
    boxes: np.ndarray,
    classes: np.ndarray,
    admitted: np.ndarray,
    *,
    background: int,
    negative_iou: float = 0.1,
    positive_iou: float = 0.5,
) -> tuple[np.ndarray, np.ndarray]:
    """Each proposal's class, `background` or UNUSED, and the index of its nearest admitted box."""
    if admitted.any():
        closest, overlaps = nearest(proposals, boxes[admitted])
        closest = np.flatnonzero(admitted)[closest]
        labels = np.where(overlaps >= positive_iou, classes[closest], background)
        labels[overlaps < negative_iou] = UNUSED
    else:
        closest, labels = np.zeros(len(proposals), np.int64), np.full(len(proposals), background)
    labels[(pairwise_iou(proposals, boxes[~admitted]) >= positive_iou).any(axis=1)] = UNUSED
    return labels, closest
