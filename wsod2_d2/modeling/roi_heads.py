"""The interface of every method's ROI heads."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.structures import ImageList, Instances
from torch import Tensor, nn

from wsod2_d2.modeling.selection import Selection
from wsod2_d2.structures import Scored

FeatureMaps = Sequence[Tensor]  # one [D, H, W] map an image
Losses = dict[str, Tensor]


class WeakROIHeads(nn.Module, ABC):
    """Called as Detectron2's `ROIHeads` are. A method says what its losses and scores are."""

    @configurable
    def __init__(self, *, in_feature: str, num_classes: int, selection: Selection) -> None:
        super().__init__()
        self.in_feature, self.num_classes, self.selection = in_feature, num_classes, selection

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        return {
            "in_feature": cfg.MODEL.ROI_HEADS.IN_FEATURES[0],
            "num_classes": cfg.MODEL.ROI_HEADS.NUM_CLASSES,
            "selection": Selection.from_config(cfg),
        }

    @abstractmethod
    def losses(
        self, maps: FeatureMaps, proposals: Sequence[Instances], targets: Sequence[Instances]
    ) -> Losses:
        """Every parameter must reach a loss, so that all ranks have the same gradients to share."""

    @abstractmethod
    def score(self, features: Tensor, proposals: Instances) -> Scored:
        """A row for each of one image's `all_proposals`."""

    def all_proposals(self, features: Tensor, proposals: Instances) -> Instances:
        """The given proposals, and after them any that the heads make themselves."""
        return proposals

    def lr_factors(self) -> dict[nn.Parameter, float]:
        """The parameters that learn at a multiple of the solver's rate."""
        return {}

    def forward(
        self,
        images: ImageList | None,
        features: dict[str, FeatureMaps],
        proposals: Sequence[Instances],
        targets: Sequence[Instances] | None = None,
    ) -> tuple[Sequence[Instances], Losses]:
        maps = features[self.in_feature]
        if self.training:
            assert targets is not None
            return proposals, self.losses(maps, proposals, targets)
        return [
            self.selection(self.score(one, own), own.image_size).as_instances(own.image_size)
            for one, own in zip(maps, proposals, strict=True)
        ], {}


def input_shape_of(cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> ShapeSpec:
    """Of the one feature map that the heads read."""
    (in_feature,) = cfg.MODEL.ROI_HEADS.IN_FEATURES
    return input_shape[in_feature]


def tag_mask(target: Instances, classes: int) -> Tensor:
    tags = target.gt_classes
    return tags.new_zeros(classes, dtype=torch.bool).index_fill_(0, tags, True)


def without_padding(features: Tensor, proposals: Instances, stride: int) -> Tensor:
    """One image's map. `GeneralizedRCNN` pads each image of a batch to the largest."""
    height, width = proposals.image_size
    return features[:, : height // stride, : width // stride]
