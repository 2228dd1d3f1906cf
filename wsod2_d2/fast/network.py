"""The detector's network: a small Fast R-CNN head, with a dense head beside it.

Boxes are measured in patches.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from wsod2_d2.ops.area_pooling import GRID_WIDTH, BoxGrid

_TOKEN_WIDTH, _CELL_WIDTH, _HIDDEN_WIDTH, _DENSE_WIDTH = 128, 32, 256, 96
_BACKGROUND_BIAS = 3  # most boxes are background, and starting there saves the first steps
_PADDING_PROBE = 4  # channels: no real token has this many zeros
# A box's sides enter as logarithms, which are near 0 for a typical side.
_TYPICAL_SIDE, _SMALLEST_SIDE = 10, 0.2
_LOG_REACH_START = 1  # an untrained patch predicts a box that reaches e patches each way
_LOG_REACH_LIMIT = 5  # 148 patches, past any side; it only keeps exp() finite


class Embedded(NamedTuple):
    """Two maps made from the tokens."""

    wide: Tensor  # [N, H, W, _TOKEN_WIDTH]: averaged over a whole box
    narrow: Tensor  # [N, H, W, _CELL_WIDTH]: averaged over each cell of a box


def _predictors(width: int, num_classes: int) -> nn.Linear:
    """A logit for each class and for the background, then four numbers for the box."""
    layer = nn.Linear(width, num_classes + 1 + 4)
    nn.init.normal_(layer.weight, std=0.01)
    nn.init.zeros_(layer.bias)
    return layer


class LightHead(nn.Module):
    def __init__(self, channels: int, num_classes: int, dense: bool) -> None:
        super().__init__()
        self.narrow = nn.Linear(channels, _TOKEN_WIDTH)
        self.to_cells = nn.Linear(_TOKEN_WIDTH, _CELL_WIDTH)
        self.mix = nn.Conv2d(_CELL_WIDTH, _CELL_WIDTH, 3, padding=1)
        self.hidden = nn.Sequential(
            nn.Linear(GRID_WIDTH**2 * _CELL_WIDTH + _TOKEN_WIDTH + 2, _HIDDEN_WIDTH),
            nn.GELU(),
            nn.Linear(_HIDDEN_WIDTH, _HIDDEN_WIDTH),
            nn.GELU(),
        )
        self.predictors = _predictors(_HIDDEN_WIDTH, num_classes)
        nn.init.constant_(self.predictors.bias[num_classes], _BACKGROUND_BIAS)
        self.dense: nn.ModuleDict | None = None
        if dense:
            hidden = nn.Linear(_TOKEN_WIDTH + _CELL_WIDTH, _DENSE_WIDTH)
            predictors = _predictors(_DENSE_WIDTH, num_classes)
            self.dense = nn.ModuleDict({"hidden": hidden, "predictors": predictors})

    def embed(self, tokens: Tensor) -> Embedded:
        """From [N, H, W, D]. All-zero tokens pad a batch, and count as outside the photo."""
        wide = functional.gelu(self.narrow(tokens))
        inside = (tokens[..., :_PADDING_PROBE] != 0).any(dim=3, keepdim=True)
        narrow = self.to_cells(wide) * inside
        mixed = self.mix(functional.gelu(narrow).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return Embedded(wide, narrow + mixed * inside)

    def forward(self, maps: Embedded, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """[N, R, 4] -> logits [N, R, C + 1] and box deltas [N, R, 4]."""
        grid = BoxGrid(boxes, maps.narrow.shape[1], maps.narrow.shape[2])
        cells, whole = grid.cell_means(maps.narrow), grid.box_means(maps.wide)
        sides = (boxes[..., 2:] - boxes[..., :2]).clamp(min=_SMALLEST_SIDE)
        log_sides = (sides / _TYPICAL_SIDE).log().to(cells.dtype)
        features = self.hidden(torch.cat([cells, whole, log_sides], dim=2))
        with torch.autocast(boxes.device.type, enabled=False):
            outputs = self.predictors(features.float())
        return outputs[..., :-4], outputs[..., -4:]

    def predict_densely(self, maps: Embedded, patches: Tensor) -> tuple[Tensor, Tensor]:
        """Dense regression, as in FCOS: each patch predicts its class and its object's box.

        [N, P] indices into each flattened map -> logits [N, P, C + 1] and boxes [N, P, 4].
        """
        assert self.dense is not None
        count, height, width, _ = maps.wide.shape
        starts = torch.arange(count, device=patches.device)[:, None] * (height * width)
        rows = (starts + patches).flatten()
        features = torch.cat([one.flatten(0, 2).index_select(0, rows) for one in maps], dim=1)
        hidden = functional.gelu(self.dense["hidden"](features))
        with torch.autocast(patches.device.type, enabled=False):
            outputs = self.dense["predictors"](hidden.float())
        outputs = outputs.reshape(count, patches.shape[1], -1)
        centres = torch.stack([patches % width, patches // width], dim=2) + 0.5
        # The distances to the box's left, top, right and bottom.
        reach = (outputs[..., -4:] + _LOG_REACH_START).clamp(max=_LOG_REACH_LIMIT).exp()
        return outputs[..., :-4], torch.cat([centres - reach[..., :2], centres + reach[..., 2:]], 2)
