"""Feature maps and proposals -> one feature vector a proposal."""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec, cat
from detectron2.modeling import build_box_head
from detectron2.structures import Instances
from torch import Tensor, nn

from wsod2_d2.modeling.backbone import PretrainedBoxHead
from wsod2_d2.modeling.roi_heads import FeatureMaps
from wsod2_d2.ops.roi_pool import roi_pool


class RoIPool(nn.Module):
    def __init__(self, size: int, stride: int) -> None:
        super().__init__()
        self.size, self.stride = size, stride

    def forward(self, features: Tensor, boxes: Tensor) -> Tensor:
        return roi_pool(features, boxes, self.size, 1 / self.stride)

    def extra_repr(self) -> str:
        return f"size={self.size}, stride={self.stride}"


class RegionFeatures(nn.Module):
    """Pooling, the box head's frozen layers, the optional rescaling, and its trained layers."""

    @configurable
    def __init__(self, *, pool: RoIPool, box_head: Any, length: float = 0.0) -> None:
        super().__init__()
        self.pool, self.box_head, self.length = pool, box_head, length
        self.width: int = box_head.output_shape.channels
        self.has_frozen_layers = isinstance(box_head, PretrainedBoxHead) and box_head.frozen_count

    @classmethod
    def from_config(cls, cfg: CfgNode, shape: ShapeSpec) -> dict[str, Any]:
        size = cfg.MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION
        pooled = ShapeSpec(channels=shape.channels, height=size, width=size)
        return {
            "pool": RoIPool(size, shape.stride),
            "box_head": build_box_head(cfg, pooled),
            "length": cfg.WSOD.REGIONS.LENGTH,
        }

    def forward(self, maps: FeatureMaps, proposals: Sequence[Instances]) -> Tensor:
        x = cat(
            [self.pool(m, p.proposal_boxes.tensor) for m, p in zip(maps, proposals, strict=True)]
        )
        if self.has_frozen_layers:
            x = self.box_head.frozen(x)
        if self.length:
            norms = torch.linalg.vector_norm(
                x, 2, tuple(range(1, x.dim())), True, dtype=torch.float32
            )
            x = x * (self.length / norms.clamp(min=1e-6))
        return self.box_head.trained(x) if self.has_frozen_layers else self.box_head(x)
