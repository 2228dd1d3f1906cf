"""The meta-architecture: a backbone and ROI heads over given proposals."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, Backbone, build_backbone, build_roi_heads
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn

from wsod2_d2.errors import UserError
from wsod2_d2.modeling.detections import Scored, mean
from wsod2_d2.modeling.hardware import mixed_precision, uses_onnx_runtime
from wsod2_d2.modeling.onnx_graphs import in_onnx_runtime, require_onnx
from wsod2_d2.ops.boxes import clip, rescale
from wsod2_d2.proposals.feature_regions import VERSION, feature_regions, make_guide
from wsod2_d2.structures import Sample, as_proposals


@META_ARCH_REGISTRY.register()
class WeakRCNN(nn.Module):
    """Like `GeneralizedRCNN`, with three differences.

    Each image goes through the backbone alone, so nothing is padded and no result depends on the
    batch. Frozen layers can be read from the cache. Test samples may hold several views.
    """

    pixel_mean: Tensor
    pixel_std: Tensor

    @configurable
    def __init__(
        self,
        *,
        backbone: Backbone,
        roi_heads: Any,
        pixel_mean: Sequence[float] = (0, 0, 0),
        pixel_std: Sequence[float] = (1, 1, 1),
        precision: torch.dtype | None = None,
        caches_regions: bool = False,
        keeps_guide: bool = False,
        feature_proposals: int = 0,
        onnx_runtime: bool = False,
    ) -> None:
        """`keeps_guide` stores a small copy of the image with its frozen map. `feature_proposals`
        above 0 stores that many feature regions too, for samples that bring no proposals."""
        super().__init__()
        self.backbone, self.roi_heads, self.precision = backbone, roi_heads, precision
        self._caches_regions = caches_regions and roi_heads.regions.has_frozen_layers
        self.keeps_guide, self.feature_proposals = keeps_guide, feature_proposals
        self.onnx_runtime = onnx_runtime
        self._session: Callable[[Tensor], Tensor] | None = None  # made once the weights are loaded
        if onnx_runtime:
            require_onnx("onnx", "onnxruntime")
        for name, values in (("pixel_mean", pixel_mean), ("pixel_std", pixel_std)):
            self.register_buffer(name, torch.tensor(values).float().view(3, 1, 1), False)
        self._lower_frozen_layers()

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        backbone, proposals = build_backbone(cfg), cfg.WSOD.PROPOSALS
        return {
            "backbone": backbone,
            "roi_heads": build_roi_heads(cfg, backbone.output_shape()),
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
            "precision": mixed_precision(cfg),
            "caches_regions": cfg.WSOD.CACHE_FROZEN == "regions",
            "keeps_guide": cfg.WSOD.RECIPE == "fast",
            "feature_proposals": proposals.COUNT * (proposals.METHOD == "feature-regions"),
            "onnx_runtime": uses_onnx_runtime(cfg),
        }

    @property
    def device(self) -> torch.device:
        return self.pixel_mean.device

    @property
    def caches_regions(self) -> bool:
        return self._caches_regions and not (self.training and self.roi_heads.trains_on_new_boxes)

    def for_inference(self) -> "WeakRCNN":
        self.eval().requires_grad_(False)
        self._lower_frozen_layers()
        return self

    def _lower_frozen_layers(self) -> None:
        """Autocast would convert them again for every image, which takes longer than fc6 itself."""
        for name, layer in self.named_modules():
            frozen = isinstance(layer, nn.Linear | nn.Conv2d) and not layer.weight.requires_grad
            if frozen and self.precision and "predictors" not in name:
                layer.to(self.precision)

    def forward(self, samples: list[Sample]) -> Any:
        """The losses in training; otherwise what `detect` gives for each sample."""
        if not self.training:
            return [detect([self], sample) for sample in samples]
        with self.autocast():
            maps, proposals = zip(*map(self.encode, samples), strict=True)
            targets = [sample["instances"] for sample in samples]
            return self.roi_heads(None, {self.roi_heads.in_feature: maps}, proposals, targets)[1]

    def encode(self, sample: Sample) -> tuple[Tensor | None, Instances]:
        """The [C, H, W] feature map and the proposals; or no map, and their `region_features`."""
        if "frozen" not in sample:
            return self._feature_map(sample["image"]), sample["proposals"]
        if sample["frozen"] is None:
            sample["frozen"] = self._run_frozen_layers(sample)
            if sample["frozen_entry"]:
                sample["frozen_entry"].write(sample["frozen"])
        if "proposals" not in sample:
            sample["proposals"] = as_proposals(sample["frozen"], sample["view"])
        frozen, proposals = torch.from_numpy(sample["frozen"]["features"]), sample["proposals"]
        frozen = frozen.to(self.device, self.precision or torch.float32, non_blocking=True)
        if not self.caches_regions:
            return frozen.permute(2, 0, 1), proposals
        fields = proposals.get_fields()
        return None, Instances(proposals.image_size, region_features=frozen, **fields)

    def score(self, view: Sample, encoded: tuple[Tensor | None, Instances]) -> Scored:
        """Every proposal of one view, with its boxes in the original photo's pixels."""
        with self.autocast():
            scores, boxes = self.roi_heads.score([encoded[0]], [encoded[1]])[0]
        return Scored(scores, clip(view["view"].undo(boxes), view["view"].original))

    def frozen_digest(self) -> str:
        """Names all that decides the frozen layers' output, besides the view and its proposals."""
        if any(parameter.requires_grad for parameter in self.backbone.parameters()):
            raise UserError(
                "WSOD.CACHE_FROZEN needs every convolution frozen: raise MODEL.BACKBONE.FREEZE_AT."
            )
        layers = nn.ModuleList([self.backbone])
        if self.caches_regions:
            layers.extend(self.roi_heads.regions.frozen_layers())
        inputs = self.precision, self.pixel_mean.tolist(), self.pixel_std.tolist()
        extras = self.keeps_guide, self.feature_proposals and (self.feature_proposals, VERSION)
        digest = hashlib.sha256(repr((layers, inputs, extras, self.device.type)).encode())
        for tensor in layers.state_dict().values():
            digest.update(tensor.cpu().flatten().view(torch.uint8).numpy())
        return digest.hexdigest()

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.precision, enabled=self.precision is not None)

    def _feature_map(self, image: Tensor) -> Tensor:
        pixels = (image.to(self.device, non_blocking=True) - self.pixel_mean) / self.pixel_std
        if self.onnx_runtime:
            self._session = self._session or in_onnx_runtime(self.backbone, pixels[None])
            return self._session(pixels[None])[0]
        with self.autocast():
            return self.backbone(pixels[None])[self.roi_heads.in_feature][0]

    @torch.no_grad()
    def _run_frozen_layers(self, sample: Sample) -> dict[str, np.ndarray]:
        features = self._feature_map(sample["image"])
        if self.caches_regions:
            with self.autocast():
                features = self.roi_heads.regions.frozen([features], [sample["proposals"]])
        else:
            features = features.permute(1, 2, 0)
        frozen = {"features": features.half().cpu().contiguous().numpy()}
        if self.keeps_guide:
            view, tokens = sample["view"], frozen["features"]
            guide = frozen["guide"] = make_guide(
                sample["image"].cpu().permute(1, 2, 0).numpy(), tokens.shape[:2]
            )
            if self.feature_proposals:
                boxes, frozen["scores"] = feature_regions(tokens, guide, self.feature_proposals)
                frozen["boxes"] = view.undo(rescale(boxes, tokens.shape[:2], view.size))
        return frozen


