"""Feature maps and proposals -> the features of each proposal that the predictors read."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Any, Literal

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec, cat
from detectron2.modeling import build_box_head
from detectron2.structures import Instances
from torch import Tensor, nn

from wsod2_d2.errors import UserError
from wsod2_d2.modeling.backbone import PretrainedBoxHead
from wsod2_d2.modeling.roi_heads import FeatureMaps
from wsod2_d2.ops.roi_pool import roi_pool

# What a predictor is for: WSDDN's two streams, an instance classifier, or a box regressor.
Role = Literal["classes", "detection", "instances", "regression"]


class RegionFeatures(nn.Module, ABC):
    stride: int

    @abstractmethod
    def width(self, role: Role) -> int: ...

    @abstractmethod
    def forward(self, maps: FeatureMaps, proposals: Sequence[Instances]) -> dict[Role, Tensor]:
        """For each role [R, width], with all the images' proposals in a row.

        A role may get [R, V, width] instead. Its predictors then give their least over the V.
        """


class RoIPool(nn.Module):
    def __init__(self, size: int, stride: int) -> None:
        super().__init__()
        self.size, self.stride = size, stride

    def forward(self, features: Tensor, boxes: Tensor) -> Tensor:
        return roi_pool(features, boxes, self.size, 1 / self.stride)


class PooledRegions(RegionFeatures):
    """The papers' own: RoIPool and a box head, whose output serves every role."""

    @configurable
    def __init__(
        self,
        *,
        pool: RoIPool,
        box_head: Any,
        roles: Collection[Role],
        score_gain: float = 0.0,
        length: float = 0.0,
    ) -> None:
        super().__init__()
        self.pool, self.box_head, self.roles, self.stride = pool, box_head, roles, pool.stride
        self.score_gain, self.length = score_gain, length
        self.has_frozen_layers = isinstance(box_head, PretrainedBoxHead) and box_head.frozen_count

    @classmethod
    def from_config(cls, cfg: CfgNode, shape: ShapeSpec, roles: Collection[Role]) -> dict[str, Any]:
        size = cfg.MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION
        pooled = ShapeSpec(channels=shape.channels, height=size, width=size)
        return {
            "pool": RoIPool(size, shape.stride),
            "box_head": build_box_head(cfg, pooled),
            "roles": roles,
            "score_gain": cfg.WSOD.REGIONS.SCORE_GAIN,
            "length": cfg.WSOD.REGIONS.LENGTH,
        }

    def width(self, role: Role) -> int:
        return self.box_head.output_shape.channels

    def forward(self, maps: FeatureMaps, proposals: Sequence[Instances]) -> dict[Role, Tensor]:
        x = cat([self._pooled(one, own) for one, own in zip(maps, proposals, strict=True)])
        if self.has_frozen_layers:
            x = self.box_head.frozen(x)
        if self.length:
            axes = tuple(range(1, x.dim()))
            norms = torch.linalg.vector_norm(x, 2, axes, keepdim=True, dtype=torch.float32)
            x = x * (self.length / norms.clamp(min=1e-6))
        x = self.box_head.trained(x) if self.has_frozen_layers else self.box_head(x)
        return dict.fromkeys(self.roles, x)

    def _pooled(self, features: Tensor, proposals: Instances) -> Tensor:
        pooled = self.pool(features, proposals.proposal_boxes.tensor)
        if not self.score_gain:
            return pooled
        if not proposals.has("objectness_logits"):
            raise UserError("WSOD.REGIONS.SCORE_GAIN serves WSDDN, and needs scored proposals.")
        gains = 1 + self.score_gain * proposals.objectness_logits
        return pooled * gains.to(pooled, non_blocking=True)[:, None, None, None]
