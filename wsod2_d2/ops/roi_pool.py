"""RoIPool with torchvision's values and gradients. On a CPU it runs across channels, in vectors."""

from typing import Any

import numpy as np
import torch
import torchvision
from numba import njit, prange
from torch import Tensor


def roi_pool(features: Tensor, boxes: Tensor, size: int, scale: float) -> Tensor:
    """One image's [C, H, W] map and [R, 4] boxes -> [R, C, size, size]."""
    if features.device.type != "cpu":
        return torchvision.ops.roi_pool(features[None].float(), [boxes], size, scale)
    bins = _bin_edges(boxes.numpy(), size, scale, features.shape[1:])
    cells = features.permute(1, 2, 0).float().contiguous()
    if torch.is_grad_enabled() and features.requires_grad:
        pooled = _MaxPool.apply(cells, bins)
    else:
        pooled = torch.empty(len(boxes), size, size, len(features))
        _maxima(cells.detach().numpy(), bins, pooled.numpy())
    return pooled.permute(0, 3, 1, 2)


def _bin_edges(boxes: np.ndarray, size: int, scale: float, shape: torch.Size) -> np.ndarray:
    """[R, size, 4]: row i holds the cells' x range for bin column i, and y range for bin row i."""
    scaled = (boxes * np.float32(scale)).astype(np.float64)
    corners = np.trunc(scaled + np.copysign(0.5, scaled)).astype(np.float32)[:, None]
    starts = corners[..., :2]
    steps = np.maximum(corners[..., 2:] - starts + 1, 1) / np.float32(size)
    index = np.arange(size, dtype=np.float32)[:, None]
    edges = np.dstack([np.floor(index * steps) + starts, np.ceil((index + 1) * steps) + starts])
    return np.clip(edges, 0, (shape[1], shape[0]) * 2).astype(np.int64)


class _MaxPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, cells: Tensor, bins: np.ndarray) -> Tensor:
        count, size, _ = bins.shape
        pooled = torch.empty(count, size, size, cells.shape[2])
        sources = torch.empty(pooled.shape, dtype=torch.int32)
        _maxima_and_sources(cells.detach().numpy(), bins, pooled.numpy(), sources.numpy())
        ctx.save_for_backward(sources)
        ctx.shape = cells.shape
        return pooled

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        height, width, channels = ctx.shape
        sources = ctx.saved_tensors[0].view(-1, channels).numpy()
        # The extra cell takes the gradient of empty bins.
        sums = torch.zeros(height * width + 1, channels)
        _scatter(gradient.contiguous().view(-1, channels).numpy(), sources, sums.numpy())
        return sums[:-1].view(ctx.shape), None


@njit(cache=True, nogil=True, parallel=True, fastmath=True)
def _maxima(cells: np.ndarray, bins: np.ndarray, pooled: np.ndarray) -> None:
    for box in prange(len(bins)):
        for row, (_, top, _, bottom) in enumerate(bins[box]):
            for column, (left, _, right, _) in enumerate(bins[box]):
                best = pooled[box, row, column]
                best[:] = np.finfo(np.float32).min if top < bottom and left < right else 0
                for y in range(top, bottom):
                    for x in range(left, right):
                        values = cells[y, x]
                        for c in range(len(best)):
                            best[c] = max(best[c], values[c])


@njit(cache=True, nogil=True, parallel=True)
def _maxima_and_sources(
    cells: np.ndarray, bins: np.ndarray, pooled: np.ndarray, sources: np.ndarray
) -> None:
    height, width, _ = cells.shape
    for box in prange(len(bins)):
        for row, (_, top, _, bottom) in enumerate(bins[box]):
            for column, (left, _, right, _) in enumerate(bins[box]):
                best, source = pooled[box, row, column], sources[box, row, column]
                best[:] = np.finfo(np.float32).min if top < bottom and left < right else 0
                source[:] = height * width
                for y in range(top, bottom):
                    for x in range(left, right):
                        values, cell = cells[y, x], np.int32(y * width + x)
                        for c in range(len(best)):
                            value, kept = values[c], best[c]
                            source[c] = cell if value > kept else source[c]
                            best[c] = value if value > kept else kept


@njit(cache=True, nogil=True, parallel=True)
def _scatter(gradient: np.ndarray, sources: np.ndarray, sums: np.ndarray) -> None:
    """Threads share out the channels, so each sum is taken in one order whatever their number."""
    block, channels = 128, sums.shape[1]
    for first in prange((channels + block - 1) // block):
        for i in range(len(gradient)):
            for c in range(first * block, min((first + 1) * block, channels)):
                sums[np.uint32(sources[i, np.uint32(c)]), np.uint32(c)] += gradient[i, np.uint32(c)]
