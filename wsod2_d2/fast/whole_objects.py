"""From heat on a part to a box on the whole object, with the pretrained head's help.

Tags light up what tells the classes apart, which may be a head alone. The pretrained head knows
where objects end, whatever their class. Boxes are measured in patches.
Shapes: P patches, K candidate boxes.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from wsod2_d2.fast.detector_head import LightROIHeads, votes_for
from wsod2_d2.fast.spreading import confident_boxes
from wsod2_d2.ops.boxes import pairwise_iou, shares_inside
from wsod2_d2.structures import Scored

_HOT = 0.5  # of a heat map's peak
_MASK_IOU, _MASK_OBJECTNESS = 0.5, 0.4  # a patch is in the mask of a box that it predicts so well
_MEMBER_SHARE = 0.7  # of a box's area lies in the box of a group that it belongs to
_SURE_SCORE = 0.45  # a box that scores this much is one object, whatever splitting says
_TINY = 1e-6

# The head is trusted with a class whose `evidence` is at least this, on average. These were chosen
# on training photos of benchmarks/domains.py's sets, and of VOC.
TRUSTED_FROM = (0.6, 0.7, 0.25)


@dataclass(frozen=True)
class ObjectVotes:
    """What a detector's head finds in a photo, with its classes summed."""

    objectness: np.ndarray  # [P]
    patch_boxes: Tensor  # [P, 4]: each patch's object
    scores: np.ndarray  # [K]
    boxes: np.ndarray  # [K, 4]

    @classmethod
    def of(cls, heads: LightROIHeads, features: Tensor) -> "ObjectVotes":
        """From a [D, H, W] map."""
        dense, scores, boxes = heads.without_proposals(features)
        objectness, scores = (x.sum(dim=1).cpu().numpy() for x in (dense.scores, scores))
        return cls(objectness, dense.boxes.cpu(), scores, boxes.cpu().numpy())

    def _voters(self, boxes: Tensor) -> np.ndarray:
        """[K, P]: each patch's share of the votes for each box."""
        votes = votes_for(boxes, self.patch_boxes).numpy() * self.objectness
        return votes / (votes.sum(axis=1, keepdims=True) + _TINY)

    @cached_property
    def _box_voters(self) -> np.ndarray:
        return self._voters(torch.from_numpy(self.boxes))

    @cached_property
    def _fellow_patches(self) -> np.ndarray:
        return self._voters(self.patch_boxes)

    def _heated_scores(self, heat: np.ndarray) -> np.ndarray:
        return self.scores * (self._box_voters @ heat)

    def evidence(self, heat: np.ndarray) -> tuple[float, float, float]:
        """Whether a [P] heat map, with a peak of 1, lies on the kind of object that the head knows.

        These are the hot patches' objectness, the hot share of the best object, and its score.
        The share is what tells a vest, whose wearer's legs stay cool, from an animal.
        """
        hot, best = heat >= _HOT, self._heated_scores(heat).argmax()
        return self.objectness[hot].mean(), self._box_voters[best] @ hot, self.scores[best]

    def grown(self, heat: np.ndarray) -> np.ndarray:
        """[P]: each patch takes the mean heat of its object. Heat that is on no object fades."""
        return self.objectness * (self._fellow_patches @ heat)

    def objects(self, heat: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The hot objects' boxes [B, 4], masks [B, P], and scores [B] before the heat."""
        scored = Scored(self._heated_scores(heat)[:, None], self.boxes[:, None])
        boxes = confident_boxes(scored, [0])["boxes"]
        ious = pairwise_iou(boxes, self.patch_boxes.numpy())
        nearest = ious == ious.max(axis=0)
        masks = nearest & (ious > _MASK_IOU) & (self.objectness > _MASK_OBJECTNESS)
        return boxes, masks, self.scores[pairwise_iou(boxes, self.boxes).argmax(axis=1)]


def without_groups(wholes: np.ndarray, scores: np.ndarray, instances: np.ndarray) -> np.ndarray:
    """Indices into both, stacked: each whole box, or else the instances in it if it has several.

    The head often takes touching objects for one, with a low score. Splitting tells them apart.
    """
    members = shares_inside(instances, wholes) > _MEMBER_SHARE
    is_group = (members.sum(axis=0) > 1) & (scores < _SURE_SCORE)
    return np.flatnonzero(np.concatenate([~is_group, members[:, is_group].any(axis=1)]))
