"""From a heat map to the connected components of its hot region, one for each object."""

from typing import NamedTuple

import cv2
import numpy as np
from scipy.special import softmax

from wsod2_d2.fast.splitting import instance_centres
from wsod2_d2.mining.heat_maps import connected_components
from wsod2_d2.ops.boxes import Size, best_first

_SMOOTHING, _EDGE_CONTRAST = 100, 8  # λ and σ of the fast global smoother (Min et al., 2014)
_FRAGMENT_SHARE = 0.5  # a piece under this share of its object's largest is dropped
_PATCH_SHARE = 0.6  # a patch is in a mask when this much of it is
# A patch belongs to each object by a Gaussian of this variance around the object's centre: twice
# the spread of one object's patches, so that borders between objects come out smooth.
_MEMBERSHIP_VARIANCE = 4
_BACKGROUND_SAY = 0.02  # against a hot patch's 1, in which object a pixel near it belongs to


class Components(NamedTuple):
    """Largest first."""

    boxes: np.ndarray  # [K, 4], in the heat map's pixels
    masks: np.ndarray  # [K, H, W], in patches
    sizes: np.ndarray  # [K]


def snap_to_edges(heats: np.ndarray, guide: np.ndarray) -> list[np.ndarray]:
    """[T, H, W] maps -> maps of the RGB `guide`'s size that follow its edges."""
    smoother = cv2.ximgproc.createFastGlobalSmootherFilter(guide, _SMOOTHING, _EDGE_CONTRAST)
    return [smoother.filter(cv2.resize(heat, guide.shape[1::-1])) for heat in heats]


def hot_components(hot: np.ndarray, grid: Size, min_share: float) -> Components:
    """The connected components of the mask `hot` that have `min_share` of the largest's area."""
    boxes, sizes, labels = connected_components(hot)
    kept = _largest(sizes, min_share)
    masks = np.array([_patches_of(labels == index + 1, grid) for index in kept], bool)
    return Components(boxes[kept], masks.reshape(-1, *grid), sizes[kept])


def hot_instances(
    hot: np.ndarray, embeddings: np.ndarray, distance: float, min_share: float
) -> Components:
    """Like `hot_components`, but the patches' [H, W, K] embeddings split touching objects."""
    grid = embeddings.shape[:2]
    on_objects = _patches_of(hot, grid)
    centres = instance_centres(embeddings[on_objects], distance, min_share)
    squared_distances = np.square(embeddings[:, :, None] - centres).sum(axis=3)
    membership = softmax(squared_distances / (-2 * _MEMBERSHIP_VARIANCE), axis=2)
    membership *= on_objects[..., None] + _BACKGROUND_SAY
    by_pixel = [cv2.resize(one, hot.shape[::-1]) for one in membership.transpose(2, 0, 1)]
    owners = np.argmax(by_pixel, axis=0)
    found = [
        hot_components(hot & (owners == index), grid, _FRAGMENT_SHARE)
        for index in range(len(centres))
    ]
    boxes, masks, sizes = map(np.concatenate, zip(*found, strict=True))
    kept = _largest(sizes, min_share)
    return Components(boxes[kept], masks[kept], sizes[kept])


def _largest(sizes: np.ndarray, min_share: float) -> np.ndarray:
    order = best_first(sizes)
    return order[sizes[order] >= min_share * sizes.max(initial=0)]


def _patches_of(mask: np.ndarray, grid: Size) -> np.ndarray:
    """The patches that lie mostly in a mask of pixels, or else the one that lies in it most."""
    shares = cv2.resize(mask.astype(np.float32), grid[::-1], interpolation=cv2.INTER_AREA)
    return shares >= min(_PATCH_SHARE, shares.max())
