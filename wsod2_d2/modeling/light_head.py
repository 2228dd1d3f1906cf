"""The fast recipe's small network over a frozen backbone's patch tokens. Boxes are in patches."""

import torch
from torch import Tensor, nn
from torch.nn import functional

# Where a box is cut into cells, in shares of its side. The outer cells lie around the box.
_CUTS = (-0.25, 0.0, 0.2, 0.5, 0.8, 1.0, 1.25)
_TOKEN_WIDTH, _CELL_WIDTH, _WIDTH, _VOTER_WIDTH = 128, 32, 256, 96
_LOG_REACH = 5  # 148 patches, past any side; it only keeps exp() finite


def _coverage(low: Tensor, high: Tensor, patches: Tensor) -> tuple[Tensor, Tensor]:
    """Along one axis, each patch's weight in each cell [N, R, 6, P] and in the box [N, R, P]."""
    shares = torch.tensor(_CUTS).to(low.device, non_blocking=True)
    cuts = low[..., None] + (high - low).clamp(min=0.01)[..., None] * shares
    before = (cuts[..., None] - patches).clamp(0, 1)
    cells = (before[:, :, 1:] - before[:, :, :-1]) / (cuts[..., 1:] - cuts[..., :-1])[..., None]
    return cells, (before[:, :, -2] - before[:, :, 1]) / (cuts[..., -2] - cuts[..., 1])[..., None]


def _predictors(width: int, num_classes: int) -> nn.Linear:
    layer = nn.Linear(width, num_classes + 1 + 4)
    nn.init.normal_(layer.weight, std=0.01)
    nn.init.zeros_(layer.bias)
    return layer


class LightHead(nn.Module):
    """Area pooling on a 6 x 6 grid is two small matrix products.

    With `votes`, each patch also names its class and the box of its object.
    """

    def __init__(self, channels: int, num_classes: int, votes: bool) -> None:
        super().__init__()
        self.narrow = nn.Linear(channels, _TOKEN_WIDTH)
        self.to_cells = nn.Linear(_TOKEN_WIDTH, _CELL_WIDTH)
        self.mix = nn.Conv2d(_CELL_WIDTH, _CELL_WIDTH, 3, padding=1)
        self.hidden = nn.Sequential(
            nn.Linear((len(_CUTS) - 1) ** 2 * _CELL_WIDTH + _TOKEN_WIDTH + 2, _WIDTH),
            nn.GELU(),
            nn.Linear(_WIDTH, _WIDTH),
            nn.GELU(),
        )
        self.predictors = _predictors(_WIDTH, num_classes)
        nn.init.constant_(self.predictors.bias[num_classes], 3)  # most boxes are background
        self.voter: nn.ModuleDict | None = None
        if votes:
            hidden = nn.Linear(_TOKEN_WIDTH + _CELL_WIDTH, _VOTER_WIDTH)
            predictors = _predictors(_VOTER_WIDTH, num_classes)
            self.voter = nn.ModuleDict({"hidden": hidden, "predictors": predictors})

    def embed(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """[N, H, W, C] -> the maps that are pooled over a whole box, and over its cells."""
        wide = functional.gelu(self.narrow(tokens))
        # All-zero tokens pad a batch, and count as outside the photo.
        inside = (tokens[..., :4] != 0).any(dim=3, keepdim=True)
        narrow = self.to_cells(wide) * inside
        mixed = self.mix(functional.gelu(narrow).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return wide, narrow + mixed * inside

    def forward(self, maps: tuple[Tensor, Tensor], boxes: Tensor) -> tuple[Tensor, Tensor]:
        """[N, R, 4] -> logits [N, R, C + 1] and deltas [N, R, 4]."""
        wide, narrow = maps
        count, height, width, _ = narrow.shape
        across, whole_width = _coverage(
            boxes[..., 0], boxes[..., 2], torch.arange(width, device=boxes.device)
        )
        down, whole_height = _coverage(
            boxes[..., 1], boxes[..., 3], torch.arange(height, device=boxes.device)
        )
        rows = (down.flatten(1, 2) @ narrow.flatten(2)).reshape(
            count, -1, len(_CUTS) - 1, width, _CELL_WIDTH
        )
        cells = (across @ rows.transpose(2, 3).flatten(3)).flatten(2)
        inside = whole_height.to(wide.dtype)[..., None] * whole_width.to(wide.dtype)[:, :, None]
        whole = inside.flatten(2) @ wide.flatten(1, 2)
        sides = ((boxes[..., 2:] - boxes[..., :2]).clamp(min=0.2) / 10).log().to(cells.dtype)
        features = self.hidden(torch.cat([cells, whole, sides], dim=2))
        with torch.autocast(boxes.device.type, enabled=False):
            outputs = self.predictors(features.float())
        return outputs[..., :-4], outputs[..., -4:]

    def vote(self, maps: tuple[Tensor, Tensor], patches: Tensor) -> tuple[Tensor, Tensor]:
        """[N, P] indices into each map -> each one's logits [N, P, C + 1], and its object's box."""
        assert self.voter is not None
        count, height, width, _ = maps[0].shape
        starts = torch.arange(count, device=patches.device)[:, None] * (height * width)
        own = torch.cat(
            [m.flatten(0, 2).index_select(0, (starts + patches).flatten()) for m in maps], 1
        )
        hidden = functional.gelu(self.voter["hidden"](own))
        with torch.autocast(patches.device.type, enabled=False):
            outputs = self.voter["predictors"](hidden.float())
        outputs = outputs.reshape(count, patches.shape[1], -1)
        centres = torch.stack([patches % width, patches // width], dim=2) + 0.5
        reach = (outputs[..., -4:] + 1).clamp(max=_LOG_REACH).exp()
        return outputs[..., :-4], torch.cat([centres - reach[..., :2], centres + reach[..., 2:]], 2)
