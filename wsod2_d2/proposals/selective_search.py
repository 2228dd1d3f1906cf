"""Selective Search (Uijlings et al., 2013), after its fast mode, with a repeatable ranking."""

import cv2
import numpy as np

from wsod2_d2.ops.segmentation import PixelGraph, segment_extents
from wsod2_d2.proposals.grouping import group, neighbouring_pairs, segment_histograms
from wsod2_d2.proposals.ranking import Tree, rank_regions

_COLOUR_SPACES = (cv2.COLOR_RGB2HSV_FULL, cv2.COLOR_RGB2Lab)
_SCALES = (50, 100, 150, 300)
_COLOUR_BINS, _TEXTURE_BINS = 25, 10
_STRONG_GRADIENT = 40  # levels across two pixels; the last texture bin ends here


def selective_search(
    image: np.ndarray, count: int, min_side: float
) -> tuple[np.ndarray, np.ndarray]:
    """Boxes [N, 4] and falling scores [N] for an RGB image."""
    trees = [tree for space in _COLOUR_SPACES for tree in _trees(cv2.cvtColor(image, space))]
    return rank_regions(trees, count, min_side)


def _trees(image: np.ndarray) -> list[Tree]:
    graph = PixelGraph(image, 0.8, diagonals=False)
    colour_bins, texture_bins = _colour_bins(image), _texture_bins(image)
    trees = []
    for k in _SCALES:
        labels = graph.segment(k, min_size=k)
        boxes, sizes = segment_extents(labels)
        pairs = neighbouring_pairs(labels)
        colour = segment_histograms(labels, colour_bins, 3 * _COLOUR_BINS)
        texture = segment_histograms(labels, texture_bins, 24 * _TEXTURE_BINS)
        trees += [group(boxes, sizes, h, pairs) for h in (np.hstack([colour, texture]), texture)]
    return trees


def _colour_bins(image: np.ndarray) -> np.ndarray:
    bins = (image.astype(np.uint16) * _COLOUR_BINS >> 8).astype(np.uint8)
    return bins + np.arange(3, dtype=np.uint8) * _COLOUR_BINS


def _texture_bins(image: np.ndarray) -> np.ndarray:
    """Gaussian derivatives in eight directions for each channel, at every second pixel."""
    smooth = cv2.GaussianBlur(image.astype(np.float32), (0, 0), 1.0)
    dx = cv2.Sobel(smooth, -1, 1, 0, ksize=1)[::2, ::2]
    dy = cv2.Sobel(smooth, -1, 0, 1, ksize=1)[::2, ::2]
    slopes = np.concatenate([dx, dy, (dx + dy) * 0.5**0.5, (dx - dy) * 0.5**0.5], axis=2)
    slopes = np.concatenate([slopes, -slopes], axis=2) * (_TEXTURE_BINS / _STRONG_GRADIENT)
    bins = np.clip(slopes, 0, _TEXTURE_BINS - 1).astype(np.uint8)
    return bins + np.arange(24, dtype=np.uint8) * _TEXTURE_BINS
