"""WSDDN (Bilen and Vedaldi, 2016): Eq. 1 and 2 of WSOD²."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY
from detectron2.structures import Instances
from torch import Tensor

from wsod2_d2.modeling.roi_heads import Losses, tag_mask
from wsod2_d2.papers.heads import LinearROIHeads, Outputs
from wsod2_d2.papers.losses import image_loss, wsddn_scores


@ROI_HEADS_REGISTRY.register()
class WSDDNROIHeads(LinearROIHeads):
    """Of its targets it reads `gt_classes` alone."""

    @configurable
    def __init__(self, *, feature_prior: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.feature_prior = feature_prior
        self.add_predictor("classify", self.num_classes)
        self.add_predictor("detect", self.num_classes)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        own = {"feature_prior": cfg.WSOD.REGIONS.FEATURE_PRIOR}
        return super().from_config(cfg, input_shape) | own

    def streams(self, outputs: Outputs) -> list[Tensor]:
        """The class and detection logits, as they come out of features scaled by the prior."""
        names = "classify", "detect"
        if not self.feature_prior:
            return [outputs[name] for name in names]
        scale = outputs["prior"] ** self.feature_prior
        return [torch.lerp(self.predictors[name].bias, outputs[name], scale) for name in names]

    def region_scores(self, outputs: Outputs) -> Tensor:
        return self.with_prior(wsddn_scores(*self.streams(outputs)), outputs)

    def image_losses(self, outputs: Outputs, boxes: Tensor, target: Instances) -> Losses:
        classify, detect = self.streams(outputs)
        present = tag_mask(target, self.num_classes).to(classify.device, non_blocking=True)
        return {"loss_image": image_loss(classify, detect, present)}

    def image_predictions(self, outputs: Outputs, boxes: Tensor) -> tuple[Tensor, Tensor]:
        return self.region_scores(outputs), boxes[:, None]
