"""ED, edge density: Canny pixels in a box's inner ring, over the inner box's perimeter."""

import cv2
import numpy as np

from wsod2_d2.objectness.integral import Cue, Maps, box_sums, integral, resized

THETA = 2


class EdgeDensity(Cue):
    bounded = False

    @staticmethod
    def make_maps(image: np.ndarray) -> Maps:
        # The defaults of MATLAB's Canny, which the cue was published with: σ = √2, a high
        # threshold above 70% of the gradients, and a low one at 0.4 of it.
        grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32)
        smooth = cv2.GaussianBlur(grey, (0, 0), 2**0.5)
        dx, dy = (cv2.Sobel(smooth, -1, x, 1 - x, scale=8).astype(np.int16) for x in (1, 0))
        high = max(float(np.quantile(np.hypot(dx, dy), 0.7)), 1)
        return {"edges": cv2.Canny(dx, dy, 0.4 * high, high, L2gradient=True) > 0}

    def __init__(self, maps: Maps) -> None:
        self.size = maps["edges"].shape
        self._table = integral(maps["edges"])

    def measure(self, boxes: np.ndarray) -> np.ndarray:
        inner = resized(boxes, 1 / THETA, self.size)
        perimeters = 2 * (inner[:, 2:] - inner[:, :2]).sum(axis=1)
        ring = box_sums(self._table, boxes) - box_sums(self._table, inner)
        return ring / np.maximum(perimeters, 1)
