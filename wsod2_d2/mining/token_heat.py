"""From each patch's class probabilities to seed boxes."""

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from wsod2_d2.mining.heat_maps import components
from wsod2_d2.ops.boxes import best_first

_TEMPERATURE = 0.1
_SMOOTHING, _EDGE_CONTRAST = 300, 8  # λ and σ of the fast global smoother


def diffuse(values: Tensor, tokens: Tensor, rounds: int) -> Tensor:
    """Average [..., N, C] values over patches whose [..., N, D] tokens look alike."""
    directions = functional.normalize(tokens, dim=-1)
    affinity = (directions @ directions.mT).float().div_(_TEMPERATURE).softmax(dim=-1)
    with torch.autocast(values.device.type, enabled=False):
        for _ in range(rounds):
            values = affinity @ values
    return values


def snap_to_edges(heats: np.ndarray, guide: np.ndarray) -> list[np.ndarray]:
    """[T, h, w] maps -> maps of the RGB `guide`'s size that follow its edges, with peaks of 1."""
    smoother = cv2.ximgproc.createFastGlobalSmootherFilter(guide, _SMOOTHING, _EDGE_CONTRAST)
    smooth = [smoother.filter(cv2.resize(heat, guide.shape[1::-1])) for heat in heats]
    return [heat / heat.max() if heat.max() > 0 else np.ones_like(heat) for heat in smooth]


def hot_boxes(heat: np.ndarray, threshold: float, min_share: float) -> np.ndarray:
    """A box for each hot part with `min_share` of the largest's area, largest first."""
    boxes, sizes = components(heat >= threshold)
    order = best_first(sizes)
    return boxes[order[sizes[order] >= min_share * sizes.max()]]
