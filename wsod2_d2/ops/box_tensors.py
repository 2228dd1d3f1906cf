"""Box geometry on a device. Unlike torchvision's, it broadcasts and never waits for the host."""

import torch
from torch import Tensor

from wsod2_d2.ops.boxes import areas

_TINY = 1e-6


def shared_areas(a: Tensor, b: Tensor) -> Tensor:
    width, height = (
        (torch.minimum(a[..., i + 2], b[..., i + 2]) - torch.maximum(a[..., i], b[..., i])).relu()
        for i in range(2)
    )
    return width * height


def _shared_and_union(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    shared = shared_areas(a, b)
    return shared, areas(a) + areas(b) - shared + _TINY


def tensor_iou(a: Tensor, b: Tensor) -> Tensor:
    shared, union = _shared_and_union(a, b)
    return shared / union


def generalised_iou(a: Tensor, b: Tensor) -> Tensor:
    """Rezatofighi et al. (2019): IoU, less the empty share of the box around both."""
    shared, union = _shared_and_union(a, b)
    sides = torch.maximum(a[..., 2:], b[..., 2:]) - torch.minimum(a[..., :2], b[..., :2])
    return shared / union - 1 + union / (sides[..., 0] * sides[..., 1] + _TINY)
