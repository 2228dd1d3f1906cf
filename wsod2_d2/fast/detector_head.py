"""The last stage: a small detector over a frozen backbone's tokens, trained on pseudo-boxes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.structures import Boxes, Instances
from torch import Tensor
from torchvision.ops import nms

from wsod2_d2.fast.augmentation import PATCHES_FOR_BOXES, TokenBatch, TokenPhoto
from wsod2_d2.fast.losses import dense_losses, detection_losses
from wsod2_d2.fast.network import HeadMaps, LightHead
from wsod2_d2.fast.pretrained import load_starting_weights
from wsod2_d2.modeling.roi_heads import (
    FeatureMaps,
    Losses,
    WeakROIHeads,
    input_shape_of,
    without_padding,
)
from wsod2_d2.ops.box_tensors import tensor_iou
from wsod2_d2.ops.boxes import areas
from wsod2_d2.structures import Scored

_SMALLEST_SIDE = 0.3  # in patches, of a box to train on
_DENSE_PROPOSALS, _DENSE_NMS = 100, 0.8  # the dense head's boxes that join the proposals
# A box is regressed twice, and its score is a weighted geometric mean of the two passes'. The
# second counts more, since it sees the better box.
_PASS_WEIGHTS = (1 / 3, 2 / 3)

# Agreement between a box and the dense head. These were chosen on VOC's train and val.
_AGREEMENT_SHARPNESS = 3  # a patch counts by its own box's IoU to this power
_EXTRA_AREA = 2  # patches, so that one patch cannot vouch for a tiny box
_AGREEMENT_FLOOR = 0.01  # a box that no patch predicts keeps a little score
_AGREEMENT_POWER = 0.4  # its weight against the box head's own score


class DensePredictions(NamedTuple):
    scores: Tensor  # [H * W, C]
    boxes: Tensor  # [H * W, 4]
    proposals: Tensor  # the best distinct ones of those boxes


class Predictions(NamedTuple):
    """Both heads', on the host. Boxes are measured in patches."""

    grid: tuple[int, int]
    scores: np.ndarray  # [K, C]
    boxes: np.ndarray  # [K, 4]
    patch_scores: np.ndarray  # [H * W, C]
    patch_boxes: np.ndarray  # [H * W, 4]


