"""What all the ROI heads share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.structures import ImageList, Instances
from torch import Tensor, nn

from wsod2_d2.modeling.detections import Scored, Selection
from wsod2_d2.modeling.roi_heads.regions import FeatureMaps, RegionFeatures

# One image's predictions, by predictor name: each is [R, width]. Where the proposals have scores,
# "prior" is [R, 1]: each one's over the best.
Outputs = dict[str, Tensor]
Losses = dict[str, Tensor]


def selection_from_config(cfg: CfgNode) -> Selection:
    heads, test = cfg.MODEL.ROI_HEADS, cfg.TEST
    thresholds = heads.NMS_THRESH_TEST, heads.SCORE_THRESH_TEST
    voting = test.VOTING.IOU, test.VOTING.POWER
    return Selection(*thresholds, test.DETECTIONS_PER_IMAGE, *voting, test.NESTED_FACTOR)


def tag_mask(target: Instances, classes: int) -> Tensor:
    tags = target.gt_classes
    return tags.new_zeros(classes, dtype=torch.bool).index_fill_(0, tags, True)


class WeakROIHeads(nn.Module, ABC):
    """Linear predictors on region features, called as Detectron2's `ROIHeads` are.

    A method adds its predictors, and says what one image's losses and predictions are.
    """

    trains_on_new_boxes = False  # which have no cached features

    @configurable
    def __init__(
        self,
        *,
        in_feature: str,
        num_classes: int,
        regions: RegionFeatures,
        selection: Selection,
        score_prior: float = 0.0,
    ) -> None:
        super().__init__()
        self.in_feature, self.num_classes = in_feature, num_classes
        self.regions, self.selection, self.score_prior = regions, selection, score_prior
        self.predictors: Any = nn.ModuleDict()

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        heads = cfg.MODEL.ROI_HEADS
        (in_feature,) = heads.IN_FEATURES
        return {
            "in_feature": in_feature,
            "num_classes": heads.NUM_CLASSES,
            "regions": RegionFeatures(cfg, input_shape[in_feature]),
            "score_prior": cfg.WSOD.REGIONS.SCORE_PRIOR,
            "selection": selection_from_config(cfg),
        }

    @abstractmethod
    def image_losses(self, outputs: Outputs, boxes: Tensor, target: Instances) -> Losses:
        """Every predictor must reach a loss, so that every rank has the same gradients to share."""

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

    def forward(
        self,
        images: ImageList | None,
        features: dict[str, FeatureMaps],
        proposals: Sequence[Instances],
        targets: Sequence[Instances] | None = None,
    ) -> tuple[Sequence[Instances], Losses]:
        maps = features[self.in_feature]
        if not self.training:
            pairs = zip(self.score(maps, proposals), proposals, strict=True)
            return [self.selection(scored, p.image_size) for scored, p in pairs], {}
        assert targets is not None
        proposals, targets = zip(*map(self.sample, proposals, targets), strict=True)
        images_outputs = self.predict(maps, proposals)
        with torch.autocast(self._device_type, enabled=False):
            losses = [
                self.image_losses(outputs, p.proposal_boxes.tensor, target)
                for outputs, p, target in zip(images_outputs, proposals, targets, strict=True)
            ]
        return proposals, {
            name: torch.stack([x[name] for x in losses]).mean() for name in losses[0]
        }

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
    def score(self, maps: FeatureMaps, proposals: Sequence[Instances]) -> list[Scored]:
        scored = []
        for outputs, p in zip(self.predict(maps, proposals), proposals, strict=True):
            boxes = p.proposal_boxes.tensor.to(next(iter(outputs.values())).device)
            scored.append(
                Scored(*(x.cpu().numpy() for x in self.image_predictions(outputs, boxes)))
            )
        return scored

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
