"""WSOD² (Zeng et al., 2019): OICR with a box regressor and bottom-up evidence. Eq. 4 and 6 to 9."""

from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.structures import Instances
from torch import Tensor

from wsod2_d2.errors import UserError
from wsod2_d2.modeling.roi_heads import Losses
from wsod2_d2.papers.assignment import regression_references
from wsod2_d2.papers.heads import Outputs
from wsod2_d2.papers.losses import weighted_smooth_l1
from wsod2_d2.papers.oicr import BranchTargets, OICRROIHeads, upload


@ROI_HEADS_REGISTRY.register()
class WSOD2ROIHeads(OICRROIHeads):
    """With `bottom_up`, its targets are `Tags` with evidence, and `AlphaDecayHook` sets `alpha`."""

    roles = ("classes", "detection", "instances", "regression")

    @configurable
    def __init__(
        self,
        *,
        transform: Box2BoxTransform,
        box_weight: float = 0.3,
        bottom_up: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.transform, self.box_weight, self.bottom_up = transform, box_weight, bottom_up
        self.alpha: float | None = None
        self.add_predictor("deltas", "regression", 4, std=0.001)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        return super().from_config(cfg, input_shape) | {
            "transform": Box2BoxTransform(cfg.MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS),
            "box_weight": cfg.MODEL.ROI_BOX_HEAD.BBOX_REG_LOSS_WEIGHT,
            "bottom_up": bool(cfg.WSOD.CUES),
        }

    def mined_losses(
        self, outputs: Outputs, host: dict[str, np.ndarray], boxes: np.ndarray, target: Instances
    ) -> Losses:
        taught = self.branch_targets(host, boxes, target)
        if self.bottom_up:
            taught = self._with_evidence(taught, host["deltas"], boxes, target)
        box_loss = self._box_loss(outputs["deltas"], boxes, taught[-1])
        return self.refinement_losses(outputs, taught) | {"loss_box": self.box_weight * box_loss}

    def _with_evidence(
        self, taught: list[BranchTargets], deltas: np.ndarray, boxes: np.ndarray, target: Instances
    ) -> list[BranchTargets]:
        """Eq. 8."""
        alpha, evidence = self.alpha, getattr(target, "evidence", None)
        if alpha is None or evidence is None:
            raise UserError("WSOD.CUES needs AlphaDecayHook in the trainer, and WeakDatasetMapper.")
        if alpha == 0:
            return taught
        regressed = self.transform.apply_deltas(torch.from_numpy(deltas), torch.from_numpy(boxes))
        bottom_up = evidence(regressed.numpy(), boxes)
        return [x._replace(weights=alpha * bottom_up + (1 - alpha) * x.weights) for x in taught]

    def _box_loss(self, deltas: Tensor, boxes: np.ndarray, last: BranchTargets) -> Tensor:
        """Eq. 6."""
        positives = np.flatnonzero(last.labels < self.num_classes)
        boxes, labels, weights = boxes[positives], last.labels[positives], last.weights[positives]
        if self.top_down == "seed":
            # A seed's positives all have its score, so Eq. 7 would see the bottom-up term alone.
            references = last.seed_boxes[positives]
        else:
            references = boxes[regression_references(boxes, labels, weights, self.positive_iou)]
        targets = self.transform.get_deltas(torch.from_numpy(boxes), torch.from_numpy(references))
        loss = weighted_smooth_l1(
            deltas[upload(positives, deltas)],
            upload(targets.numpy(), deltas),
            upload(weights, deltas),
        )
        return loss / max(len(positives), 1)

    def image_predictions(self, outputs: Outputs, boxes: Tensor) -> tuple[Tensor, Tensor]:
        scores, _ = super().image_predictions(outputs, boxes)
        return scores, self.transform.apply_deltas(outputs["deltas"], boxes)[:, None]
