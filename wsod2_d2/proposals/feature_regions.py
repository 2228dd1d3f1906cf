"""Proposals from a backbone's own tokens: merge neighbouring superpixels that look alike to it."""

import cv2
import numpy as np
from numba import njit

from wsod2_d2.ops.boxes import Size, rescale
from wsod2_d2.ops.segmentation import PixelGraph, segment_extents
from wsod2_d2.proposals.grouping import group, neighbouring_pairs
from wsod2_d2.proposals.ranking import rank_regions

PIXELS_A_TOKEN = 7  # each way, in the small copy of the photo that guides edges
_SIZE_POWERS = (0.0, 0.25, 0.5, 1.0)


def make_guide(image: np.ndarray, grid: Size) -> np.ndarray:
    size = grid[1] * PIXELS_A_TOKEN, grid[0] * PIXELS_A_TOKEN
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def feature_regions(
    tokens: np.ndarray, guide: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """[H, W, D] tokens and the RGB `guide` -> boxes [N, 4] in tokens, and falling scores [N]."""
    lab = cv2.cvtColor(guide, cv2.COLOR_RGB2Lab)
    labels = PixelGraph(lab, 0.5, diagonals=False).segment(15, PIXELS_A_TOKEN**2 // 2)
    boxes, sizes = segment_extents(labels)
    sums = _sum_directions(tokens.astype(np.float32, order="C"), labels, len(sizes))
    means, pairs = sums / sizes[:, None].astype(np.float32), neighbouring_pairs(labels)
    trees = [group(boxes, sizes, means, pairs, power) for power in _SIZE_POWERS]
    boxes, scores = rank_regions(trees, count, PIXELS_A_TOKEN)
    return rescale(boxes, labels.shape, tokens.shape[:2]), scores


@njit(cache=True, nogil=True, fastmath=True)
def _sum_directions(tokens: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """[S, D]: each segment's sum, over its pixels, of the unit-length token that each lies in."""
    sums, pixels = np.zeros((count, tokens.shape[2]), np.float32), np.zeros(count, np.float32)
    side = PIXELS_A_TOKEN
    for y in range(tokens.shape[0]):
        for x in range(tokens.shape[1]):
            token, cell = tokens[y, x], labels[y * side : (y + 1) * side, x * side : (x + 1) * side]
            length = np.sqrt((token * token).sum()) + np.float32(1e-6)
            for label in cell.flat:
                pixels[label] += 1
            for label in cell.flat:
                if pixels[label]:
                    row, weight = sums[label], pixels[label] / length
                    for d in range(len(token)):
                        row[d] += weight * token[d]
                    pixels[label] = 0
    return sums
