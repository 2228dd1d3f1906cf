"""The papers' losses, each for one image."""

import torch
from torch import Tensor
from torch.nn import functional

from wsod2_d2.ops.box_tensors import tensor_iou

_REGULARISED_BOXES, _REGULARISED_IOU = 10, 0.6  # as in WSDDN's released code


def _over_proposals(detection_logits: Tensor) -> Tensor:
    """log_softmax(dim=0). On a GPU, that call alone takes a tenth of a VGG16 step."""
    return detection_logits.T.log_softmax(dim=1).T


def _class_log_probabilities(class_logits: Tensor) -> Tensor:
    """With one class, a column of zeros is added to compete with it, which makes a sigmoid."""
    return functional.pad(class_logits, (0, int(class_logits.shape[1] == 1))).log_softmax(dim=1)


def wsddn_scores(class_logits: Tensor, detection_logits: Tensor) -> Tensor:
    """WSOD² Eq. 1: [R, C] and [R, C] -> [R, C]."""
    log_class = _class_log_probabilities(class_logits)[:, : class_logits.shape[1]]
    return (log_class + _over_proposals(detection_logits)).exp()


def image_loss(class_logits: Tensor, detection_logits: Tensor, present: Tensor) -> Tensor:
    """WSOD² Eq. 2, for [C] booleans `present`. In log space, so any logits keep a gradient.

    The detection stream sums to 1, so 1 - φ is the sum of (1 - σ_class) σ_detection.
    """
    if not len(class_logits):
        return class_logits.sum() + detection_logits.sum()
    log_p = _class_log_probabilities(class_logits)
    # Only a proposal's top class can be near 1. There, 1 - p is the sum of the other classes.
    top = torch.zeros_like(log_p, dtype=torch.bool).scatter_(1, log_p.argmax(1, keepdim=True), True)
    others = log_p.masked_fill(top, -torch.inf)
    log_not_p = torch.where(top, others.logsumexp(dim=1, keepdim=True), torch.log1p(-others.exp()))
    classes = len(present)
    log_right = torch.where(present, log_p[:, :classes], log_not_p[:, :classes])
    return -(log_right + _over_proposals(detection_logits)).logsumexp(dim=0).sum()


def weighted_cross_entropy(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """WSOD² Eq. 3 and ZLDN Eq. 8: the mean over the proposals of weight x cross-entropy."""
    losses = functional.cross_entropy(logits, labels, reduction="none")
    return (weights * losses).sum() / max(len(logits), 1)


def weighted_smooth_l1(deltas: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """WSOD² Eq. 6 before its division: [P, 4], [P, 4] and [P] -> their weighted sum."""
    return (weights[:, None] * functional.smooth_l1_loss(deltas, targets, reduction="none")).sum()


def spatial_regulariser(features: Tensor, boxes: Tensor, scores: Tensor, present: Tensor) -> Tensor:
    """WSDDN's: proposals that overlap a tag's top box should have features like that box's.

    [R, D] features, [R, 4] boxes, [R, C] scores and [C] booleans. Each of the next best proposals
    adds half its squared distance, weighted by its score.
    """
    best_scores, best = scores.detach().topk(min(_REGULARISED_BOXES, len(scores)), dim=0)
    near = tensor_iou(boxes[best[1:]], boxes[best[:1]]) > _REGULARISED_IOU
    squared_distances = (features[best[1:]] - features[best[:1]]).float().square().sum(dim=2)
    return (best_scores[1:] * near * present * squared_distances).sum() / 2
