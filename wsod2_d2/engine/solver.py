"""The optimizer, and a schedule that follows the data's size."""

import math
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.solver import get_default_optimizer_params
from detectron2.solver.build import reduce_param_groups
from torch import nn

from wsod2_d2.config.loading import changed
from wsod2_d2.modeling.roi_heads import WeakROIHeads


def with_schedule(cfg: CfgNode, records: int) -> CfgNode:
    """Turn SOLVER.EPOCHS, if set, into steps."""
    solver = cfg.SOLVER
    if not solver.EPOCHS:
        return cfg
    steps = math.ceil(solver.EPOCHS * records / solver.IMS_PER_BATCH)
    if solver.STEP_LIMITS:
        steps = min(max(steps, min(solver.STEP_LIMITS)), max(solver.STEP_LIMITS))
    stretch = steps / solver.MAX_ITER
    drops = sorted({max(round(step * stretch), 1) for step in solver.STEPS})
    return changed(
        cfg,
        {
            "SOLVER.EPOCHS": 0.0,
            "SOLVER.MAX_ITER": steps,
            "SOLVER.STEPS": [step for step in drops if step < steps],
            "SOLVER.WARMUP_SHARE": 0.0,
            "SOLVER.WARMUP_ITERS": solver.WARMUP_ITERS or round(solver.WARMUP_SHARE * steps),
        },
    )


def with_share_of_schedule(cfg: CfgNode, share: float) -> CfgNode:
    solver = cfg.SOLVER
    if not solver.EPOCHS:
        steps = [math.ceil(step * share) for step in solver.STEPS]
        values: dict[str, Any] = {"SOLVER.MAX_ITER": math.ceil(solver.MAX_ITER * share)}
        return changed(cfg, values | {"SOLVER.STEPS": sorted(set(steps))})
    limits = [math.ceil(steps * share) for steps in solver.STEP_LIMITS]
    return changed(cfg, {"SOLVER.EPOCHS": solver.EPOCHS * share, "SOLVER.STEP_LIMITS": limits})


def build_optimizer(cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
    """Fused, which Detectron2's is not: one pass over fc6's 100 million weights, and not five."""
    solver = cfg.SOLVER
    groups = get_default_optimizer_params(
        model,
        base_lr=solver.BASE_LR,
        weight_decay=solver.WEIGHT_DECAY,
        weight_decay_norm=solver.WEIGHT_DECAY_NORM,
        bias_lr_factor=solver.BIAS_LR_FACTOR,
        weight_decay_bias=solver.WEIGHT_DECAY_BIAS,
    )
    heads = getattr(model, "roi_heads", None)
    groups = _with_lr_factors(groups, heads.lr_factors() if isinstance(heads, WeakROIHeads) else {})
    if solver.OPTIMIZER == "adamw":
        return torch.optim.AdamW(groups, fused=True)
    sgd = torch.optim.SGD(groups, momentum=solver.MOMENTUM, nesterov=solver.NESTEROV, fused=True)
    if solver.MOMENTUM:
        # Fused SGD leaves these uninitialised if float16's loss scaling skips the first step.
        for parameter in (p for group in groups for p in group["params"]):
            sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return sgd


def _with_lr_factors(
    groups: list[dict[str, Any]], factors: dict[nn.Parameter, float]
) -> list[dict[str, Any]]:
    return reduce_param_groups(
        [
            group | {"params": [parameter], "lr": group["lr"] * factors.get(parameter, 1)}
            for group in groups
            for parameter in group["params"]
        ]
    )
