"""Exact means of a feature map over boxes, as matrix products. Boxes are measured in patches."""

import torch
from torch import Tensor

# Where a box is cut into cells, in shares of its side. The outermost cells lie around the box.
_CUTS = (-0.25, 0.0, 0.2, 0.5, 0.8, 1.0, 1.25)
GRID_WIDTH = len(_CUTS) - 1
_SMALLEST_SIDE = 0.01  # keeps the mean of an empty box finite


def axis_weights(low: Tensor, high: Tensor, patches: int) -> tuple[Tensor, Tensor]:
    """Along one axis, each patch's weight in each cell [N, R, 6, P] and in the box [N, R, P]."""
    shares = torch.tensor(_CUTS).to(low.device, non_blocking=True)
    cuts = low[..., None] + (high - low).clamp(min=_SMALLEST_SIDE)[..., None] * shares
    # How much of each patch lies before each cut
    before = (cuts[..., None] - torch.arange(patches, device=low.device)).clamp(0, 1)
    cells = (before[:, :, 1:] - before[:, :, :-1]) / (cuts[..., 1:] - cuts[..., :-1])[..., None]
    whole = (before[:, :, -2] - before[:, :, 1]) / (cuts[..., -2] - cuts[..., 1])[..., None]
    return cells, whole


class BoxGrid:
    """[N, R, 4] boxes on [N, H, W, D] maps. What lies outside a map counts as zeros."""

    def __init__(self, boxes: Tensor, height: int, width: int) -> None:
        self._across, self._whole_width = axis_weights(boxes[..., 0], boxes[..., 2], width)
        self._down, self._whole_height = axis_weights(boxes[..., 1], boxes[..., 3], height)

    def cell_means(self, maps: Tensor) -> Tensor:
        """[N, R, 6 * 6 * D]: down the rows, and then across the columns."""
        count, _, width, channels = maps.shape
        rows = self._down.flatten(1, 2) @ maps.flatten(2)
        rows = rows.reshape(count, -1, GRID_WIDTH, width, channels)
        return (self._across @ rows.transpose(2, 3).flatten(3)).flatten(2)

    def box_means(self, maps: Tensor) -> Tensor:
        """[N, R, D]."""
        down, across = self._whole_height.to(maps.dtype), self._whole_width.to(maps.dtype)
        return (down[..., None] * across[:, :, None]).flatten(2) @ maps.flatten(1, 2)


def rectangle_means(features: Tensor, rectangles: Tensor) -> Tensor:
    """An [H, W, D] map and [..., 4] rectangles -> [..., D]. What lies outside counts as zeros."""

    def weights(low: Tensor, high: Tensor, patches: int) -> Tensor:
        starts = torch.arange(patches, device=low.device)
        covered = (high - starts).clamp(0, 1) - (low - starts).clamp(0, 1)
        return (covered / (high - low).clamp(min=_SMALLEST_SIDE)).to(features.dtype)

    x1, y1, x2, y2 = rectangles.split(1, dim=-1)
    down, across = weights(y1, y2, features.shape[0]), weights(x1, x2, features.shape[1])
    return (down[..., :, None] * across[..., None, :]).flatten(-2) @ features.flatten(0, 1)
