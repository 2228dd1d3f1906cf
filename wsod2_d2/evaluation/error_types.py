"""What the best detections get wrong (Hoiem et al., 2012), as in ZLDN's Figure 6."""

from collections.abc import Sequence

import numpy as np
from numba import njit

from wsod2_d2.data.records import TrueBoxes
from wsod2_d2.evaluation.voc_ap import Ranking
from wsod2_d2.ops.boxes import iou
from wsod2_d2.structures import Detections

TYPES = ("correct", "localisation", "similar", "other", "background")
_TOUCHING = 0.1
# Which classes are alike is known for VOC's names only.
_ALIKE = (
    {"bird", "cat", "cow", "dog", "horse", "person", "sheep"},
    {"aeroplane", "bicycle", "boat", "bus", "car", "motorbike", "train"},
    {"chair", "diningtable", "sofa"},
)


def error_types(
    found: Sequence[Detections],
    truth: Sequence[TrueBoxes],
    classes: Sequence[str],
    rankings: Sequence[Ranking],
) -> dict[str, dict[str, int]]:
    """For each class with N objects, how many of its N best detections are of each type."""
    families = np.array(
        [
            next((-1 - g for g, names in enumerate(_ALIKE) if c in names), i)
            for i, c in enumerate(classes)
        ]
    )
    kinds = np.concatenate(
        [
            _kinds_if_wrong(x.boxes, x.classes, t.boxes, t.classes, families)
            for x, t in zip(found, truth, strict=True)
        ]
    )
    counts = {
        name: np.bincount(kinds[places[:wanted]] * ~right[:wanted], minlength=len(TYPES))
        for name, (places, right, wanted) in zip(classes, rankings, strict=True)
        if wanted
    }
    return {name: dict(zip(TYPES, own.tolist(), strict=True)) for name, own in counts.items()}


@njit(cache=True, nogil=True)
def _kinds_if_wrong(
    boxes: np.ndarray,
    classes: np.ndarray,
    true_boxes: np.ndarray,
    true_classes: np.ndarray,
    families: np.ndarray,
) -> np.ndarray:
    """An index into TYPES for each detection."""
    kinds, precise = np.full(len(boxes), 4, np.uint8), boxes.astype(np.float64)
    for i, label in enumerate(classes):
        for j, true in enumerate(true_classes):
            if iou(precise, i, true_boxes, j) >= _TOUCHING:
                kinds[i] = min(kinds[i], 3 - (families[label] == families[true]) - (label == true))
    return kinds
