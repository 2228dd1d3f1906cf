"""OICR (Tang et al., 2017): K classifiers, each taught by the one before. WSOD²'s Eq. 3 and 5."""

from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY
from detectron2.structures import Instances
from detectron2.utils.events import get_event_storage
from torch import Tensor, nn

from wsod2_d2.modeling.roi_heads import Losses
from wsod2_d2.papers.assignment import as_probabilities, assign, own_confidence
from wsod2_d2.papers.heads import Outputs
from wsod2_d2.papers.losses import weighted_cross_entropy
from wsod2_d2.papers.regions import Role
from wsod2_d2.papers.seeds import ConfidentBoxes, SeedRule, TopPercent, find_seeds, top_box
from wsod2_d2.papers.wsddn import WSDDNROIHeads


class BranchTargets(NamedTuple):
    """One branch's pseudo-label and loss weight for each proposal."""

    labels: np.ndarray
    weights: np.ndarray
    seed_boxes: np.ndarray  # of the seed that it overlaps most


@ROI_HEADS_REGISTRY.register()
class OICRROIHeads(WSDDNROIHeads):
    roles: tuple[Role, ...] = ("classes", "detection", "instances")

    @configurable
    def __init__(
        self,
        *,
        branches: int = 3,
        seed_rule: SeedRule = top_box,
        top_down: str = "seed",
        positive_iou: float = 0.5,
        refine_weight: float = 1.0,
        branch_lr_factor: float = 10.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.branches = [f"refine{k + 1}" for k in range(branches)]
        self.seed_rule, self.top_down = seed_rule, top_down
        self.positive_iou, self.refine_weight = positive_iou, refine_weight
        self.branch_lr_factor = branch_lr_factor
        for name in self.branches:
            self.add_predictor(name, "instances", self.num_classes + 1)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        refine = cfg.WSOD.REFINE
        rules: dict[str, SeedRule] = {
            "top": top_box,
            "confident": ConfidentBoxes(refine.SEED_SCORE, refine.SEED_NMS),
            "top-percent": TopPercent(refine.TOP_SHARE, refine.TOP_SHARE_IOU),
        }
        return super().from_config(cfg, input_shape) | {
            "branches": refine.BRANCHES,
            "seed_rule": rules[refine.SEEDS],
            "top_down": refine.TOP_DOWN,
            "positive_iou": refine.POSITIVE_IOU,
            "refine_weight": refine.LOSS_WEIGHT,
            "branch_lr_factor": refine.LR_FACTOR,
        }

    def lr_factors(self) -> dict[nn.Parameter, float]:
        layers = [self.predictors[name] for name in self.branches]
        return {p: self.branch_lr_factor for layer in layers for p in layer.parameters()}

    def image_losses(self, outputs: Outputs, boxes: Tensor, target: Instances) -> Losses:
        losses = super().image_losses(outputs, boxes, target)
        with torch.no_grad():
            seen = {name: self.class_scores(outputs, name) for name in self.branches[:-1]}
            seen["wsddn"] = self.region_scores(outputs)
            seen["deltas"] = outputs.get("deltas", seen["wsddn"][:, :0])
            # Mining runs on the host. One transfer carries all that it needs.
            joined = torch.cat(list(seen.values()), dim=1).cpu()
            parts = joined.split([x.shape[1] for x in seen.values()], dim=1)
        host = {name: part.numpy() for name, part in zip(seen, parts, strict=True)}
        return losses | self.mined_losses(outputs, host, boxes.cpu().numpy(), target)

    def mined_losses(
        self, outputs: Outputs, host: dict[str, np.ndarray], boxes: np.ndarray, target: Instances
    ) -> Losses:
        return self.refinement_losses(outputs, self.branch_targets(host, boxes, target))

    def branch_targets(
        self, host: dict[str, np.ndarray], boxes: np.ndarray, target: Instances
    ) -> list[BranchTargets]:
        """Each branch's labels and top-down weights, from the branch before it."""
        tags = np.unique(target.gt_classes.cpu().numpy())
        targets = []
        for teacher in ["wsddn", *self.branches[:-1]]:
            scores = host[teacher]
            seeds = find_seeds(boxes, scores, tags, self.seed_rule)
            labels, weights, seed_boxes = assign(boxes, seeds, self.num_classes, self.positive_iou)
            if self.top_down == "own":
                confidences = as_probabilities(scores, tags) if teacher == "wsddn" else scores
                weights = own_confidence(confidences, labels)
            targets.append(BranchTargets(labels, weights, seed_boxes))
        return targets

    def refinement_losses(self, outputs: Outputs, branch_targets: list[BranchTargets]) -> Losses:
        losses = {}
        for name, (labels, weights, _) in zip(self.branches, branch_targets, strict=True):
            logits = outputs[name]
            loss = weighted_cross_entropy(logits, upload(labels, logits), upload(weights, logits))
            losses[f"loss_{name}"] = self.refine_weight * loss
            share = weights[labels < self.num_classes].sum() / max(weights.sum(), 1e-12)
            get_event_storage().put_scalar(f"{name}/positive_weight_share", share)
        return losses

    def image_predictions(self, outputs: Outputs, boxes: Tensor) -> tuple[Tensor, Tensor]:
        scores = torch.stack([self.class_scores(outputs, name) for name in self.branches]).mean(
            dim=0
        )
        return scores[:, :-1], boxes[:, None]


def upload(array: np.ndarray, beside: Tensor) -> Tensor:
    dtype = beside.dtype if array.dtype.kind == "f" else None
    return torch.as_tensor(array, dtype=dtype).to(beside.device, non_blocking=True)
