"""Mined boxes, and the Fast R-CNN samples that they give."""

from dataclasses import dataclass, field

import numpy as np

from wsod2_d2.ops.boxes import nearest, pairwise_iou

UNUSED = -1


@dataclass(frozen=True)
class MinedBoxes:
    """One image's pseudo boxes: a record's `mined`."""

    boxes: np.ndarray = field(default_factory=lambda: np.zeros((0, 4), np.float32))
    classes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    weights: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))
    folds: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))  # from 1
    masks: np.ndarray | None = None  # [N, H, W] on the feature map, for the fast recipe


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
