"""A pretrained classifier's two halves, as a Detectron2 backbone and box head."""

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, ROI_BOX_HEAD_REGISTRY, Backbone
from torch import Tensor, nn

from wsod2_d2.errors import UserError
from wsod2_d2.modeling.low_rank import factor_linear_layers
from wsod2_d2.modeling.networks import UNSET, Network, build_network
from wsod2_d2.modeling.vit import TokenSmoothing

FEATURE = "features"


def _network(cfg: CfgNode) -> Network:
    return build_network(cfg.WSOD.NETWORK.NAME, cfg.WSOD.NETWORK.WEIGHTS, cfg.WSOD.NETWORK.STRIDE)


class PretrainedBackbone(Backbone):
    """Takes RGB from 0 to 255, and normalises it as its weights expect."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: Network, *, stride: int, freeze_at: int) -> None:
        super().__init__()
        self.stages = nn.Sequential(*network.trunk)
        self.stages.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.stages[:freeze_at].requires_grad_(False)
        self.register_buffer("mean", torch.tensor(network.mean).view(3, 1, 1) * 255)
        self.register_buffer("std", torch.tensor(network.std).view(3, 1, 1) * 255)
        self._out_features = [FEATURE]
        self._out_feature_channels = {FEATURE: network.channels}
        self._out_feature_strides = {FEATURE: stride}

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        # `contiguous` would leave a batch of one with strides that convolutions take for NCHW.
        images = ((images - self.mean) / self.std).clone(memory_format=torch.channels_last)
        return {FEATURE: self.stages(images)}


@BACKBONE_REGISTRY.register()
def build_pretrained_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> PretrainedBackbone:
    if cfg.INPUT.FORMAT != "RGB" or any(cfg.MODEL.PIXEL_MEAN) or set(cfg.MODEL.PIXEL_STD) != {1}:
        raise UserError(
            "This backbone normalises its own input. Set INPUT.FORMAT to RGB, "
            "MODEL.PIXEL_MEAN to [0, 0, 0] and MODEL.PIXEL_STD to [1, 1, 1]."
        )
    network = _network(cfg)
    if cfg.WSOD.NETWORK.SMOOTHING:
        network.trunk.append(TokenSmoothing(cfg.WSOD.NETWORK.SMOOTHING))
    return PretrainedBackbone(
        network, stride=cfg.WSOD.NETWORK.STRIDE, freeze_at=cfg.MODEL.BACKBONE.FREEZE_AT
    )


@ROI_BOX_HEAD_REGISTRY.register()
class PretrainedBoxHead(nn.Module):
    """VGG16's fc6 and fc7, or a ResNet's res5."""

    def __init__(self, cfg: CfgNode, input_shape: ShapeSpec) -> None:
        super().__init__()
        network = _network(cfg)
        if not network.head_width:
            raise UserError(
                f"{cfg.WSOD.NETWORK.NAME} has no box head. Set WSOD.REGIONS.FEATURES tokens."
            )
        if network.pool_size not in (None, input_shape.height):
            raise UserError(
                f"{cfg.WSOD.NETWORK.NAME} needs MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION "
                f"{network.pool_size}, not {input_shape.height}."
            )
        self.stages = nn.ModuleList(network.head())
        if ranks := cfg.WSOD.NETWORK.FC_RANKS:
            factor_linear_layers(self.stages, ranks, by_svd=cfg.WSOD.NETWORK.WEIGHTS != UNSET)
        self.frozen_count = max(cfg.MODEL.BACKBONE.FREEZE_AT - len(network.trunk), 0)
        self.stages[: self.frozen_count].requires_grad_(False)
        self.dropout = nn.Dropout(cfg.WSOD.NETWORK.DROPOUT)
        self.output_shape = ShapeSpec(channels=network.head_width)

    def frozen(self, x: Tensor) -> Tensor:
        for stage in self.stages[: self.frozen_count]:
            x = stage(x)
        return x

    def trained(self, x: Tensor) -> Tensor:
        for index, stage in enumerate(self.stages[self.frozen_count :]):
            x = stage(self.dropout(x) if index else x)
        return self.dropout(x)

    def forward(self, pooled: Tensor) -> Tensor:
        return self.trained(self.frozen(pooled))
