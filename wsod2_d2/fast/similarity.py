"""Self-similarity: how far the patches that look like a given place reach.

The pattern is alike for objects of every class, so it carries over from the pretrained head, and
from a few boxes, to objects that the head has not seen. Boxes are measured in patches.
"""

import torch
from torch import Tensor
from torch.nn import functional

from wsod2_d2.ops.area_pooling import cell_weights, rectangle_means

# A patch is compared with those this far away in each of eight directions.
_DISTANCES, _STEPS = (1, 2, 3, 5, 8, 12, 17), (-1, 0, 1)
_OFFSETS = [(x * far, y * far) for far in _DISTANCES for x in _STEPS for y in _STEPS if x or y]
# A box's core is compared with cells between these cuts, in shares of the box's sides.
_CUTS = (-0.4, -0.15, 0.0, 0.12, 0.3, 0.5, 0.7, 0.88, 1.0, 1.15, 1.4)
_CORE_SHARE = 0.6  # of each side
_TYPICAL_COSINE, _GAIN = 0.45, 3  # bring the features to about the others' range
_TINY_LENGTH = 1e-3  # padding has none

PATCH_FEATURES, BOX_FEATURES = len(_OFFSETS), (len(_CUTS) - 1) ** 2


class SelfSimilarity:
    """Cosines within each map of [N, H, W, D] tokens. Outside a map they are 0."""

    def __init__(self, tokens: Tensor) -> None:
        self._maps, self._tokens = tokens, tokens.flatten(1, 2)
        self._lengths = torch.linalg.vector_norm(self._tokens, dim=2).float() + _TINY_LENGTH

    def _products(self, queries: Tensor) -> Tensor:
        """[N, Q, D] -> [N, Q, H * W]: the cosines, times the length of each map's tokens."""
        return functional.normalize(queries, dim=2) @ self._tokens.transpose(1, 2)

    def around_patches(self, patches: Tensor) -> Tensor:
        """[N, P] indices into each flattened map -> [N, P, PATCH_FEATURES]."""
        count, height, width, _ = self._maps.shape
        offsets = torch.tensor(_OFFSETS).to(patches.device, non_blocking=True)
        x = (patches % width)[..., None] + offsets[:, 0]
        y = (patches // width)[..., None] + offsets[:, 1]
        inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
        others = (y * width + x) * inside
        products = self._products(at_patches(self._maps, patches)).gather(2, others)
        lengths = self._lengths.gather(1, others.flatten(1)).reshape(count, -1, PATCH_FEATURES)
        return (products / lengths * inside - _TYPICAL_COSINE) * _GAIN

    def around_boxes(self, boxes: Tensor) -> Tensor:
        """[N, R, 4] -> [N, R, BOX_FEATURES]."""
        count, height, width, _ = self._maps.shape
        low, high = boxes[..., :2], boxes[..., 2:]
        margins = (high - low) * (1 - _CORE_SHARE) / 2
        cores = rectangle_means(self._maps, torch.cat([low + margins, high - margins], dim=2))
        cosines = (self._products(cores) / self._lengths[:, None]).reshape(count, -1, height, width)
        across = cell_weights(boxes[..., 0], boxes[..., 2], width, _CUTS)
        down = cell_weights(boxes[..., 1], boxes[..., 3], height, _CUTS)
        with torch.autocast(boxes.device.type, enabled=False):
            cells = down @ cosines @ across.transpose(2, 3)
        return (cells.flatten(2) - _TYPICAL_COSINE) * _GAIN


def at_patches(maps: Tensor, patches: Tensor) -> Tensor:
    """[N, H, W, D] and [N, P] indices into each flattened map -> [N, P, D]."""
    count, height, width, channels = maps.shape
    starts = torch.arange(count, device=patches.device)[:, None] * (height * width)
    rows = maps.flatten(0, 2).index_select(0, (starts + patches).flatten())
    return rows.reshape(count, -1, channels)
