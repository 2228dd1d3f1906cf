"""Exact means of a feature map over boxes, as matrix products. Boxes are measured in patches."""

import torch
from torch import Tensor

# Where a box is cut into cells, in shares of its side. The outermost cells lie around the box.
_CUTS = (-0.25, 0.0, 0.2, 0.5, 0.8, 1.0, 1.25)
GRID_WIDTH = len(_CUTS) - 1
_SMALLEST_SIDE = 0.01  # keeps the mean of an empty box finite


def cell_weights(low: Tensor, high: Tensor, patches: int, shares: tuple[float, ...]) -> Tensor:
    """Along one axis of [...] boxes, each patch's weight in each cell: [..., cells, patches].

    The cells lie between cuts at these `shares` of a box's side.
    """
    at = torch.tensor(shares).to(low.device, non_blocking=True)
    cuts = low[..., None] + (high - low).clamp(min=_SMALLEST_SIDE)[..., None] * at
    # How much of each patch lies before each cut
    before = (cuts[..., None] - torch.arange(patches, device=low.device)).clamp(0, 1)
    return (before[..., 1:, :] - before[..., :-1, :]) / (cuts[..., 1:] - cuts[..., :-1])[..., None]


class BoxGrid:
    """[N, R, 4] boxes on [N, H, W, D] maps. What lies outside a map counts as zeros."""

    def __init__(self, boxes: Tensor, height: int, width: int) -> None:
        self._across = cell_weights(boxes[..., 0], boxes[..., 2], width, _CUTS)
        self._down = cell_weights(boxes[..., 1], boxes[..., 3], height, _CUTS)

    def cell_means(self, maps: Tensor) -> Tensor:
        """[N, R, 6 * 6 * D]: down the rows, and then across the columns."""
        count, _, width, channels = maps.shape
        rows = self._down.flatten(1, 2) @ maps.flatten(2)
        rows = rows.reshape(count, -1, GRID_WIDTH, width, channels)
        return (self._across[:, :, None].to(rows.dtype) @ rows).transpose(2, 3).flatten(2)


def rectangle_means(features: Tensor, rectangles: Tensor) -> Tensor:
    """An [H, W, D] map and [..., 4] rectangles -> [..., D]. What lies outside counts as zeros.

    Or [N, H, W, D] maps, and [N, R, 4] rectangles.
    """
    x1, y1, x2, y2 = rectangles.unbind(dim=-1)
    down = cell_weights(y1, y2, features.shape[-3], (0.0, 1.0)).to(features.dtype)
    across = cell_weights(x1, x2, features.shape[-2], (0.0, 1.0)).to(features.dtype)
    return (down.transpose(-1, -2) * across).flatten(-2) @ features.flatten(-3, -2)
