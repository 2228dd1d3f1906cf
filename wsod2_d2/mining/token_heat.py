"""From each patch's class probabilities to seed boxes."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor
from torch.nn import functional

from wsod2_d2.mining.heat_maps import components
from wsod2_d2.mining.instances import instance_centres
from wsod2_d2.ops.boxes import Size, best_first

_TEMPERATURE = 0.1
_SMOOTHING, _EDGE_CONTRAST = 300, 8  # λ and σ of the fast global smoother
_FRAGMENT = 0.5  # a piece under this share of its object's largest is no seed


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


class Parts(NamedTuple):
    """Largest first."""

    boxes: np.ndarray  # [N, 4], in the heat map's pixels
    masks: np.ndarray  # [N, h, w], in patches
    sizes: np.ndarray  # [N]


def hot_parts(hot: np.ndarray, grid: Size, min_share: float) -> Parts:
    """The connected parts of `hot` that have `min_share` of the largest's area."""
    boxes, sizes, labels = components(hot)
    kept = _largest(sizes, min_share)
    masks = np.array([_patches(labels == part + 1, grid) for part in kept], bool)
    return Parts(boxes[kept], masks.reshape(-1, *grid), sizes[kept])


def hot_instances(hot: np.ndarray, places: np.ndarray, distance: float, min_share: float) -> Parts:
    """Like `hot_parts`, but cut where the patches' [h, w, K] `places` say that objects meet."""
    grid = places.shape[:2]
    on_objects = _patches(hot, grid)
    centres = instance_centres(places[on_objects], distance, min_share)
    nearness = softmax(np.square(places[:, :, None] - centres).sum(axis=3) / -8, axis=2)
    nearness *= on_objects[..., None] + 0.02  # the background has no say in whose edge it is
    owners = np.argmax([cv2.resize(one, hot.shape[::-1]) for one in nearness.transpose(2, 0, 1)], 0)
    found = [hot_parts(hot & (owners == k), grid, _FRAGMENT) for k in range(len(centres))]
    parts = Parts(*map(np.concatenate, zip(*found, strict=True)))
    kept = _largest(parts.sizes, min_share)
    return Parts(*(array[kept] for array in parts))


def _largest(sizes: np.ndarray, min_share: float) -> np.ndarray:
    order = best_first(sizes)
    return order[sizes[order] >= min_share * sizes.max(initial=0)]


def _patches(pixels: np.ndarray, grid: Size) -> np.ndarray:
    """Those that are mostly set, or else the one that is set most."""
    shares = cv2.resize(pixels.astype(np.float32), grid[::-1], interpolation=cv2.INTER_AREA)
    return shares >= min(0.6, shares.max())
