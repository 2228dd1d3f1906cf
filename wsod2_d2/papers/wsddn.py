"""WSDDN (Bilen and Vedaldi, 2016): Eq. 1 and 2 of WSOD², and its own paper's regulariser."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY
from detectron2.structures import Instances
from torch import Tensor

from wsod2_d2.modeling.roi_heads import Losses, tag_mask
from wsod2_d2.papers.heads import LinearROIHeads, Outputs
from wsod2_d2.papers.losses import image_loss, spatial_regulariser, wsddn_scores
from wsod2_d2.papers.regions import Role


@ROI_HEADS_REGISTRY.register()
class WSDDNROIHeads(LinearROIHeads):
    """Of its targets it reads `gt_classes` alone."""

    roles: tuple[Role, ...] = ("classes", "detection")

    @configurable
    def __init__(
        self,
        *,
        temperature: float = 1.0,
        spatial_weight: float = 0.0,
        feature_prior: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.temperature, self.spatial_weight = temperature, spatial_weight
        self.feature_prior = feature_prior
        self.add_predictor("classify", "classes", self.num_classes)
        self.add_predictor("detect", "detection", self.num_classes)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        return super().from_config(cfg, input_shape) | {
            "temperature": cfg.WSOD.WSDDN.TEMPERATURE,
            "spatial_weight": cfg.WSOD.WSDDN.SPATIAL_WEIGHT,
            "feature_prior": cfg.WSOD.REGIONS.FEATURE_PRIOR,
        }

    def streams(self, outputs: Outputs) -> tuple[Tensor, Tensor]:
        """The class and detection logits."""
        classify, detect = (self._with_feature_prior(outputs, x) for x in ("classify", "detect"))
        return classify, detect / self.temperature

    def _with_feature_prior(self, outputs: Outputs, name: str) -> Tensor:
        """What the predictor would give from features scaled by the prior."""
        if not self.feature_prior:
            return outputs[name]
        scale = outputs["prior"] ** self.feature_prior
        return torch.lerp(self.predictors[name].bias, outputs[name], scale)

    def region_scores(self, outputs: Outputs) -> Tensor:
        return self.with_prior(wsddn_scores(*self.streams(outputs)), outputs)

    def image_losses(self, outputs: Outputs, boxes: Tensor, target: Instances) -> Losses:
        classify, detect = self.streams(outputs)
        present = tag_mask(target, self.num_classes).to(classify.device, non_blocking=True)
        losses = {"loss_image": image_loss(classify, detect, present)}
        if self.spatial_weight:
            boxes, scores = boxes.to(classify, non_blocking=True), wsddn_scores(classify, detect)
            loss = spatial_regulariser(outputs["features"], boxes, scores, present)
            losses["loss_spatial"] = self.spatial_weight * loss
        return losses

    def image_predictions(self, outputs: Outputs, boxes: Tensor) -> tuple[Tensor, Tensor]:
        return self.region_scores(outputs), boxes[:, None]
