"""Graph-based segmentation (Felzenszwalb and Huttenlocher, 2004).

The libraries' versions sort the graph anew for each scale, and Selective Search needs several.
"""

import cv2
import numpy as np
from numba import njit

# Weights are sorted as 16-bit integers, by radix. The largest, 255 * sqrt(3), still fits.
_STEPS_PER_LEVEL = 128


class PixelGraph:
    """The sorted edges between neighbouring pixels of an [H, W, 3] image with levels 0 to 255."""

    def __init__(self, image: np.ndarray, sigma: float, *, diagonals: bool) -> None:
        smooth = cv2.GaussianBlur(image.astype(np.float32), (0, 0), sigma)
        steps = np.array([(0, 1), (1, 0), (1, 1), (1, -1)][: 4 if diagonals else 2])
        first, second, weights = _edges(smooth, steps)
        order = np.argsort(weights, kind="stable")
        self._edges = first[order], second[order], weights[order]
        self._shape = image.shape[:2]

    def segment(self, k: float, min_size: int) -> np.ndarray:
        """[H, W] labels, numbered from 0 in reading order. A larger `k` gives larger segments."""
        pixels = self._shape[0] * self._shape[1]
        labels = _merge(*self._edges, pixels, float(k * _STEPS_PER_LEVEL), min_size)
        return labels.reshape(self._shape)


@njit(cache=True, nogil=True)
def segment_extents(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each segment's bounding box [S, 4] and number of pixels [S]."""
    height, width = labels.shape
    count = labels.max() + 1
    boxes = np.zeros((count, 4), np.int64)
    boxes[:, 0], boxes[:, 1] = width, height
    sizes = np.zeros(count, np.int64)
    for y in range(height):
        start = 0
        for x in range(1, width + 1):
            label = labels[y, start]
            if x == width or labels[y, x] != label:
                boxes[label, 0] = min(boxes[label, 0], start)
                boxes[label, 1] = min(boxes[label, 1], y)
                boxes[label, 2] = max(boxes[label, 2], x)
                boxes[label, 3] = y + 1
                sizes[label] += x - start
                start = x
    return boxes, sizes


@njit(cache=True, nogil=True)
def _edges(image: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    height, width, _ = image.shape
    most = height * width * len(steps)
    first, second = np.empty(most, np.uint32), np.empty(most, np.uint32)
    weights = np.empty(most, np.uint16)
    count = 0
    for y in range(height):
        for x in range(width):
            for step in range(len(steps)):
                v, u = y + steps[step, 0], x + steps[step, 1]
                if v < height and 0 <= u < width:
                    squared = 0.0
                    for channel in range(3):
                        squared += (image[y, x, channel] - image[v, u, channel]) ** 2
                    first[count], second[count] = y * width + x, v * width + u
                    weights[count] = int(np.sqrt(squared) * _STEPS_PER_LEVEL + 0.5)
                    count += 1
    return first[:count], second[:count], weights[:count]


@njit(cache=True, nogil=True, inline="always")
def _root(parents: np.ndarray, node: np.uint32) -> np.uint32:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@njit(cache=True, nogil=True, inline="always")
def _join(parents: np.ndarray, sizes: np.ndarray, a: np.uint32, b: np.uint32) -> np.uint32:
    if sizes[a] < sizes[b]:
        a, b = b, a
    parents[b] = a
    sizes[a] += sizes[b]
    return a


@njit(cache=True, nogil=True)
def _merge(
    first: np.ndarray, second: np.ndarray, weights: np.ndarray, pixels: int, k: float, min_size: int
) -> np.ndarray:
    parents = np.arange(pixels).astype(np.uint32)
    sizes = np.ones(pixels, np.int32)
    tolerances = np.full(pixels, k, np.float32)
    refused = np.empty((len(weights), 2), np.uint32)
    count = 0
    for edge in range(len(weights)):
        a, b = _root(parents, first[edge]), _root(parents, second[edge])
        if a == b:
            continue
        if weights[edge] <= min(tolerances[a], tolerances[b]):
            joined = _join(parents, sizes, a, b)
            tolerances[joined] = weights[edge] + k / sizes[joined]
        elif min(sizes[a], sizes[b]) < min_size:
            refused[count, 0], refused[count, 1] = a, b
            count += 1
    for edge in range(count):
        a, b = _root(parents, refused[edge, 0]), _root(parents, refused[edge, 1])
        if a != b and min(sizes[a], sizes[b]) < min_size:
            _join(parents, sizes, a, b)

    labels = np.full(pixels, -1, np.int32)
    count = 0
    for pixel in range(pixels):
        root = _root(parents, np.uint32(pixel))
        if labels[root] < 0:
            labels[root] = count
            count += 1
        labels[pixel] = labels[root]
    return labels
