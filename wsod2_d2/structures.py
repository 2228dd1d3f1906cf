"""What passes between the loader, the model and the evaluators.

Shapes: R proposals, C classes, N detections. Boxes are (x1, y1, x2, y2), with exclusive maxima.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, NamedTuple, TypedDict

import numpy as np
import torch
from detectron2.structures import Boxes, Instances

from wsod2_d2.data.cache import Arrays, Entry
from wsod2_d2.ops.boxes import Size, View

# Boxes to score, and the image's proposals to compare them with -> a value from 0 to 1 for each
BoxScorer = Callable[[np.ndarray, np.ndarray], np.ndarray]


def _present(fields: dict[str, np.ndarray | None]) -> Arrays:
    return {name: array for name, array in fields.items() if array is not None}


@dataclass(frozen=True)
class FrozenView:
    """What a frozen backbone made of one view of a photo: one entry of the cache."""

    features: np.ndarray  # [H, W, D], float16
    guide: np.ndarray | None = None  # a small RGB copy of the view, whose edges guide boxes
    boxes: np.ndarray | None = None  # [R, 4] feature regions, in the original photo's pixels
    scores: np.ndarray | None = None  # [R]

    def arrays(self) -> Arrays:
        return _present(vars(self))


class Sample(TypedDict, total=False):
    """One view of a photo. It is a dict because Detectron2's models and loaders expect one."""

    file_name: str
    image_id: Any
    height: int  # of the original photo
    width: int
    view: View
    image: torch.Tensor  # [3, H, W] uint8; left out where `frozen` was in the cache
    frozen: FrozenView
    cache_entry: Entry  # where `frozen` goes once it is made
    proposals: Instances  # left out where they come from the features
    instances: Instances  # in training: `Tags`, or pseudo-boxes
    views: list["Sample"]  # in testing with several views: all of them, this one first


class Tags(Instances):
    """An image's tags as `gt_classes`, and its bottom-up evidence for any box."""

    def __init__(
        self, image_size: tuple[int, int], evidence: BoxScorer | None = None, **fields: Any
    ) -> None:
        super().__init__(image_size, **fields)
        self._evidence = evidence

    @property
    def evidence(self) -> BoxScorer | None:
        return self._evidence

    def to(self, *args: Any, **kwargs: Any) -> "Tags":
        return Tags(self.image_size, self._evidence, **super().to(*args, **kwargs).get_fields())


class Scored(NamedTuple):
    """A score and a box for every proposal and class of one image, before NMS."""

    scores: np.ndarray  # [R, C]
    boxes: np.ndarray  # [R, 1, 4], or [R, C, 4] from a regressor for each class

    def boxes_for(self, proposals: np.ndarray, classes: np.ndarray) -> np.ndarray:
        return self.boxes[proposals, classes % self.boxes.shape[1]]

    def of_classes(self, classes: np.ndarray) -> "Scored":
        return Scored(self.scores[:, classes], self.boxes[:, classes % self.boxes.shape[1]])


@dataclass(frozen=True)
class Detections:
    """The objects found in one photo."""

    boxes: np.ndarray  # [N, 4]
    scores: np.ndarray  # [N]
    classes: np.ndarray  # [N]
    top_boxes: np.ndarray | None = None  # [C, 4]: each class's best box, which CorLoc scores

    @classmethod
    def from_output(cls, output: dict[str, Any]) -> "Detections":
        """From what a Detectron2 model gives for one image."""
        found = output["instances"].to("cpu")
        tensors = found.pred_boxes.tensor, found.scores, found.pred_classes
        boxes, scores, classes = (tensor.numpy() for tensor in tensors)
        return cls(boxes, scores, classes, output.get("top_boxes"))

    def as_instances(self, size: Size) -> Instances:
        return Instances(
            size,
            pred_boxes=Boxes(torch.from_numpy(self.boxes)),
            scores=torch.from_numpy(self.scores),
            pred_classes=torch.from_numpy(self.classes),
        )

    def from_score(self, min_score: float) -> "Detections":
        return self._only(self.scores >= min_score)

    def of_classes(self, classes: Collection[int]) -> "Detections":
        return self._only(np.isin(self.classes, list(classes)))

    def _only(self, kept: np.ndarray) -> "Detections":
        return Detections(self.boxes[kept], self.scores[kept], self.classes[kept], self.top_boxes)

    def arrays(self) -> Arrays:
        return _present(vars(self))


def as_proposals(boxes: np.ndarray, scores: np.ndarray, view: View) -> Instances:
    """From boxes in the original photo's pixels."""
    return Instances(
        view.size,
        proposal_boxes=Boxes(torch.from_numpy(view.apply(boxes))),
        objectness_logits=torch.from_numpy(scores),
    )
