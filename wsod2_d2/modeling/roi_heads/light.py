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
from torch.nn import functional

from wsod2_d2.modeling.detections import Scored, Selection
from wsod2_d2.modeling.losses import soft_detection_losses
from wsod2_d2.modeling.roi_heads.base import Losses, selection_from_config
from wsod2_d2.modeling.token_scenes import TokenScene

# Where a box is cut into cells, in shares of its side. The outer cells lie around the box.
_CUTS = (-0.25, 0.0, 0.2, 0.5, 0.8, 1.0, 1.25)
_TOKEN_WIDTH, _CELL_WIDTH, _WIDTH = 128, 32, 256


def _coverage(low: Tensor, high: Tensor, patches: Tensor) -> tuple[Tensor, Tensor]:
    """Along one axis, each patch's weight in each cell [N, R, 6, P] and in the box [N, R, P]."""
    cuts = low[..., None] + (high - low).clamp(min=0.01)[..., None] * low.new_tensor(_CUTS)
    before = (cuts[..., None] - patches).clamp(0, 1)
    cells = (before[:, :, 1:] - before[:, :, :-1]) / (cuts[..., 1:] - cuts[..., :-1])[..., None]
    return cells, (before[:, :, -2] - before[:, :, 1]) / (cuts[..., -2] - cuts[..., 1])[..., None]


