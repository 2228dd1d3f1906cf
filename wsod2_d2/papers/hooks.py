"""The papers' training-time behaviour, as hooks for any Detectron2 trainer."""

import math
from typing import Any

from detectron2.config import CfgNode, configurable
from detectron2.engine import HookBase
from detectron2.structures import Instances
from torch import Tensor, nn

from wsod2_d2.papers.masking import mask_regions, random_regions

_WARMUP_SHARE = 2_000 / 80_000  # the paper's


def _roi_heads(model: nn.Module) -> Any:
    return getattr(model, "module", model).roi_heads


class AlphaDecayHook(HookBase):
    """Sets α of WSOD²'s Eq. 8. It follows from the step alone, so it has no state to resume."""

    @configurable
    def __init__(
        self,
        *,
        curve: str = "polynomial",
        gamma: float = 1.0,
        value: float = 1.0,
        warmup_iters: int = 2000,
    ) -> None:
        self.curve, self.gamma, self.value, self.warmup_iters = curve, gamma, value, warmup_iters

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        return {key.lower(): value for key, value in cfg.WSOD.ALPHA.items()}

    def alpha(self, step: int, steps: int) -> float:
        if step < min(self.warmup_iters, round(steps * _WARMUP_SHARE)):
            return 0.0
        return {
            "constant": self.value,
            "polynomial": 1 - (step / steps) ** self.gamma,
            "cosine": (1 + math.cos(math.pi * step / steps)) / 2,
        }[self.curve]

    def before_step(self) -> None:
        alpha = self.alpha(self.trainer.iter, self.trainer.max_iter)
        _roi_heads(self.trainer.model).alpha = alpha
        self.trainer.storage.put_scalar("alpha", alpha, smoothing_hint=False)


class FeatureMaskingHook(HookBase):
    """While training, zeroes part of each mined box on the map that the ROI heads are given."""

    @configurable
    def __init__(self, *, ratio: float = 0.1) -> None:
        self.ratio = ratio

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        return {"ratio": cfg.WSOD.ZLDN.MASK_RATIO}

    def before_train(self) -> None:
        self._handle = _roi_heads(self.trainer.model).register_forward_pre_hook(self._mask)

    def after_train(self) -> None:
        self._handle.remove()

    def _mask(self, heads: Any, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        if not heads.training or not self.ratio:
            return arguments
        images, features, proposals, targets = arguments
        maps = [
            mask_regions(one, random_regions(_mined(target), self.ratio), heads.regions.stride)
            for one, target in zip(features[heads.in_feature], targets, strict=True)
        ]
        return images, {**features, heads.in_feature: maps}, proposals, targets


def _mined(target: Instances) -> Tensor:
    return (target[target.admitted] if target.has("admitted") else target).gt_boxes.tensor.cpu()
