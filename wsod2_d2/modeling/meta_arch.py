"""The meta-architecture: a backbone and ROI heads over given proposals."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, build_backbone, build_roi_heads
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn

from wsod2_d2.modeling.encoder import Encoder
from wsod2_d2.modeling.frozen import FrozenFeatures
from wsod2_d2.modeling.hardware import mixed_precision, uses_onnx_runtime
from wsod2_d2.modeling.roi_heads import WeakROIHeads
from wsod2_d2.modeling.selection import Selection
from wsod2_d2.ops.boxes import Size, View, clip
from wsod2_d2.proposals.from_tokens import TOKEN_METHODS
from wsod2_d2.structures import Detections, Sample, Scored, as_proposals


class Encoded(NamedTuple):
    """What the heads read of one view."""

    features: Tensor  # [D, H, W]
    proposals: Instances


@META_ARCH_REGISTRY.register()
class WeakRCNN(nn.Module):
    """Like `GeneralizedRCNN`, with three differences.

    Each image goes through the backbone alone, so nothing is padded and no result depends on the
    batch. A frozen backbone's output can come from the cache. Test samples may hold several views.
    """

    @configurable
    def __init__(
        self, *, encoder: Encoder, roi_heads: WeakROIHeads, frozen: FrozenFeatures | None = None
    ) -> None:
        super().__init__()
        self.backbone, self.roi_heads = encoder.backbone, roi_heads
        self.encoder, self.frozen = encoder, frozen
        self._lower_frozen_layers()

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        backbone = build_backbone(cfg)
        heads = build_roi_heads(cfg, backbone.output_shape())
        pixels = cfg.MODEL.PIXEL_MEAN, cfg.MODEL.PIXEL_STD
        encoder, frozen = Encoder(backbone, heads.in_feature, *pixels, mixed_precision(cfg)), None
        if cfg.WSOD.CACHE_FROZEN == "maps":
            proposals = cfg.WSOD.PROPOSALS
            frozen = FrozenFeatures(
                encoder,
                keeps_guide=cfg.INPUT.LONG_SIDE > 0,  # only then is a view a whole number of cells
                proposals=TOKEN_METHODS.get(proposals.METHOD),
                proposal_count=proposals.COUNT,
                onnx_runtime=uses_onnx_runtime(cfg),
            )
        return {"encoder": encoder, "roi_heads": heads, "frozen": frozen}

    @property
    def device(self) -> torch.device:
        return self.encoder.device

    def for_inference(self) -> "WeakRCNN":
        self.eval().requires_grad_(False)
        self._lower_frozen_layers()
        return self

    def _lower_frozen_layers(self) -> None:
        """Autocast would convert them again for every image, which takes longer than fc6 itself."""
        for name, layer in self.named_modules():
            frozen = isinstance(layer, nn.Linear | nn.Conv2d) and not layer.weight.requires_grad
            if frozen and self.encoder.precision and "predictors" not in name:
                layer.to(self.encoder.precision)

    def forward(self, samples: list[Sample]) -> Any:
        """The losses in training. Otherwise `instances` and `top_boxes` for each sample."""
        if not self.training:
            return [self._output(sample) for sample in samples]
        with self.encoder.autocast():
            maps, proposals = zip(*map(self.encode, samples), strict=True)
            targets = [sample["instances"] for sample in samples]
            return self.roi_heads(None, {self.roi_heads.in_feature: maps}, proposals, targets)[1]

    def _output(self, sample: Sample) -> dict[str, Any]:
        found = detect([self], sample)
        size = sample["view"].original
        return {"instances": found.as_instances(size), "top_boxes": found.top_boxes}

    def encode(self, sample: Sample) -> Encoded:
        if self.frozen is None:
            return Encoded(self.encoder(sample["image"]), sample["proposals"])
        frozen, dtype = self.frozen.of(sample), self.encoder.precision or torch.float32
        features = torch.from_numpy(frozen.features).to(self.device, dtype, non_blocking=True)
        if "proposals" in sample:
            return Encoded(features.permute(2, 0, 1), sample["proposals"])
        assert frozen.boxes is not None and frozen.scores is not None
        proposals = as_proposals(frozen.boxes, frozen.scores, sample["view"])
        return Encoded(features.permute(2, 0, 1), proposals)

    def score(self, view: View, encoded: Encoded) -> Scored:
        """Every proposal of one view, with its boxes in the original photo's pixels."""
        with self.encoder.autocast():
            scores, boxes = self.roi_heads.score(*encoded)
        return Scored(scores, clip(view.undo(boxes), view.original))


def shared_frozen(models: Sequence[WeakRCNN]) -> FrozenFeatures | None:
    """The frozen features that serve all of these models, if there are such."""
    first, *others = (model.frozen for model in models)
    return first if first and all(x and x.digest == first.digest for x in others) else None


def mean_scored(scored: Sequence[Scored]) -> Scored:
    return Scored(*(np.mean(arrays, axis=0) for arrays in zip(*scored, strict=True)))


def score_views(models: Sequence[WeakRCNN], sample: Sample) -> list[Scored]:
    """For each model, every proposal's scores and boxes, averaged over the sample's views."""
    views = [_ready_for_all(models, view) for view in sample.get("views", [sample])]
    return [_score_views(model, views) for model in models]


def _ready_for_all(models: Sequence[WeakRCNN], view: Sample) -> Sample:
    """A copy in which the work that the models share is done."""
    if frozen := shared_frozen(models):
        return view | {"frozen": frozen.of(view)}
    return view | {"image": view["image"].to(models[0].device, non_blocking=True)}


def _score_views(model: WeakRCNN, samples: list[Sample]) -> Scored:
    """The first view's proposals, with any that the heads add there, serve every view."""
    first_view, first = samples[0]["view"], model.encode(samples[0])
    scored = [model.score(first_view, first)]
    if len(samples) == 1:
        return scored[0]
    with model.encoder.autocast():
        shared = model.roi_heads.all_proposals(*first)
    for sample in samples[1:]:
        view = sample["view"]
        boxes = Boxes(view.apply(first_view.undo(shared.proposal_boxes.tensor.numpy())))
        proposals = Instances(view.size, **shared.get_fields() | {"proposal_boxes": boxes})
        scores, boxes = model.score(view, model.encode(sample | {"proposals": proposals}))
        scored.append(Scored(scores[: len(shared)], boxes[: len(shared)]))
    return mean_scored(scored)


def with_features(models: Sequence[WeakRCNN], samples: list[Sample]) -> list[Sample]:
    """Copies in which a frozen backbone that the models share has run, on all of them at once."""
    frozen = shared_frozen(models)
    if frozen is None or any("views" in sample for sample in samples):
        return samples
    return [x | {"frozen": view} for x, view in zip(samples, frozen.of_each(samples), strict=True)]


def selected(selection: Selection, by_model: Sequence[Scored], size: Size) -> Detections:
    """From the mean of the models. The `top_boxes`, for CorLoc, are the last model's."""
    found = selection(mean_scored(by_model), size)
    return replace(found, top_boxes=selection.top_boxes(by_model[-1]))


def detect(models: Sequence[WeakRCNN], sample: Sample) -> Detections:
    selection = models[-1].roi_heads.selection
    return selected(selection, score_views(models, sample), sample["view"].original)
