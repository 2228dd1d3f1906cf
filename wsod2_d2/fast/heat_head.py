"""The first stage: class heat maps over a frozen backbone's patches, learned from tags."""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY
from detectron2.structures import Instances
from torch import Tensor, nn
from torch.nn import functional

from wsod2_d2.fast.losses import pooled_logits
from wsod2_d2.modeling.roi_heads import (
    FeatureMaps,
    Losses,
    WeakROIHeads,
    input_shape_of,
    tag_mask,
    without_padding,
)
from wsod2_d2.ops.area_pooling import rectangle_means
from wsod2_d2.ops.diffusion import diffuse
from wsod2_d2.structures import Scored

_PATCHES, _BORDER_PATCHES = 256, 40  # drawn from each photo for a step, so that all are one size
_BORDER_SHARE = 0.6  # is background; the rest may belong to an object that leaves the frame
_AREA_OFFSET = 1.01  # a little over 1, so that the square root has a finite slope with no object
# Shares of a map's peak. The student does not learn from the doubtful patches between them.
_SURE_BACKGROUND, _SURE_OBJECT = 0.3, 0.6
_STUDENT_WIDTH = 128


@ROI_HEADS_REGISTRY.register()
class HeatMapHeads(WeakROIHeads):
    """A linear probe learns the tags, and a small student learns the probe's diffused maps.

    Tags alone let the probe call a class's usual surroundings the class. Two priors stop that: the
    border is mostly background, and objects cover no more of the photo than they must.
    """

    @configurable
    def __init__(
        self,
        *,
        shape: ShapeSpec,
        border_weight: float = 8.0,
        area_weight: float = 1.0,
        student: bool = True,
        diffusions: int = 2,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.stride, self.diffusions = shape.stride, diffusions
        self.border_weight, self.area_weight = border_weight, area_weight
        probe = nn.Linear(shape.channels, self.num_classes + 1)
        nn.init.normal_(probe.weight, std=0.01)
        nn.init.zeros_(probe.bias)
        self.predictors = nn.ModuleDict({"probe": probe})
        if student:
            self.predictors["student"] = nn.Sequential(
                nn.Linear(shape.channels, _STUDENT_WIDTH),
                nn.GELU(),
                nn.Linear(_STUDENT_WIDTH, self.num_classes + 1),
            )

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        options = cfg.WSOD.FAST
        return super().from_config(cfg, input_shape) | {
            "shape": input_shape_of(cfg, input_shape),
            "border_weight": options.BORDER_WEIGHT,
            "area_weight": options.AREA_WEIGHT,
            "student": options.STUDENT,
            "diffusions": options.DIFFUSIONS,
        }

    def losses(
        self, maps: FeatureMaps, proposals: Sequence[Instances], targets: Sequence[Instances]
    ) -> Losses:
        pairs = zip(maps, proposals, strict=True)
        drawn = [_draw_patches(without_padding(one, own, self.stride)) for one, own in pairs]
        tokens = torch.stack(drawn).float()
        tags = torch.stack([tag_mask(target, self.num_classes) for target in targets])
        tags = tags.to(tokens, non_blocking=True)
        with torch.autocast(tokens.device.type, enabled=False):
            logits, border_logits = self.predictors["probe"](tokens).split(_PATCHES, dim=1)
            probabilities = logits.softmax(dim=2)
            tag_losses = functional.binary_cross_entropy_with_logits(
                pooled_logits(logits)[:, :-1], tags, reduction="none"
            )
            log_background = border_logits.log_softmax(dim=2)[..., -1]
            likeliest = log_background.topk(int(_BORDER_SHARE * _BORDER_PATCHES)).values
            # The square root spares large objects, which a linear cost shrinks to their heads.
            area_costs = (_AREA_OFFSET - probabilities[..., -1].mean(dim=1)).sqrt()
            losses = {
                "loss_tags": tag_losses.sum(dim=1).mean(),
                "loss_border": -self.border_weight * likeliest.mean(),
                "loss_area": self.area_weight * area_costs.mean(),
            }
        if "student" in self.predictors:
            anywhere = tokens[:, :_PATCHES]
            losses["loss_student"] = self._student_loss(anywhere, probabilities.detach(), tags)
        return losses

    def _student_loss(self, tokens: Tensor, probabilities: Tensor, tags: Tensor) -> Tensor:
        """A patch's label is the hottest of its photo's tags, or background if all are cool."""
        heats = diffuse(probabilities[..., :-1], tokens, self.diffusions)
        heats = heats / heats.amax(dim=1, keepdim=True).clamp(min=1e-9)
        heat, labels = (heats * tags[:, None]).max(dim=2)
        labels = torch.where(heat < _SURE_BACKGROUND, self.num_classes, labels)
        sure = (heat < _SURE_BACKGROUND) | (heat > _SURE_OBJECT)
        logits = self.predictors["student"](tokens).float()
        losses = functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none")
        return ((losses.view_as(sure) * sure).sum(dim=1) / sure.sum(dim=1).clamp(min=1)).mean()

    def heat_maps(self, features: Tensor, classes: list[int]) -> Tensor:
        """A [D, H, W] map -> one [H, W] heat map for each of `classes`."""
        tokens = features.permute(1, 2, 0).flatten(0, 1).float()
        predictor = self.predictors["student" if "student" in self.predictors else "probe"]
        probabilities = predictor(tokens).float().softmax(dim=1)[:, classes]
        return diffuse(probabilities, tokens, self.diffusions).T.reshape(-1, *features.shape[1:])

    @torch.no_grad()
    def score(self, features: Tensor, proposals: Instances) -> Scored:
        """A proposal's mean heat."""
        features = without_padding(features, proposals, self.stride)
        heats = self.heat_maps(features, list(range(self.num_classes))).permute(1, 2, 0)
        boxes = proposals.proposal_boxes.tensor
        scores = rectangle_means(heats, boxes.to(heats.device) / self.stride).float()
        return Scored(scores.cpu().numpy(), boxes[:, None].cpu().numpy())


def _draw_patches(features: Tensor) -> Tensor:
    """[_PATCHES + _BORDER_PATCHES, D]: some from anywhere, then some from the outermost ring."""
    _, height, width = features.shape
    ring = torch.ones(height, width, dtype=torch.bool)
    ring[1:-1, 1:-1] = False
    border = ring.flatten().nonzero()[:, 0]
    anywhere = torch.randint(height * width, (_PATCHES,))
    drawn = torch.cat([anywhere, border[torch.randint(len(border), (_BORDER_PATCHES,))]])
    tokens = features.permute(1, 2, 0).flatten(0, 1)
    return tokens.index_select(0, drawn.to(features.device, non_blocking=True))
