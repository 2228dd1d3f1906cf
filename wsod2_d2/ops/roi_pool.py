"""RoIPool with torchvision's values and gradients, run across channels and in the map's dtype."""

import functools
import logging
from types import ModuleType
from typing import Any

import numpy as np
import torch
import torchvision
from numba import njit
from torch import Tensor

from wsod2_d2.ops import roi_pool_cpu

logger = logging.getLogger(__name__)


def roi_pool(features: Tensor, boxes: Tensor, size: int, scale: float) -> Tensor:
    """One image's [C, H, W] map and [R, 4] boxes, best kept on the host -> [R, C, size, size]."""
    if (kernels := _kernels(features.device)) is None:
        boxes = boxes.to(features.device, non_blocking=True)
        return torchvision.ops.roi_pool(features[None].float(), [boxes], size, scale)
    bins = torch.from_numpy(
        _bin_edges(boxes.cpu().numpy(), size, scale, (features.shape[2], features.shape[1]))
    )
    cells = features.permute(1, 2, 0).contiguous()
    training = torch.is_grad_enabled() and features.requires_grad
    pooled = _MaxPool.apply(cells, bins.to(cells.device, non_blocking=True), kernels, training)
    return pooled.permute(0, 3, 1, 2)


@functools.cache
def _kernels(device: torch.device) -> ModuleType | None:
    if device.type == "cpu":
        return roi_pool_cpu
    try:
        from wsod2_d2.ops import roi_pool_cuda

        one_bin = torch.zeros(1, 1, 4, dtype=torch.int32, device=device)
        roi_pool_cuda.pool(torch.zeros(1, 1, 1, device=device), one_bin, False)
    except Exception as error:  # Triton needs a recent card and a C compiler, and fails many ways
        logger.info("RoIPool runs in torchvision, which is slower, and not in Triton: %s", error)
        return None
    return roi_pool_cuda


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
    """`kernels.pool` gives the maxima and their cells, which `kernels.unpool` takes."""

    @staticmethod
    def forward(ctx: Any, cells: Tensor, bins: Tensor, kernels: Any, training: bool) -> Tensor:
        pooled, sources = kernels.pool(cells.detach(), bins, training)
        ctx.save_for_backward(sources)
        ctx.kernels, ctx.shape = kernels, cells.shape
        return pooled

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        sums = ctx.kernels.unpool(gradient.contiguous(), ctx.shape, *ctx.saved_tensors)
        return sums.to(gradient.dtype), None, None, None
