"""A small box head over patch tokens. Boxes are measured in patches."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from wsod2_d2.ops.area_pooling import GRID_WIDTH, BoxGrid, rectangle_means

PADDING_PROBE = 4  # channels: no real token has this many zeros
# A box's sides enter as logarithms, which are near 0 for a typical side.
_TYPICAL_SIDE, _SMALLEST_SIDE = 10, 0.2


class Embedded(NamedTuple):
    """Two maps made from the tokens."""

    wide: Tensor  # [N, H, W, token_width]: averaged over a whole box
    narrow: Tensor  # [N, H, W, cell_width]: averaged over each cell of a box


class GridHead(nn.Module):
    """Two layers read a box's mean, its size, and a 6 x 6 grid that takes in its surroundings."""

    def __init__(
        self, channels: int, token_width: int, cell_width: int, width: int, extra_width: int = 0
    ) -> None:
        super().__init__()
        self.narrow = nn.Linear(channels, token_width)
        self.to_cells = nn.Linear(token_width, cell_width)
        self.mix = nn.Conv2d(cell_width, cell_width, 3, padding=1)
        self.hidden = nn.Sequential(
            nn.Linear(GRID_WIDTH**2 * cell_width + token_width + 2 + extra_width, width),
            nn.GELU(),
            nn.Linear(width, width),
            nn.GELU(),
        )

    def embed(self, tokens: Tensor) -> Embedded:
        """From [N, H, W, D]. All-zero tokens pad a batch, and count as outside the photo."""
        wide = functional.gelu(self.narrow(tokens))
        inside = (tokens[..., :PADDING_PROBE] != 0).any(dim=3, keepdim=True)
        narrow = self.to_cells(wide) * inside
        mixed = self.mix(functional.gelu(narrow).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return Embedded(wide, narrow + mixed * inside)

    def box_features(self, maps: Embedded, boxes: Tensor, *extra: Tensor) -> Tensor:
        """[N, R, 4] -> [N, R, width]. `extra` are more features of each box."""
        grid = BoxGrid(boxes, maps.narrow.shape[1], maps.narrow.shape[2])
        cells, whole = grid.cell_means(maps.narrow), rectangle_means(maps.wide, boxes)
        sides = (boxes[..., 2:] - boxes[..., :2]).clamp(min=_SMALLEST_SIDE)
        others = [one.to(cells.dtype) for one in ((sides / _TYPICAL_SIDE).log(), *extra)]
        return self.hidden(torch.cat([cells, whole, *others], dim=2))
