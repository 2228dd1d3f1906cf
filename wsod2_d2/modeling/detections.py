"""From scores for every proposal to an image's detections."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from detectron2.structures import Boxes, Instances

from wsod2_d2.ops.boxes import Size, best_first, clip, nms


class Scored(NamedTuple):
    """Every proposal of one image, on the host."""

    scores: np.ndarray  # [R, C]
    boxes: np.ndarray  # [R, 1, 4], or [R, C, 4] from a regressor for each class

    def boxes_for(self, proposals: np.ndarray, classes: np.ndarray) -> np.ndarray:
        return self.boxes[proposals, classes % self.boxes.shape[1]]

    def top_boxes(self) -> np.ndarray:
        """[C, 4]: each class's best box, which CorLoc scores."""
        classes = np.arange(self.scores.shape[1])
        if not len(self.scores):
            return np.zeros((len(classes), 4), np.float32)
        return self.boxes_for(self.scores.argmax(axis=0), classes)


def mean(scored: Sequence[Scored]) -> Scored:
    return Scored(*(np.mean(arrays, axis=0) for arrays in zip(*scored, strict=True)))


@dataclass(frozen=True)
class Selection:
    """NMS within each class, then the image's best. Equal scores keep the proposals' order."""

    nms_threshold: float = 0.3
    min_score: float = 0.0
    limit: int = 100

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
        return Instances(
            size,
            pred_boxes=Boxes(torch.from_numpy(boxes[kept])),
            scores=torch.from_numpy(scores[best][kept]),
            pred_classes=torch.from_numpy(classes[kept]),
        )
