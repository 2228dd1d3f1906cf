"""RoIPool with torchvision's values and gradients, run across channels and in the map's dtype."""

import importlib
import importlib.util
from types import ModuleType
from typing import Any

import numpy as np
import torch
import torchvision
from numba import njit
from torch import Tensor

from wsod2_d2.ops import roi_pool_cpu

_HAS_TRITON = importlib.util.find_spec("triton") is not None  # torch for Windows comes without it


def roi_pool(features: Tensor, boxes: Tensor, size: int, scale: float) -> Tensor:
    """One image's [C, H, W] map and [R, 4] boxes, best kept on the host -> [R, C, size, size]."""
    if features.device.type == "cpu":
        kernels: ModuleType = roi_pool_cpu
    elif features.is_cuda and _HAS_TRITON:
        kernels = importlib.import_module("wsod2_d2.ops.roi_pool_cuda")
    else:
        boxes = boxes.to(features.device, non_blocking=True)
        return torchvision.ops.roi_pool(features[None].float(), [boxes], size, scale)
    bins = torch.from_numpy(
        _bin_edges(boxes.cpu().numpy(), size, scale, (features.shape[2], features.shape[1]))
    )
    cells = features.permute(1, 2, 0).contiguous()
    training = torch.is_grad_enabled() and features.requires_grad
    pooled = _MaxPool.apply(cells, bins.to(cells.device, non_blocking=True), kernels, training)
    return pooled.permute(0, 3, 1, 2)


@njit(cache=True, nogil=True)
def _bin_edges(boxes: np.ndarray, size: int, scale: float, limits: tuple[int, int]) -> np.ndarray:
    """[R, size, 4]: row i holds the cells' x range for bin column i, and y range for bin row i.

    It rounds where torchvision does, in float32.
    """
    edges = np.empty((len(boxes), size, 4), np.int32)
    for box in range(len(boxes)):
        for axis, limit in enumerate(limits):
            low, high = (
                boxes[box, axis] * np.float32(scale),
                boxes[box, axis + 2] * np.float32(scale),
            )
            start, end = int(low + np.copysign(0.5, low)), int(high + np.copysign(0.5, high))
            step = np.float32(max(end - start + 1, 1)) / np.float32(size)
            for i in range(size):
                first, last = np.floor(np.float32(i) * step), np.ceil(np.float32(i + 1) * step)
                edges[box, i, axis] = min(max(start + int(first), 0), limit)
                edges[box, i, axis + 2] = min(max(start + int(last), 0), limit)
    return edges


class _MaxPool(torch.autograd.Function):
    """`kernels.pool` gives the maxima and what `kernels.unpool` needs to send gradients back."""

    @staticmethod
    def forward(ctx: Any, cells: Tensor, bins: Tensor, kernels: Any, training: bool) -> Tensor:
        pooled, saved = kernels.pool(cells.detach(), bins, training)
        ctx.save_for_backward(*saved)
        ctx.kernels, ctx.shape = kernels, cells.shape
        return pooled

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        sums = ctx.kernels.unpool(gradient.contiguous(), ctx.shape, *ctx.saved_tensors)
        return sums.to(gradient.dtype), None, None, None
