"""What the mapper hands to the model, beyond Detectron2's own structures."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from detectron2.structures import Boxes, Instances

from wsod2_d2.ops.boxes import View

# One image for the model. docs/plugin.md lists the keys.
Sample = dict[str, Any]
BoxScorer = Callable[[np.ndarray], np.ndarray]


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


def as_proposals(found: dict[str, np.ndarray], view: View) -> Instances:
    """From `boxes` in the original photo's pixels, and their `scores`."""
    boxes, scores = torch.from_numpy(view.apply(found["boxes"])), torch.from_numpy(found["scores"])
    return Instances(view.size, proposal_boxes=Boxes(boxes), objectness_logits=scores)
