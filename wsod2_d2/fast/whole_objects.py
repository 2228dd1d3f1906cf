"""From heat on a part to a box on the whole object, with the pretrained head's help.

Tags light up what tells the classes apart, which may be a head alone. The pretrained head knows
where objects end, whatever their class. Shapes: P patches, K candidate boxes, T tags.
"""

from collections.abc import Iterable

import numpy as np
import torch

from wsod2_d2.data.cache import Arrays
from wsod2_d2.fast.detector_head import Predictions, votes_for
from wsod2_d2.fast.spreading import confident_boxes
from wsod2_d2.ops.boxes import pairwise_iou
from wsod2_d2.structures import Scored

_HOT = 0.5  # of a heat map's peak
_MASK_IOU, _MASK_OBJECTNESS = 0.5, 0.4  # a patch is in the mask of a box that it predicts so well
_TINY = 1e-6
# The head is trusted with a class whose evidence is at least this, on average. These were chosen
# on training photos of benchmarks/domains.py's sets, and of VOC.
_TRUSTED_FROM = (0.6, 0.7, 0.25)


def hot_objects(predicted: Predictions, heats: np.ndarray) -> Arrays:
    """The objects under [T, H, W] heat maps with peaks of 1, in patches, and `evidence` [T, 3].

    The evidence says whether the heat lies on the kind of object that the head knows: the hot
    patches' objectness, the hot share of the best object, and its score. The share is what tells
    a vest, whose wearer's legs stay cool, from an animal.
    """
    objectness, scores = predicted.patch_scores.sum(axis=1), predicted.scores.sum(axis=1)
    votes = votes_for(*map(torch.from_numpy, (predicted.boxes, predicted.patch_boxes))).numpy()
    votes = votes * objectness
    votes /= votes.sum(axis=1, keepdims=True) + _TINY
    evidence, boxes = [], []
    for heat in heats.reshape(len(heats), -1):
        hot, heated = heat >= _HOT, scores * (votes @ heat)
        best = heated.argmax()
        evidence.append((objectness[hot].mean(), votes[best] @ hot, scores[best]))
        scored = Scored(heated[:, None], predicted.boxes[:, None])
        boxes.append(confident_boxes(scored, [0])["boxes"])
    return {
        "evidence": np.array(evidence),
        "boxes": np.vstack(boxes),
        "masks": np.vstack([masks_of(own, predicted) for own in boxes]),
        "tag_places": np.repeat(np.arange(len(heats)), list(map(len, boxes))),
    }


def masks_of(boxes: np.ndarray, predicted: Predictions) -> np.ndarray:
    """[B, H, W]: the patches that predict each of these boxes, which are in patches."""
    ious = pairwise_iou(boxes, predicted.patch_boxes)
    nearest = (ious == ious.max(axis=0, initial=0)) & (ious > _MASK_IOU)
    on_objects = predicted.patch_scores.sum(axis=1) > _MASK_OBJECTNESS
    return (nearest & on_objects).reshape(-1, *predicted.grid)


def trusted_classes(photos: Iterable[tuple[list[int], Arrays]], classes: int) -> np.ndarray:
    """[C]: which classes take the head's boxes, from each photo's tags and any `hot_objects`."""
    margins = np.zeros((classes, len(_TRUSTED_FROM)))
    for tags, found in photos:
        if "evidence" in found:
            margins[tags] += found["evidence"] - _TRUSTED_FROM
    return margins.min(axis=1) > 0
