"""What a run makes of each of its training photos: the boxes to check, and its doubts."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wsod2_d2.ops.boxes import nms
from wsod2_d2.run_folder import Run
from wsod2_d2.structures import Detections

_SHARE, _NMS = 0.5, 0.3  # beside a tag's best box, those with this share of its score are shown
# The detector contradicts a photo's tags where it is this sure of an untagged class, and this
# many times surer of it than of the weakest tag.
_SURE, _SURER = 0.25, 1.5


class Suggestion(NamedTuple):
    path: str
    tags: list[int]
    found: Detections

    def best_score(self, label: int) -> float:
        return float(self.found.scores[self.found.classes == label].max(initial=0))

    def boxes_of(self, label: int) -> np.ndarray:
        """[K, 4], best first. There is always one."""
        own = self.found.classes == label
        if not own.any():
            assert self.found.top_boxes is not None
            return self.found.top_boxes[label][None]
        own &= self.found.scores >= _SHARE * self.best_score(label)
        return self.found.boxes[own][nms(self.found.boxes[own], self.found.scores[own], _NMS)]

    @property
    def contradiction(self) -> int | None:
        """A class that the detector sees in the photo, against its tags."""
        if not len(self.found.scores) or self.found.classes[0] in self.tags:
            return None
        weakest = min(map(self.best_score, self.tags), default=0)
        is_sure = self.found.scores[0] >= max(_SURE, _SURER * weakest)
        return int(self.found.classes[0]) if is_sure else None


@dataclass(frozen=True)
class ReviewedRun:
    run: Run  # whose DATASETS.TRAIN say where the photos are today
    photos: dict[str, Suggestion]  # by digest

    @property
    def classes(self) -> list[str]:
        return self.run.classes
