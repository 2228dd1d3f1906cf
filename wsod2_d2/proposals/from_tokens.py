"""The proposal methods that read a frozen ViT's tokens, by name."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from wsod2_d2.ops.boxes import areas
from wsod2_d2.proposals.feature_regions import feature_regions
from wsod2_d2.proposals.patch_regions import patch_regions


class TokenMethod(NamedTuple):
    # [H, W, D] tokens, the RGB guide, a count -> boxes [N, 4] in tokens, and falling scores [N]
    propose: Callable[[np.ndarray, np.ndarray, int], tuple[np.ndarray, np.ndarray]]
    version: int  # the cache's name for its boxes: give it an unused one when they change


def _patch_regions(tokens: np.ndarray, _: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    with torch.autocast("cpu", enabled=False):
        boxes = patch_regions(torch.from_numpy(tokens).float(), count).numpy()
    return boxes, areas(boxes) / areas(boxes[0])


TOKEN_METHODS = {
    "feature-regions": TokenMethod(feature_regions, 1),
    "patch-regions": TokenMethod(_patch_regions, 2),
}