@ROI_HEADS_REGISTRY.register()
class LightROIHeads(WeakROIHeads):
    """Its targets hold `gt_boxes` and `gt_classes`, and may hold `masks` and `weights`."""

    @configurable
    def __init__(
        self,
        *,
        stride: int,
        head: LightHead,
        transform: Box2BoxTransform,
        samples: int = 24,
        paste: float = 0.5,
        dropout: float = 0.2,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.stride, self.head, self.transform = stride, head, transform
        self.samples, self.paste, self.dropout = samples, paste, dropout

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        shape, heads = input_shape_of(cfg, input_shape), cfg.MODEL.ROI_HEADS
        options = cfg.WSOD.FAST
        head = LightHead(shape.channels, heads.NUM_CLASSES, options.VOTES, options.SIMILARITY)
        load_starting_weights(head, cfg)
        return super().from_config(cfg, input_shape) | {
            "stride": shape.stride,
            "head": head,
            "transform": Box2BoxTransform(cfg.MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS),
            "samples": heads.BATCH_SIZE_PER_IMAGE,
            "paste": options.PASTE,
            "dropout": options.DROPOUT,
        }

    def losses(
        self, maps: FeatureMaps, proposals: Sequence[Instances], targets: Sequence[Instances]
    ) -> Losses:
        batch = self._augmented_batch(maps, proposals, targets)
        read, boxes, losses = self.head.read(batch.tokens), batch.boxes, {}
        if self.head.dense is not None:
            logits, predicted = self.head.predict_densely(read, batch.patches)
            on_object = batch.owners >= 0
            wanted = batch.targets_at(batch.owners)
            losses = dense_losses(logits, predicted, *wanted, on_object, batch.unboxed)
            boxes = torch.cat([boxes, predicted[:, PATCHES_FOR_BOXES].detach()], dim=1)
        low, high = torch.minimum(boxes.clamp(min=0), batch.limits[:, None]).split(2, dim=2)
        boxes = torch.cat([low, high.maximum(low + _SMALLEST_SIDE)], dim=2)
        logits, deltas = self.head(read, boxes)
        regressed = self.transform.apply_deltas(deltas.flatten(0, 1), boxes.flatten(0, 1))
        ious, nearest = tensor_iou(boxes[:, :, None], batch.pseudo_boxes[:, None]).max(dim=2)
        return losses | detection_losses(
            logits, regressed.view_as(boxes), *batch.targets_at(nearest), ious, batch.unboxed
        )

    def _augmented_batch(
        self, maps: FeatureMaps, proposals: Sequence[Instances], targets: Sequence[Instances]
    ) -> TokenBatch:
        # One generator a photo, so that the draws do not depend on SOLVER.IMS_PER_PASS.
        rngs = [np.random.default_rng(int(torch.randint(2**62, ()))) for _ in targets]
        photos = []
        for features, own, target, rng in zip(maps, proposals, targets, rngs, strict=True):
            features = without_padding(features, own, self.stride)
            photo = TokenPhoto.of(features, own, target, self.stride)
            photos.append(photo.augmented(rng, self.paste))
        return TokenBatch.of(photos, rngs, self.num_classes, self.samples, self.dropout)

    @torch.no_grad()
    def score(self, features: Tensor, proposals: Instances) -> Scored:
        features = without_padding(features, proposals, self.stride)
        scores, boxes = self.refine(features, proposals.proposal_boxes.tensor.to(features.device))
        return Scored(scores.cpu().numpy(), boxes[:, None].cpu().numpy())

    @torch.no_grad()
    def all_proposals(self, features: Tensor, proposals: Instances) -> Instances:
        if self.head.dense is None:
            return proposals
        features = without_padding(features, proposals, self.stride)
        dense = self._predict_densely(self.head.read(features.permute(1, 2, 0)[None]))
        boxes = [proposals.proposal_boxes.tensor.cpu(), dense.proposals.cpu() * self.stride]
        return Instances(proposals.image_size, proposal_boxes=Boxes(torch.cat(boxes)))

    def refine(self, features: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """A [D, H, W] map and [R, 4] proposals in pixels -> scores [K, C] and boxes [K, 4].

        The rows after the first R start from the dense head's boxes.
        """
        maps = self.head.read(features.permute(1, 2, 0)[None])
        dense = None if self.head.dense is None else self._predict_densely(maps)
        scores, boxes = self._refine(maps, dense, boxes / self.stride)
        return scores, boxes * self.stride

    def in_patches(self, features: Tensor, boxes: Tensor) -> Predictions:
        """As `refine`, with the dense head's own predictions."""
        maps = self.head.read(features.permute(1, 2, 0)[None])
        dense = self._predict_densely(maps)
        refined = self._refine(maps, dense, boxes.to(features.device) / self.stride)
        arrays = (x.cpu().numpy() for x in (*refined, dense.scores, dense.boxes))
        return Predictions(maps.size, *arrays)

    def _refine(
        self, maps: HeadMaps, dense: DensePredictions | None, boxes: Tensor
    ) -> tuple[Tensor, Tensor]:
        if dense:
            boxes = torch.cat([boxes, dense.proposals])
        passes = []
        for weight in _PASS_WEIGHTS:
            logits, deltas = self.head(maps, boxes[None])
            passes.append(logits[0].softmax(dim=1)[:, :-1] ** weight)
            boxes = _clipped(self.transform.apply_deltas(deltas[0], boxes), maps)
        scores = passes[0] * passes[1]
        if dense:
            scores = scores * agreement(boxes, dense.boxes, dense.scores)
        return scores, boxes

    def _predict_densely(self, maps: HeadMaps) -> DensePredictions:
        height, width = maps.size
        patches = torch.arange(height * width, device=maps.embedded.wide.device)
        logits, boxes = self.head.predict_densely(maps, patches[None])
        scores, boxes = logits[0].softmax(dim=1), _clipped(boxes[0], maps)
        best = nms(boxes, 1 - scores[:, -1], _DENSE_NMS)[:_DENSE_PROPOSALS]
        return DensePredictions(scores[:, :-1], boxes, boxes[best])


def _clipped(boxes: Tensor, maps: HeadMaps) -> Tensor:
    """To the map, a column at a time, which ONNX can do for a map of any size."""
    height, width = maps.size
    limits = width, height, width, height
    return torch.stack([boxes[:, i].clamp(min=0).clamp(max=limits[i]) for i in range(4)], 1)


def votes_for(boxes: Tensor, dense_boxes: Tensor) -> Tensor:
    """[R, P], up to 1: how nearly each patch predicts each box."""
    return tensor_iou(boxes[:, None], dense_boxes) ** _AGREEMENT_SHARPNESS


def agreement(boxes: Tensor, dense_boxes: Tensor, dense_scores: Tensor) -> Tensor:
    """[R, C], up to 1: how many patches predict each box and class, for the box's area.

    A box on a part or on a group can look right to the box head, but few patches predict it.
    """
    with torch.autocast(boxes.device.type, enabled=False):
        support = votes_for(boxes, dense_boxes) @ dense_scores
    share = support / (areas(boxes)[:, None] + _EXTRA_AREA)
    return (share + _AGREEMENT_FLOOR).clamp(max=1) ** _AGREEMENT_POWER
