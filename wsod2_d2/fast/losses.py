"""The losses of the heat head and of the detector."""

import torch
from torch import Tensor
from torch.nn import functional

from wsod2_d2.modeling.roi_heads import Losses
from wsod2_d2.ops.box_tensors import generalised_iou

# Araslanov and Roth's size penalty, (1 - coverage) ** 3 * log(0.01 + coverage), with their values.
_PENALTY_POWER, _PENALTY_FLOOR = 3, 0.01
_TINY_COVERAGE = 1e-3  # keeps the mean finite for a class that covers nothing

# A box's target rises from background to its pseudo-box's class over this range of IoU. Scores
# then rank boxes by their fit, and a pseudo-box that is a little off does less harm.
_RAMP_START, _RAMP_WIDTH = 0.35, 0.4
_REGRESSED_FROM_IOU = 0.4  # a box further off may lie on another object
# Against a weight of 1 for the boxes' classes. Chosen on VOC's train and val.
_BOX_WEIGHT, _DENSE_CLASS_WEIGHT, _DENSE_BOX_WEIGHT = 3, 0.5, 2


def pooled_logits(logits: Tensor) -> Tensor:
    """Araslanov and Roth's (2020) pooling of [N, patches, C + 1] logits into [N, C + 1].

    Each class's logits are averaged where it is likely, less a penalty for covering very little.
    """
    probabilities = logits.softmax(dim=2)
    coverage = probabilities.mean(dim=1)
    mean_logits = (probabilities * logits).mean(dim=1) / (coverage + _TINY_COVERAGE)
    return mean_logits + (1 - coverage) ** _PENALTY_POWER * (_PENALTY_FLOOR + coverage).log()


def _log_no_box(log_p: Tensor, unboxed: Tensor) -> Tensor:
    """Where there is no box: the background, or one of the photo's [N, C] `unboxed` classes."""
    allowed = functional.pad(unboxed, (0, 1), value=True)[:, None]
    return log_p.masked_fill(~allowed, -torch.inf).logsumexp(dim=2)


def _log_class(log_p: Tensor, classes: Tensor) -> Tensor:
    return log_p.gather(2, classes[..., None])[..., 0]


def detection_losses(
    logits: Tensor,
    regressed: Tensor,
    targets: Tensor,
    classes: Tensor,
    ious: Tensor,
    unboxed: Tensor,
) -> Losses:
    """For [N, R] boxes. `targets` are their nearest pseudo-boxes, at `ious` before regression."""
    log_p, fit = logits.log_softmax(dim=2), ((ious - _RAMP_START) / _RAMP_WIDTH).clamp(0, 1)
    log_right = torch.lerp(_log_no_box(log_p, unboxed), _log_class(log_p, classes), fit)
    box_losses = (1 - generalised_iou(regressed, targets)) * (ious >= _REGRESSED_FROM_IOU)
    return {"loss_cls": -log_right.mean(), "loss_box": _BOX_WEIGHT * box_losses.mean()}


def dense_losses(
    logits: Tensor,
    predicted: Tensor,
    targets: Tensor,
    classes: Tensor,
    on_object: Tensor,
    unboxed: Tensor,
) -> Losses:
    """For [N, P] patches. One that is `on_object` should predict that object's class and box."""
    log_p = logits.log_softmax(dim=2)
    log_right = torch.where(on_object, _log_class(log_p, classes), _log_no_box(log_p, unboxed))
    box_losses = (1 - generalised_iou(predicted, targets)) * on_object
    box_loss = (box_losses.sum(1) / on_object.sum(1).clamp(min=1)).mean()
    return {
        "loss_dense_cls": -_DENSE_CLASS_WEIGHT * log_right.mean(),
        "loss_dense_box": _DENSE_BOX_WEIGHT * box_loss,
    }
