"""ZLDN's detector (Zhang et al., 2018): Fast R-CNN on mined boxes, with the weights of Eq. 8."""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.modeling.sampling import subsample_labels
from detectron2.structures import Boxes, Instances
from torch import Tensor

from wsod2_d2.modeling.roi_heads import Losses
from wsod2_d2.papers.assignment import label_proposals
from wsod2_d2.papers.heads import LinearROIHeads, Outputs
from wsod2_d2.papers.losses import weighted_cross_entropy, weighted_smooth_l1


@ROI_HEADS_REGISTRY.register()
class ZLDNROIHeads(LinearROIHeads):
    """Its targets hold `gt_boxes` and `gt_classes`, and may hold `weights` and `admitted`."""

    roles = ("instances", "regression")

    @configurable
    def __init__(
        self,
        *,
        transform: Box2BoxTransform,
        samples: int = 64,
        positive_fraction: float = 0.25,
        ious: Sequence[float] = (0.1, 0.5),
        class_agnostic: bool = False,
        box_weight: float = 1.0,
        **kwargs: Any,
    ) -> None:
        """`ious` are those from which a proposal is a negative, and a positive."""
        super().__init__(**kwargs)
        self.transform, self.box_weight = transform, box_weight
        self.samples, self.positive_fraction, self.ious = samples, positive_fraction, ious
        self.regressors = 1 if class_agnostic else self.num_classes
        self.add_predictor("classify", "instances", self.num_classes + 1)
        self.add_predictor("deltas", "regression", 4 * self.regressors, std=0.001)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        heads, box_head = cfg.MODEL.ROI_HEADS, cfg.MODEL.ROI_BOX_HEAD
        return super().from_config(cfg, input_shape) | {
            "transform": Box2BoxTransform(box_head.BBOX_REG_WEIGHTS),
            "samples": heads.BATCH_SIZE_PER_IMAGE,
            "positive_fraction": heads.POSITIVE_FRACTION,
            "ious": (cfg.WSOD.ZLDN.NEGATIVE_IOU, heads.IOU_THRESHOLDS[-1]),
            "class_agnostic": box_head.CLS_AGNOSTIC_BBOX_REG,
            "box_weight": box_head.BBOX_REG_LOSS_WEIGHT,
        }

    def sample(self, proposals: Instances, target: Instances) -> tuple[Instances, Instances]:
        """A few regions, the mined boxes among them, and one row of targets for each."""
        target = target.to("cpu")
        mined, fields = target.gt_boxes.tensor, target.get_fields()
        admitted = fields.get("admitted", torch.ones(len(mined), dtype=torch.bool))
        boxes = torch.cat([proposals.proposal_boxes.tensor.cpu(), mined[admitted]])
        labels, closest = map(
            torch.from_numpy,
            label_proposals(
                boxes.numpy(),
                mined.numpy(),
                target.gt_classes.numpy(),
                admitted.numpy(),
                background=self.num_classes,
                negative_iou=self.ious[0],
                positive_iou=self.ious[1],
            ),
        )
        positives, negatives = subsample_labels(
            labels, self.samples, self.positive_fraction, self.num_classes
        )
        chosen, sources = torch.cat([positives, negatives]), closest[positives]
        weights, deltas = torch.ones(len(chosen)), torch.zeros(len(chosen), 4)
        weights[: len(positives)] = fields.get("weights", torch.ones(len(mined)))[sources]
        deltas[: len(positives)] = self.transform.get_deltas(boxes[positives], mined[sources])
        size = proposals.image_size
        return (
            Instances(size, proposal_boxes=Boxes(boxes[chosen])),
            Instances(size, labels=labels[chosen], weights=weights, deltas=deltas),
        )

    def image_losses(self, outputs: Outputs, boxes: Tensor, target: Instances) -> Losses:
        target = target.to(outputs["classify"].device, non_blocking=True)
        rows = torch.arange(len(boxes), device=target.labels.device)
        deltas = outputs["deltas"].unflatten(1, (-1, 4))[rows, target.labels % self.regressors]
        positive_weights = target.weights * (target.labels < self.num_classes)
        box_loss = weighted_smooth_l1(deltas, target.deltas, positive_weights) / max(len(boxes), 1)
        return {
            "loss_cls": weighted_cross_entropy(outputs["classify"], target.labels, target.weights),
            "loss_box": self.box_weight * box_loss,
        }

    def image_predictions(self, outputs: Outputs, boxes: Tensor) -> tuple[Tensor, Tensor]:
        regressed = self.transform.apply_deltas(outputs["deltas"], boxes)
        return self.class_scores(outputs, "classify")[:, :-1], regressed.unflatten(1, (-1, 4))