class LightHead(nn.Module):
    """Area pooling on a 6 x 6 grid is two small matrix products. Boxes are in patches."""

    def __init__(self, channels: int, num_classes: int) -> None:
        super().__init__()
        self.narrow = nn.Linear(channels, _TOKEN_WIDTH)
        self.to_cells = nn.Linear(_TOKEN_WIDTH, _CELL_WIDTH)
        self.mix = nn.Conv2d(_CELL_WIDTH, _CELL_WIDTH, 3, padding=1)
        self.hidden = nn.Sequential(
            nn.Linear((len(_CUTS) - 1) ** 2 * _CELL_WIDTH + _TOKEN_WIDTH + 2, _WIDTH),
            nn.GELU(),
            nn.Linear(_WIDTH, _WIDTH),
            nn.GELU(),
        )
        self.predictors = nn.Linear(_WIDTH, num_classes + 1 + 4)
        nn.init.normal_(self.predictors.weight, std=0.01)
        nn.init.zeros_(self.predictors.bias)
        nn.init.constant_(self.predictors.bias[num_classes], 3)  # most boxes are background

    def embed(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """[N, H, W, C] -> the maps that are pooled over a whole box, and over its cells."""
        wide = functional.gelu(self.narrow(tokens))
        # All-zero tokens pad a batch, and count as outside the photo.
        inside = (tokens[..., :4] != 0).any(dim=3, keepdim=True)
        narrow = self.to_cells(wide) * inside
        mixed = self.mix(functional.gelu(narrow).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return wide, narrow + mixed * inside

    def forward(self, maps: tuple[Tensor, Tensor], boxes: Tensor) -> tuple[Tensor, Tensor]:
        """[N, R, 4] -> logits [N, R, C + 1] and deltas [N, R, 4]."""
        wide, narrow = maps
        count, height, width, _ = narrow.shape
        across, whole_width = _coverage(
            boxes[..., 0], boxes[..., 2], torch.arange(width, device=boxes.device)
        )
        down, whole_height = _coverage(
            boxes[..., 1], boxes[..., 3], torch.arange(height, device=boxes.device)
        )
        rows = (down.flatten(1, 2) @ narrow.flatten(2)).reshape(
            count, -1, len(_CUTS) - 1, width, _CELL_WIDTH
        )
        cells = (across @ rows.transpose(2, 3).flatten(3)).flatten(2)
        whole = (whole_height[..., None] * whole_width[:, :, None]).flatten(2) @ wide.flatten(1, 2)
        sides = ((boxes[..., 2:] - boxes[..., :2]).clamp(min=0.2) / 10).log().to(cells.dtype)
        features = self.hidden(torch.cat([cells, whole, sides], dim=2))
        with torch.autocast(boxes.device.type, enabled=False):
            outputs = self.predictors(features.float())
        return outputs[..., :-4], outputs[..., -4:]


@ROI_HEADS_REGISTRY.register()
class LightROIHeads(nn.Module):
    """Its targets hold `gt_boxes`, `gt_classes` and, for pasting, `masks`."""

    @configurable
    def __init__(
        self,
        *,
        in_feature: str,
        stride: int,
        head: LightHead,
        transform: Box2BoxTransform,
        selection: Selection,
        samples: int = 64,
        paste: float = 0.7,
    ) -> None:
        super().__init__()
        self.in_feature, self.stride, self.head = in_feature, stride, head
        self.transform, self.selection, self.samples, self.paste = (
            transform,
            selection,
            samples,
            paste,
        )

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        (in_feature,) = cfg.MODEL.ROI_HEADS.IN_FEATURES
        return {
            "in_feature": in_feature,
            "stride": input_shape[in_feature].stride,
            "head": LightHead(input_shape[in_feature].channels, cfg.MODEL.ROI_HEADS.NUM_CLASSES),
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
        # One generator a photo, so that the draws do not depend on how a batch is split.
        rngs = [np.random.default_rng(int(torch.randint(2**62, ()))) for _ in targets]
        scenes = [
            TokenScene.of(one, p, target, self.stride).augmented(rng, self.paste)
            for one, p, target, rng in zip(
                features[self.in_feature], proposals, targets, rngs, strict=True
            )
        ]
        height, width = np.max([scene.size for scene in scenes], axis=0)
        tokens = scenes[0].tokens.new_zeros(len(scenes), height, width, scenes[0].tokens.shape[2])
        for padded, scene in zip(tokens, scenes, strict=True):
            padded[: scene.size[0], : scene.size[1]] = scene.tokens
        boxes, seeds, classes, overlaps = (
            torch.from_numpy(np.stack(parts))
            for parts in zip(
                *(s.regions(rng, self.samples) for s, rng in zip(scenes, rngs, strict=True)),
                strict=True,
            )
        )
        wanted = self.transform.get_deltas(boxes.flatten(0, 1), seeds.flatten(0, 1)).view_as(boxes)
        boxes, wanted, classes, overlaps = (
            x.to(tokens.device, non_blocking=True) for x in (boxes, wanted, classes, overlaps)
        )
        logits, deltas = self.head(self.head.embed(tokens), boxes)
        return proposals, soft_detection_losses(logits, deltas, wanted, classes, overlaps)

    def refine(self, features: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """A [C, H, W] map and [R, 4] pixel boxes -> scores [R, C] and boxes, regressed twice."""
        maps, boxes = self.head.embed(features.permute(1, 2, 0)[None]), boxes / self.stride
        scores = []
        for _ in range(2):
            logits, deltas = self.head(maps, boxes[None])
            scores.append(logits[0].softmax(dim=1)[:, :-1])
            boxes = self.transform.apply_deltas(deltas[0], boxes).clamp(min=0)
            limits = [features.shape[2], features.shape[1]] * 2
            boxes = torch.stack([boxes[:, i].clamp(max=limits[i]) for i in range(4)], dim=1)
        return scores[0] ** (1 / 3) * scores[1] ** (2 / 3), boxes * self.stride

    @torch.no_grad()
    def score(self, maps: Sequence[Tensor], proposals: Sequence[Instances]) -> list[Scored]:
        refined = [
            self.refine(one, p.proposal_boxes.tensor.to(one.device))
            for one, p in zip(maps, proposals, strict=True)
        ]
        return [Scored(s.cpu().numpy(), boxes[:, None].cpu().numpy()) for s, boxes in refined]
