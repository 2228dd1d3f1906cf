"""What the best detections get wrong (Hoiem et al., 2012), as in ZLDN's Figure 6."""

from collections.abc import Sequence

import numpy as np

from wsod2_d2.data.cache import Arrays
from wsod2_d2.data.records import TrueBoxes
from wsod2_d2.evaluation.voc_ap import IGNORED, RIGHT, judge
from wsod2_d2.ops.boxes import best_first, pairwise_iou

TYPES = ("correct", "localisation", "similar", "other", "background")
_TOUCHING = 0.1
# Which classes are alike is known for VOC's names only.
_ALIKE = (
    {"bird", "cat", "cow", "dog", "horse", "person", "sheep"},
    {"aeroplane", "bicycle", "boat", "bus", "car", "motorbike", "train"},
    {"chair", "diningtable", "sofa"},
)


def error_types(
    found: Sequence[Arrays], truth: Sequence[TrueBoxes], classes: Sequence[str]
) -> dict[str, dict[str, int]]:
    """For each class with N objects, how many of its N best detections are of each type."""
    families = np.array(
        [
            next((-1 - g for g, names in enumerate(_ALIKE) if c in names), i)
            for i, c in enumerate(classes)
        ]
    )
    kinds = np.concatenate([_kinds(x, t, families) for x, t in zip(found, truth, strict=True)])
    scores, labels = (np.concatenate([x[key] for x in found]) for key in ("scores", "classes"))
    order = best_first(scores)
    order = order[kinds[order] >= 0]
    kinds, labels = kinds[order], labels[order]
    wanted = np.bincount(np.concatenate([t.classes[~t.ignored] for t in truth]), None, len(classes))
    return {
        name: dict(zip(TYPES, np.bincount(kinds[labels == c][:n], None, 5).tolist(), strict=True))
        for c, (name, n) in enumerate(zip(classes, wanted, strict=True))
        if n
    }


def _kinds(found: Arrays, truth: TrueBoxes, families: np.ndarray) -> np.ndarray:
    """An index into TYPES for each detection, or -1 for one on an ignored object."""
    outcomes, labels = judge(found, truth), found["classes"][:, None]
    touching = pairwise_iou(found["boxes"].astype(np.float64), truth.boxes) >= _TOUCHING
    conditions = [
        outcomes == IGNORED,
        outcomes == RIGHT,
        (touching & (labels == truth.classes)).any(axis=1),
        (touching & (families[labels] == families[truth.classes])).any(axis=1),
        touching.any(axis=1),
    ]
    return np.select(conditions, range(-1, 4), default=4)
