"""Feature masking (ZLDN, section 3.3)."""

import torch
from torch import Tensor


def random_regions(boxes: Tensor, ratio: float) -> Tensor:
    """Ω: inside each box, a region of the same shape with `ratio` of its area."""
    sizes = boxes[:, 2:] - boxes[:, :2]
    corners = boxes[:, :2] + torch.rand(sizes.shape) * sizes * (1 - ratio**0.5)
    return torch.cat([corners, corners + sizes * ratio**0.5], dim=1)


def mask_regions(features: Tensor, regions: Tensor, stride: int) -> Tensor:
    """A [C, H, W] map with zeros at cell round(u / stride) for each pixel u of a region (Eq. 9)."""
    kept = torch.ones(features.shape[1:], dtype=features.dtype)
    last_cell = torch.tensor(kept.shape[::-1]) - 1
    for region in regions.round().long():
        if (region[2:] > region[:2]).all():
            pixels = torch.stack([region[:2], region[2:] - 1])
            (x1, y1), (x2, y2) = ((pixels + stride // 2) // stride).minimum(last_cell).tolist()
            kept[y1 : y2 + 1, x1 : x2 + 1] = 0
    return features * kept.to(features.device, non_blocking=True)
