"""From scores for every proposal to an image's detections."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from detectron2.structures import Boxes, Instances
from numba import njit

from wsod2_d2.ops.boxes import Size, areas, best_first, clip, iou, nms, pairwise_iou


class Scored(NamedTuple):
    """Every proposal of one image, on the host."""

    scores: np.ndarray  # [R, C]
    boxes: np.ndarray  # [R, 1, 4], or [R, C, 4] from a regressor for each class

    def boxes_for(self, proposals: np.ndarray, classes: np.ndarray) -> np.ndarray:
        return self.boxes[proposals, classes % self.boxes.shape[1]]


def mean(scored: Sequence[Scored]) -> Scored:
    return Scored(*(np.mean(arrays, axis=0) for arrays in zip(*scored, strict=True)))


@dataclass(frozen=True)
class Selection:
    """NMS within each class, then the image's best. Equal scores keep the proposals' order."""

    nms_threshold: float = 0.3
    min_score: float = 0.0
    limit: int = 100
    voting_iou: float = 0.0
    voting_power: float = 1.0
    nested_factor: float = 1.0

    def voted(self, scored: Scored, proposals: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """These boxes. With voting, each moves to the weighted mean of those that overlap it."""
        boxes = scored.boxes_for(proposals, classes)
        if not self.voting_iou:
            return boxes
        return _vote(
            boxes, classes, scored.boxes, scored.scores, self.voting_iou, self.voting_power
        )

    def top_boxes(self, scored: Scored) -> np.ndarray:
        """[C, 4]: each class's best box, which CorLoc scores."""
        classes = np.arange(scored.scores.shape[1])
        if not len(scored.scores):
            return np.zeros((len(classes), 4), np.float32)
        return self.voted(scored, scored.scores.argmax(axis=0), classes)

    def __call__(self, scored: Scored, size: Size) -> Instances:
        candidates = np.flatnonzero(scored.scores.ravel() > self.min_score)
        scores = scored.scores.ravel()[candidates]
        # The best few thousand nearly always fill the limit, and sorting all is most of the cost.
        for most in (self.limit * 30, len(scores)):
            floor = np.partition(scores, -most)[-most] if most < len(scores) else -np.inf
            best = np.flatnonzero(scores >= floor)
            best = best[best_first(scores[best])]
            proposals, classes = np.divmod(candidates[best], scored.scores.shape[1])
            boxes = clip(scored.boxes_for(proposals, classes), size)
            apart = boxes + classes[:, None] * (max(size) + 1.0)
            kept = nms(apart, scores[best], self.nms_threshold, self.limit)
            if len(kept) == self.limit or len(best) == len(scores):
                break
        boxes = clip(self.voted(scored, proposals[kept], classes[kept]), size)
        scores, classes = scores[best][kept], classes[kept]
        if self.nested_factor != 1:
            scores[_nested(boxes, classes)] *= self.nested_factor
        order = best_first(scores)
        return Instances(
            size,
            pred_boxes=Boxes(torch.from_numpy(boxes[order])),
            scores=torch.from_numpy(scores[order]),
            pred_classes=torch.from_numpy(classes[order]),
        )


def _nested(boxes: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Whether each box and an earlier one of its class share over 70% of the smaller's area."""
    ious, sizes = pairwise_iou(boxes, boxes), areas(boxes)
    shared = ious / (1 + ious) * np.add.outer(sizes, sizes)
    pairs = (shared > 0.7 * np.minimum.outer(sizes, sizes)) & np.equal.outer(classes, classes)
    return np.tril(pairs, -1).any(axis=1)


@njit(cache=True, nogil=True)
def _vote(
    chosen: np.ndarray,
    classes: np.ndarray,
    boxes: np.ndarray,
    scores: np.ndarray,
    min_iou: float,
    power: float,
) -> np.ndarray:
    """Box voting (Gidaris and Komodakis, 2015)."""
    voted = chosen.copy()
    for i, label in enumerate(classes):
        voters, sums, total = boxes[:, label % boxes.shape[1]], np.zeros(4), 0.0
        for j in range(len(voters)):
            if iou(chosen, i, voters, j) > min_iou:
                weight = scores[j, label] ** power
                total += weight
                for corner in range(4):
                    sums[corner] += weight * voters[j, corner]
        if total > 0:
            voted[i] = sums / total
    return voted
