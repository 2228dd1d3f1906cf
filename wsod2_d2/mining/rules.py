"""Rules that choose pseudo-boxes for a photo's tags, from a trained detector's scores."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from wsod2_d2.data.cache import Arrays
from wsod2_d2.modeling.selection import Selection
from wsod2_d2.ops.boxes import Size, nms
from wsod2_d2.structures import Scored

# Scores with a column for each of the photo's tags, its size, the test rule -> what to store
MiningRule = Callable[[Scored, Size, Selection], Arrays]


def top_boxes(scored: Scored, _: Size, selection: Selection) -> Arrays:
    """For each tag its best box."""
    return {"boxes": selection.top_boxes(scored), "scores": scored.scores.max(axis=0)}


@dataclass(frozen=True)
class ConfidentDetections:
    """For each tag its best box, and the others that NMS leaves above a share of that score."""

    share: float

    def __call__(self, scored: Scored, _: Size, selection: Selection) -> Arrays:
        rows = []
        for column, scores in enumerate(scored.scores.T):
            high = np.flatnonzero(scores >= self.share * scores.max())
            kept = nms(scored.boxes[high, column], scores[high], selection.nms_threshold)
            rows += [(row, column) for row in high[kept]]
        proposals, columns = np.array(rows, np.int64).reshape(-1, 2).T
        return {
            "boxes": selection.voted(scored, proposals, columns),
            "scores": scored.scores[proposals, columns],
            "tag_places": columns,
        }
