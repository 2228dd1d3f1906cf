"""The fast recipe's first stage: class heat maps over a frozen backbone's patches, from tags."""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY
from detectron2.structures import Instances
from torch import Tensor, nn
from torch.nn import functional

from wsod2_d2.mining.token_heat import diffuse
from wsod2_d2.modeling.losses import pooled_logits
from wsod2_d2.modeling.roi_heads.base import Losses, tag_mask

_PATCHES, _BORDER_PATCHES = 256, 40  # drawn from each image for a step
_BORDER_SHARE = 0.6  # the rest of the border may belong to an object that leaves the frame
_SURE_BACKGROUND, _SURE_OBJECT = 0.3, 0.6
_STUDENT_WIDTH = 128


@ROI_HEADS_REGISTRY.register()
class HeatMapHeads(nn.Module):
    """A linear probe learns the tags, and a small student learns the probe's diffused maps.

    Tags alone let the probe call a class's usual surroundings the class. Two priors stop that: the
    border is mostly background, and objects cover no more of the photo than they must.
    """

    @configurable
    def __init__(
        self,
        *,
        in_feature: str,
        channels: int,
        num_classes: int,
        border_weight: float = 8.0,
        area_weight: float = 1.0,
        student: bool = True,
        diffusions: int = 2,
    ) -> None:
        super().__init__()
        self.in_feature, self.num_classes, self.diffusions = in_feature, num_classes, diffusions
        self.border_weight, self.area_weight = border_weight, area_weight
        probe = nn.Linear(channels, num_classes + 1)
        nn.init.normal_(probe.weight, std=0.01)
        nn.init.zeros_(probe.bias)
        self.predictors = nn.ModuleDict({"probe": probe})
        if student:
            self.predictors["student"] = nn.Sequential(
                nn.Linear(channels, _STUDENT_WIDTH),
                nn.GELU(),
                nn.Linear(_STUDENT_WIDTH, num_classes + 1),
            )

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        (in_feature,), options = cfg.MODEL.ROI_HEADS.IN_FEATURES, cfg.WSOD.FAST
        return {
            "in_feature": in_feature,
            "channels": input_shape[in_feature].channels,
            "num_classes": cfg.MODEL.ROI_HEADS.NUM_CLASSES,
            "border_weight": options.BORDER_WEIGHT,
            "area_weight": options.AREA_WEIGHT,
            "student": options.STUDENT,
            "diffusions": options.DIFFUSIONS,
        }

    def forward(
        self,
        images: None,
        features: dict[str, Sequence[Tensor]],
        proposals: Sequence[Instances],
        targets: Sequence[Instances],
    ) -> tuple[Sequence[Instances], Losses]:
        tokens = torch.stack([_draw_patches(one) for one in features[self.in_feature]]).float()
        tags = torch.stack([tag_mask(target, self.num_classes) for target in targets])
        tags = tags.to(tokens, non_blocking=True)
        with torch.autocast(tokens.device.type, enabled=False):
            logits, border = self.predictors["probe"](tokens).split(_PATCHES, dim=1)
            shares = logits.softmax(dim=2)
            tag_losses = functional.binary_cross_entropy_with_logits(
                pooled_logits(logits)[:, :-1], tags, reduction="none"
            )
            likeliest = border.log_softmax(dim=2)[..., -1].topk(
                int(_BORDER_SHARE * _BORDER_PATCHES)
            )
            # The square root spares large objects, which a linear cost shrinks to their heads.
            covered = (1.01 - shares[..., -1].mean(dim=1)).sqrt()
            losses = {
                "loss_tags": tag_losses.sum(dim=1).mean(),
                "loss_border": -self.border_weight * likeliest.values.mean(),
                "loss_area": self.area_weight * covered.mean(),
            }
        if "student" in self.predictors:
            losses["loss_student"] = self._student_loss(tokens[:, :_PATCHES], shares.detach(), tags)
        return proposals, losses

    def _student_loss(self, tokens: Tensor, shares: Tensor, tags: Tensor) -> Tensor:
        heats = diffuse(shares[..., :-1], tokens, self.diffusions)
        heat, labels = (heats / heats.amax(1, keepdim=True).clamp(min=1e-9) * tags[:, None]).max(2)
        labels = torch.where(heat < _SURE_BACKGROUND, self.num_classes, labels)
        sure = (heat < _SURE_BACKGROUND) | (heat > _SURE_OBJECT)
        logits = self.predictors["student"](tokens).float()
        losses = functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none")
        return ((losses.view_as(sure) * sure).sum(dim=1) / sure.sum(dim=1).clamp(min=1)).mean()

    def heat_maps(self, features: Tensor, tags: list[int]) -> Tensor:
        """[T, H, W] for one [C, H, W] map."""
        tokens = features.permute(1, 2, 0).flatten(0, 1).float()
        shares = list(self.predictors.values())[-1](tokens).float().softmax(dim=1)[:, tags]
        return diffuse(shares, tokens, self.diffusions).T.reshape(-1, *features.shape[1:])


def _draw_patches(features: Tensor) -> Tensor:
    """[_PATCHES + _BORDER_PATCHES, C]: some from anywhere, then some from the outermost ring."""
    _, height, width = features.shape
    ring = torch.ones(height, width, dtype=torch.bool)
    ring[1:-1, 1:-1] = False
    border = ring.flatten().nonzero()[:, 0]
    anywhere = torch.randint(height * width, (_PATCHES,))
    drawn = torch.cat([anywhere, border[torch.randint(len(border), (_BORDER_PATCHES,))]])
    tokens = features.permute(1, 2, 0).flatten(0, 1)
    return tokens.index_select(0, drawn.to(features.device, non_blocking=True))
