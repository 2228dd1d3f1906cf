"""The detector's network: a small Fast R-CNN head, with a dense head beside it.

Boxes are measured in patches.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from wsod2_d2.fast.similarity import BOX_FEATURES, PATCH_FEATURES, SelfSimilarity, at_patches
from wsod2_d2.modeling.grid_head import Embedded, GridHead

_TOKEN_WIDTH, _CELL_WIDTH, _HIDDEN_WIDTH, _DENSE_WIDTH = 128, 32, 256, 96
_BACKGROUND_BIAS = 3  # most boxes are background, and starting there saves the first steps
_LOG_REACH_START = 1  # an untrained patch predicts a box that reaches e patches each way
_LOG_REACH_LIMIT = 5  # 148 patches, past any side; it only keeps exp() finite


def _predictors(width: int, num_classes: int) -> nn.Linear:
    """A logit for each class and for the background, then four numbers for the box."""
    layer = nn.Linear(width, num_classes + 1 + 4)
    nn.init.normal_(layer.weight, std=0.01)
    nn.init.zeros_(layer.bias)
    return layer


class HeadMaps(NamedTuple):
    """What both heads read of a batch of tokens."""

    embedded: Embedded
    similarity: SelfSimilarity | None

    @property
    def size(self) -> tuple[int, int]:
        return self.embedded.wide.shape[1], self.embedded.wide.shape[2]


class LightHead(GridHead):
    def __init__(self, channels: int, num_classes: int, dense: bool, similarity: bool) -> None:
        box_extra, patch_extra = (BOX_FEATURES, PATCH_FEATURES) if similarity else (0, 0)
        super().__init__(channels, _TOKEN_WIDTH, _CELL_WIDTH, _HIDDEN_WIDTH, box_extra)
        self.similarity = similarity
        self.predictors = _predictors(_HIDDEN_WIDTH, num_classes)
        nn.init.constant_(self.predictors.bias[num_classes], _BACKGROUND_BIAS)
        self.dense: nn.ModuleDict | None = None
        if dense:
            hidden = nn.Linear(_TOKEN_WIDTH + _CELL_WIDTH + patch_extra, _DENSE_WIDTH)
            predictors = _predictors(_DENSE_WIDTH, num_classes)
            self.dense = nn.ModuleDict({"hidden": hidden, "predictors": predictors})

    def read(self, tokens: Tensor) -> HeadMaps:
        """From [N, H, W, D]."""
        return HeadMaps(self.embed(tokens), SelfSimilarity(tokens) if self.similarity else None)

    def forward(self, maps: HeadMaps, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """[N, R, 4] -> logits [N, R, C + 1] and box deltas [N, R, 4]."""
        extra = [maps.similarity.around_boxes(boxes)] if maps.similarity else []
        features = self.box_features(maps.embedded, boxes, *extra)
        with torch.autocast(boxes.device.type, enabled=False):
            outputs = self.predictors(features.float())
        return outputs[..., :-4], outputs[..., -4:]

    def predict_densely(self, maps: HeadMaps, patches: Tensor) -> tuple[Tensor, Tensor]:
        """Dense regression, as in FCOS: each patch predicts its class and its object's box.

        [N, P] indices into each flattened map -> logits [N, P, C + 1] and boxes [N, P, 4].
        """
        assert self.dense is not None
        features = [at_patches(one, patches) for one in maps.embedded]
        if maps.similarity:
            features.append(maps.similarity.around_patches(patches).to(features[0].dtype))
        hidden = functional.gelu(self.dense["hidden"](torch.cat(features, dim=2)))
        with torch.autocast(patches.device.type, enabled=False):
            outputs = self.dense["predictors"](hidden.float())
        width = maps.size[1]
        centres = torch.stack([patches % width, patches // width], dim=2) + 0.5
        # The distances to the box's left, top, right and bottom.
        reach = (outputs[..., -4:] + _LOG_REACH_START).clamp(max=_LOG_REACH_LIMIT).exp()
        return outputs[..., :-4], torch.cat([centres - reach[..., :2], centres + reach[..., 2:]], 2)
