"""WSDDN (Bilen and Vedaldi, 2016): Eq. 1 and 2 of WSOD²."""

from typing import Any

import torch
from detectron2.config import configurable
from detectron2.modeling import ROI_HEADS_REGISTRY
from detectron2.structures import Instances
from torch import Tensor

from wsod2_d2.modeling.losses import image_loss, wsddn_scores
from wsod2_d2.modeling.roi_heads.base import Losses, Outputs, WeakROIHeads


@ROI_HEADS_REGISTRY.register()
class WSDDNROIHeads(WeakROIHeads):
    """Of its targets it reads `gt_classes` alone."""

    @configurable
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.add_predictor("classify", self.num_classes)
        self.add_predictor("detect", self.num_classes)

    def image_losses(self, outputs: Outputs, boxes: Tensor, target: Instances) -> Losses:
        tags = target.gt_classes
        present = tags.new_zeros(self.num_classes, dtype=torch.bool).index_fill_(0, tags, True)
        present = present.to(outputs["classify"].device, non_blocking=True)
        return {"loss_image": image_loss(outputs["classify"], outputs["detect"], present)}

    def image_predictions(self, outputs: Outputs, boxes: Tensor) -> tuple[Tensor, Tensor]:
        return wsddn_scores(outputs["classify"], outputs["detect"]), boxes[:, None]
