"""How well single boxes, and sets of proposals, cover the true ones."""

from collections.abc import Iterable, Sequence

import numpy as np

from wsod2_d2.data.records import TrueBoxes
from wsod2_d2.evaluation.voc_ap import MIN_IOU
from wsod2_d2.ops.boxes import pairwise_iou


def is_hit(box: np.ndarray, label: int, truth: TrueBoxes) -> bool:
    ious = pairwise_iou(np.array([box], np.float64), truth.boxes[truth.classes == label])
    return any(overlap > MIN_IOU for overlap in ious[0].tolist())


def corloc(pairs: Iterable[tuple[np.ndarray, int, TrueBoxes]], classes: int) -> list[float | None]:
    """Each class's share of hits, from one (top box, class, truth) for each image's each tag."""
    hits: list[list[bool]] = [[] for _ in range(classes)]
    for box, label, truth in pairs:
        hits[label].append(is_hit(box, label, truth))
    return [float(np.mean(found)) if found else None for found in hits]


def proposal_recall(
    proposals: Sequence[np.ndarray], truth: Sequence[TrueBoxes]
) -> dict[str, dict[int, float]]:
    """{"IoU 0.5": {boxes an image: share of objects covered}, "IoU 0.7": ...}."""
    most = max(map(len, proposals))
    counts = [count for count in (10, 100, 300, 1000) if count < most] + [most]
    best = []
    for boxes, objects in zip(proposals, truth, strict=True):
        ious = pairwise_iou(objects.boxes[~objects.ignored], boxes.astype(np.float64))
        best.append(np.column_stack([ious[:, :count].max(axis=1, initial=0) for count in counts]))
    overlaps = np.concatenate(best)
    wanted = max(len(overlaps), 1)  # a sample of a partly boxed set may hold no box
    shares = {level: (overlaps > level).sum(axis=0) / wanted for level in (0.5, 0.7)}
    return {f"IoU {x}": dict(zip(counts, own.tolist(), strict=True)) for x, own in shares.items()}
