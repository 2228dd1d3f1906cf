"""The fast recipe's detector: a small Fast R-CNN over a frozen backbone's patch tokens."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.structures import Instances
from torch import Tensor, nn
from torchvision.ops import nms

from wsod2_d2.modeling.detections import Scored, Selection
from wsod2_d2.modeling.light_head import LightHead
from wsod2_d2.modeling.losses import soft_detection_losses, vote_losses
from wsod2_d2.modeling.roi_heads.base import Losses, selection_from_config
from wsod2_d2.modeling.token_scenes import MOSTLY_ON_SEEDS, SceneBatch, TokenScene
from wsod2_d2.ops.box_tensors import tensor_iou
from wsod2_d2.ops.boxes import areas

_VOTED_IN_TESTS = 100  # patches' boxes that join the proposals
_SMALLEST_SIDE = 0.3


@ROI_HEADS_REGISTRY.register()
class LightROIHeads(nn.Module):
    """Its targets hold `gt_boxes`, `gt_classes` and `masks`."""

    @configurable
    def __init__(
        self,
        *,
        in_feature: str,
        stride: int,
        head: LightHead,
        transform: Box2BoxTransform,
        selection: Selection,
        samples: int = 24,
        paste: float = 0.5,
    ) -> None:
        super().__init__()
        self.in_feature, self.stride, self.head = in_feature, stride, head
        self.transform, self.selection = transform, selection
        self.samples, self.paste = samples, paste

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        (in_feature,) = cfg.MODEL.ROI_HEADS.IN_FEATURES
        return {
            "in_feature": in_feature,
            "stride": input_shape[in_feature].stride,
            "head": LightHead(
                input_shape[in_feature].channels,
                cfg.MODEL.ROI_HEADS.NUM_CLASSES,
                cfg.WSOD.FAST.VOTES,
            ),
            "transform": Box2BoxTransform(cfg.MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS),
            "selection": selection_from_config(cfg),
            "samples": cfg.MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE,
            "paste": cfg.WSOD.FAST.PASTE,
        }

    def forward(
        self,
        images: None,
        features: dict[str, Sequence[Tensor]],
        proposals: Sequence[Instances],
        targets: Sequence[Instances],
    ) -> tuple[Sequence[Instances], Losses]:
        # One generator a photo, so that the draws do not depend on SOLVER.IMS_PER_PASS.
        rngs = [np.random.default_rng(int(torch.randint(2**62, ()))) for _ in targets]
        scenes = [
            TokenScene.of(one, p, target, self.stride).augmented(rng, self.paste)
            for one, p, target, rng in zip(
                features[self.in_feature], proposals, targets, rngs, strict=True
            )
        ]
        batch = SceneBatch.of(scenes, rngs, self.samples)
        maps, boxes, losses = self.head.embed(batch.tokens), batch.regions, {}
        if self.head.voter is not None:
            logits, voted = self.head.vote(maps, batch.patches)
            losses = vote_losses(logits, voted, *batch.seeds_at(batch.owners), batch.owners >= 0)
            boxes = torch.cat([boxes, voted[:, MOSTLY_ON_SEEDS].detach()], dim=1)
        boxes = torch.minimum(boxes.clamp(min=0), batch.limits[:, None])
        boxes = torch.cat(
            [boxes[..., :2], boxes[..., 2:].maximum(boxes[..., :2] + _SMALLEST_SIDE)], 2
        )
        logits, deltas = self.head(maps, boxes)
        moved = self.transform.apply_deltas(deltas.flatten(0, 1), boxes.flatten(0, 1)).view_as(
            boxes
        )
        overlaps, closest = tensor_iou(boxes[:, :, None], batch.seeds[:, None]).max(dim=2)
        return proposals, losses | soft_detection_losses(
            logits, moved, *batch.seeds_at(closest), overlaps
        )

    def refine(self, features: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """A [C, H, W] map and [R, 4] pixel boxes -> scores [R + V, C] and boxes, regressed twice.

        The last V start from the patches' own boxes.
        """

        def inside(boxes: Tensor) -> Tensor:
            limits = [features.shape[2], features.shape[1]] * 2
            return torch.stack([boxes[:, i].clamp(min=0).clamp(max=limits[i]) for i in range(4)], 1)

        maps, boxes = self.head.embed(features.permute(1, 2, 0)[None]), boxes / self.stride
        if self.head.voter is not None:
            patches = torch.arange(features.shape[1] * features.shape[2], device=boxes.device)
            logits, voted = self.head.vote(maps, patches[None])
            shares, voted = logits[0].softmax(dim=1), inside(voted[0])
            boxes = torch.cat([boxes, voted[nms(voted, 1 - shares[:, -1], 0.8)[:_VOTED_IN_TESTS]]])
        passes = []
        for _ in range(2):
            logits, deltas = self.head(maps, boxes[None])
            passes.append(logits[0].softmax(dim=1)[:, :-1])
            boxes = inside(self.transform.apply_deltas(deltas[0], boxes))
        scores = passes[0] ** (1 / 3) * passes[1] ** (2 / 3)
        if self.head.voter is not None:
            scores = scores * _agreement(boxes, voted, shares[:, :-1])
        return scores, boxes * self.stride

    @torch.no_grad()
    def score(self, maps: Sequence[Tensor], proposals: Sequence[Instances]) -> list[Scored]:
        refined = [
            self.refine(one, p.proposal_boxes.tensor.to(one.device))
            for one, p in zip(maps, proposals, strict=True)
        ]
        return [Scored(s.cpu().numpy(), boxes[:, None].cpu().numpy()) for s, boxes in refined]


def _agreement(boxes: Tensor, voted: Tensor, shares: Tensor) -> Tensor:
    """[R, C], up to 1: how many patches name each box and class, for the box's size.

    A box on a part or on a group can look right from its cells, but few patches name it.
    """
    with torch.autocast(boxes.device.type, enabled=False):
        votes = tensor_iou(boxes[:, None], voted) ** 3 @ shares
    return (votes / (areas(boxes)[:, None] + 2) + 0.01).clamp(max=1) ** 0.4