def score_views(models: Sequence[WeakRCNN], sample: Sample) -> list[Scored]:
    """For each model, every proposal's scores and boxes, averaged over the sample's views."""
    first, *others = sample.get("views", [sample])
    for view in [first, *others]:
        if len(models) > 1 and "image" in view:  # one transfer serves every model
            view["image"] = view["image"].to(models[0].device, non_blocking=True)
    by_view = [[model.score(first, model.encode(first)) for model in models]]
    for view in others:
        if "proposals" not in view:
            view["proposals"] = as_proposals(first["frozen"], view["view"])
        by_view.append([_score_again(m, view, s) for m, s in zip(models, by_view[0], strict=True)])
    return [mean(scored) for scored in zip(*by_view, strict=True)]


def _score_again(model: WeakRCNN, view: Sample, first: Scored) -> Scored:
    """Heads may add boxes of their own. Those of the first view serve for all, so rows agree."""
    features, proposals = model.encode(view)
    if len(added := first.boxes[len(proposals) :, 0]):
        boxes = [proposals.proposal_boxes.tensor, torch.from_numpy(view["view"].apply(added))]
        proposals = Instances(proposals.image_size, proposal_boxes=Boxes(torch.cat(boxes)))
    return Scored(*(rows[: len(first.scores)] for rows in model.score(view, (features, proposals))))


def detect(models: Sequence[WeakRCNN], sample: Sample) -> dict[str, Any]:
    """`instances` from the mean of the models, and the last model's `top_boxes` for CorLoc."""
    scored = score_views(models, sample)
    selection = models[-1].roi_heads.selection
    instances = selection(mean(scored), (sample["height"], sample["width"]))
    return {"instances": instances, "top_boxes": selection.top_boxes(scored[-1])}
