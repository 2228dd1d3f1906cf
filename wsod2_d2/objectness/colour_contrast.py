"""CC, colour contrast: the χ² distance between the Lab histograms of a box and of its ring."""

import cv2
import numpy as np
from numba import njit

from wsod2_d2.objectness.integral import Cue, Maps, integral, resized

THETA = 2
BINS = (4, 8, 8)
GRID_SIDE = 125  # a table for each bin would take 190 MB at 500 x 375


class ColourContrast(Cue):
    @staticmethod
    def make_maps(image: np.ndarray) -> Maps:
        factor = min(GRID_SIDE / max(image.shape[:2]), 1)
        grid = [max(round(side * factor), 1) for side in image.shape[1::-1]]
        lab = cv2.cvtColor(cv2.resize(image, grid, interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2Lab)
        levels = lab.astype(np.int64) * BINS // 256
        bins = np.ravel_multi_index(tuple(levels.transpose(2, 0, 1)), BINS)
        # A photo uses a few dozen of the 256 bins, and only those need a table.
        return {"bins": np.unique(bins, return_inverse=True)[1].astype(np.uint8)}

    def __init__(self, maps: Maps) -> None:
        bins = maps["bins"]
        self.size = bins.shape
        self._table = integral(bins[..., None] == np.arange(int(bins.max()) + 1, dtype=np.uint8))

    def measure(self, boxes: np.ndarray) -> np.ndarray:
        return _contrast(self._table, boxes, resized(boxes, THETA, self.size))


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _contrast(table: np.ndarray, boxes: np.ndarray, outers: np.ndarray) -> np.ndarray:
    scores = np.zeros(len(boxes))
    for i in range(len(boxes)):
        x1, y1, x2, y2 = boxes[i]
        u1, v1, u2, v2 = outers[i]
        area = (x2 - x1) * (y2 - y1)
        ring_area = (u2 - u1) * (v2 - v1) - area
        if area == 0 or ring_area == 0:
            continue
        distance = 0.0
        for b in range(table.shape[2]):
            inner = table[y2, x2, b] - table[y1, x2, b] - table[y2, x1, b] + table[y1, x1, b]
            outer = table[v2, u2, b] - table[v1, u2, b] - table[v2, u1, b] + table[v1, u1, b]
            p, q = inner / area, (outer - inner) / ring_area
            distance += (p - q) ** 2 / max(p + q, 1e-12)
        scores[i] = distance / 2
    return scores
