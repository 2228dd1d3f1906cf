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
from wsod2_d2.papers.regions import RegionFeatures
from wsod2_d2.structures import Scored

# One image's predictions, by predictor name: each is [R, width]. Where the proposals have scores,
# "prior" is [R, 1]: each one's over the best.
Outputs = dict[str, Tensor]


class LinearROIHeads(WeakROIHeads):
    """A method adds its predictors, and says what one image's losses and predictions are."""

    @configurable
    def __init__(self, *, regions: RegionFeatures, score_prior: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.regions, self.score_prior = regions, score_prior
        self.predictors: Any = nn.ModuleDict()

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        return super().from_config(cfg, input_shape) | {
            "regions": RegionFeatures(cfg, input_shape_of(cfg, input_shape)),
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

    def add_predictor(self, name: str, width: int, std: float = 0.01) -> None:
        layer = self.predictors[name] = nn.Linear(self.regions.width, width)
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
        """All the predictors in one float32 product, since scores need the precision."""
        features = self.regions(maps, proposals)
        layers = list(self.predictors.values())
        with torch.autocast(self._device_type, enabled=False):
            joined = nn.functional.linear(
                features.float(),
                torch.cat([layer.weight for layer in layers]),
                torch.cat([layer.bias for layer in layers]),
            )
        widths = [layer.out_features for layer in layers]
        return [
            dict(zip(self.predictors, rows.split(widths, dim=1), strict=True)) | _prior(p, rows)
            for rows, p in zip(joined.split([len(p) for p in proposals]), proposals, strict=True)
        ]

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
