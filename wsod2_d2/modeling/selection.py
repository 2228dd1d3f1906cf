"""From scores for every proposal to an image's detections."""

from dataclasses import dataclass

import numpy as np
from detectron2.config import CfgNode
from numba import njit

from wsod2_d2.ops.boxes import Size, best_first, clip, iou, nms, shares_inside
from wsod2_d2.structures import Detections, Scored

# Sorting is most of the cost, and this many candidates a detection nearly always fill the limit.
CANDIDATES_A_DETECTION = 30
NESTED_SHARE = 0.7  # of the smaller box's area


@dataclass(frozen=True)
class Selection:
    """NMS within each class, then the image's best. Equal scores keep the proposals' order."""

    nms_threshold: float = 0.3
    min_score: float = 0.0
    limit: int = 100
    voting_iou: float = 0.0
    voting_power: float = 1.0
    nested_factor: float = 1.0

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "Selection":
        return cls(
            nms_threshold=cfg.MODEL.ROI_HEADS.NMS_THRESH_TEST,
            min_score=cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST,
            limit=cfg.TEST.DETECTIONS_PER_IMAGE,
            voting_iou=cfg.TEST.VOTING.IOU,
            voting_power=cfg.TEST.VOTING.POWER,
            nested_factor=cfg.TEST.NESTED_FACTOR,
        )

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

    def __call__(self, scored: Scored, size: Size) -> Detections:
        candidates = np.flatnonzero(scored.scores.ravel() > self.min_score)
        scores = scored.scores.ravel()[candidates]
        for most in (self.limit * CANDIDATES_A_DETECTION, len(scores)):
            floor = np.partition(scores, -most)[-most] if most < len(scores) else -np.inf
            best = np.flatnonzero(scores >= floor)
            best = best[best_first(scores[best])]
            proposals, classes = np.divmod(candidates[best], scored.scores.shape[1])
            boxes = clip(scored.boxes_for(proposals, classes), size)
            # Moving each class's boxes clear of the others' lets one NMS serve them all.
            apart = boxes + classes[:, None] * (max(size) + 1.0)
            kept = nms(apart, scores[best], self.nms_threshold, self.limit)
            if len(kept) == self.limit or len(best) == len(scores):
                break
        boxes = clip(self.voted(scored, proposals[kept], classes[kept]), size)
        scores, classes = scores[best][kept], classes[kept]
        if self.nested_factor != 1:
            scores[nested(boxes, classes)] *= self.nested_factor
        order = best_first(scores)
        return Detections(boxes[order], scores[order], classes[order])


def nested(boxes: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Whether each box and an earlier one of its class lie mostly one inside the other."""
    inside = shares_inside(boxes, boxes) > NESTED_SHARE
    pairs = (inside | inside.T) & np.equal.outer(classes, classes)
    return np.any(np.tril(pairs, -1), axis=1)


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
