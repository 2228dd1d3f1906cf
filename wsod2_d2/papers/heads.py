"""What the papers' heads share: linear predictors on region features."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.structures import Instances
from torch import Tensor, nn

from wsod2_d2.modeling.roi_heads import FeatureMaps, Losses, WeakROIHeads, input_shape_of
from wsod2_d2.papers.regions import PooledRegions, RegionFeatures, Role
from wsod2_d2.papers.token_regions import TokenRegions
from wsod2_d2.structures import Scored

# One image's predictions, by predictor name: each is [R, width]. Beside them are its proposals'
# "features" and, where those have scores, their "prior": [R, 1], each one's score over the best.
Outputs = dict[str, Tensor]


class LinearROIHeads(WeakROIHeads):
    """A method adds its predictors, and says what one image's losses and predictions are."""

    roles: tuple[Role, ...]  # those of its predictors

    @configurable
    def __init__(self, *, regions: RegionFeatures, score_prior: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.regions, self.score_prior = regions, score_prior
        self.predictors: Any = nn.ModuleDict()
        self._role_of: dict[str, Role] = {}

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        shape, on_tokens = input_shape_of(cfg, input_shape), cfg.WSOD.REGIONS.FEATURES == "tokens"
        regions = (
            TokenRegions(shape, cls.roles) if on_tokens else PooledRegions(cfg, shape, cls.roles)
        )
        return super().from_config(cfg, input_shape) | {
            "regions": regions,
            "score_prior": cfg.WSOD.REGIONS.SCORE_PRIOR,
        }

    @abstractmethod
    def image_losses(self, outputs: Outputs, boxes: Tensor, target: Instances) -> Losses:
        """For [R, 4] proposals."""

    @abstractmethod
    def image_predictions(self, outputs: Outputs, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Scores [R, C], and boxes [R, 1 or C, 4]."""

    def sample(self, proposals: Instances, target: Instances) -> tuple[Instances, Instances]:
        """The regions of one image to train on, and the target that `image_losses` gets."""
        return proposals, target

    def add_predictor(self, name: str, role: Role, width: int, std: float = 0.01) -> None:
        layer = self.predictors[name] = nn.Linear(self.regions.width(role), width)
        self._role_of[name] = role
        nn.init.normal_(layer.weight, std=std)
        nn.init.zeros_(layer.bias)

    def losses(
        self, maps: FeatureMaps, proposals: Sequence[Instances], targets: Sequence[Instances]
    ) -> Losses:
        proposals, targets = zip(*map(self.sample, proposals, targets), strict=True)
        images_outputs = self.predict(maps, proposals)
        with torch.autocast(self._device_type, enabled=False):
            losses = [
                self.image_losses(outputs, p.proposal_boxes.tensor, target)
                for outputs, p, target in zip(images_outputs, proposals, targets, strict=True)
            ]
        return {name: torch.stack([x[name] for x in losses]).mean() for name in losses[0]}

    def predict(self, maps: FeatureMaps, proposals: Sequence[Instances]) -> list[Outputs]:
        by_role, counts = self.regions(maps, proposals), [len(own) for own in proposals]
        joined = {"features": by_role[self.roles[0]]}
        # Roles that share their features share one product too.
        for features in dict.fromkeys(by_role.values()):
            names = [name for name, role in self._role_of.items() if by_role[role] is features]
            joined |= self._predicted(names, features)
        by_image = zip(*(rows.split(counts) for rows in joined.values()), strict=True)
        return [
            dict(zip(joined, own_rows, strict=True)) | _prior(own, own_rows[-1])
            for own_rows, own in zip(by_image, proposals, strict=True)
        ]

    def _predicted(self, names: list[str], features: Tensor) -> Outputs:
        """In float32, since scores need the precision."""
        layers = [self.predictors[name] for name in names]
        weight, bias = torch.cat([x.weight for x in layers]), torch.cat([x.bias for x in layers])
        with torch.autocast(self._device_type, enabled=False):
            outputs = nn.functional.linear(features.float(), weight, bias)
        if outputs.dim() == 3:
            outputs = outputs.min(dim=1).values
        return dict(zip(names, outputs.split([x.out_features for x in layers], dim=1), strict=True))

    def class_scores(self, outputs: Outputs, name: str) -> Tensor:
        """[R, C + 1], from a predictor that has a background column."""
        return self.with_prior(outputs[name].softmax(dim=1), outputs)

    def with_prior(self, scores: Tensor, outputs: Outputs) -> Tensor:
        return scores * outputs["prior"] ** self.score_prior if self.score_prior else scores

    @torch.no_grad()
    def score(self, features: Tensor, proposals: Instances) -> Scored:
        (outputs,) = self.predict([features], [proposals])
        boxes = proposals.proposal_boxes.tensor.to(features.device)
        return Scored(*(x.cpu().numpy() for x in self.image_predictions(outputs, boxes)))

    @property
    def _device_type(self) -> str:
        return next(self.predictors.parameters()).device.type


def _prior(proposals: Instances, beside: Tensor) -> Outputs:
    if not proposals.has("objectness_logits"):
        return {}
    scores = proposals.objectness_logits[:, None].clamp(min=torch.finfo(torch.float32).tiny)
    return {
        "prior": (scores / scores.max() if len(scores) else scores).to(beside, non_blocking=True)
    }
