"""MS, multi-scale saliency: over each map, (saliency of w's salient pixels P) * |P| / |w|."""

import cv2
import numpy as np

from wsod2_d2.objectness.integral import Cue, Maps, box_sums, integral
from wsod2_d2.ops.boxes import areas

THETA = 0.2
SIDES = (16, 24, 32, 48, 64)


def spectral_residual(channel: np.ndarray) -> np.ndarray:
    """Hou and Zhang's (2007) saliency map of one channel, scaled to [0, 1]."""
    if not np.ptp(channel):
        return np.zeros(channel.shape, np.float32)
    spectrum = np.fft.fft2(channel.astype(np.float64))
    amplitude = np.log(np.abs(spectrum) + 1e-6)
    residual = amplitude - cv2.blur(amplitude, (3, 3), borderType=cv2.BORDER_REPLICATE)
    energy = np.abs(np.fft.ifft2(np.exp(residual + 1j * np.angle(spectrum)))) ** 2
    smooth = cv2.GaussianBlur(energy, (9, 9), 2.5, borderType=cv2.BORDER_CONSTANT)
    return ((smooth - smooth.min()) / max(np.ptp(smooth), 1e-12)).astype(np.float32)


class Saliency(Cue):
    bounded = False

    @staticmethod
    def make_maps(image: np.ndarray) -> Maps:
        maps = {"size": np.array(image.shape[:2])}
        for side in SIDES:
            small = cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA)
            maps[str(side)] = np.dstack([spectral_residual(c) for c in small.transpose(2, 0, 1)])
        return maps

    def __init__(self, maps: Maps) -> None:
        self.size = tuple(maps["size"].tolist())
        self._tables = {}
        for side in SIDES:
            salient = maps[str(side)] >= THETA
            self._tables[side] = integral(np.stack([maps[str(side)] * salient, salient], axis=2))

    def measure(self, boxes: np.ndarray) -> np.ndarray:
        scores = np.zeros(len(boxes))
        for side, table in self._tables.items():
            cells = np.rint(boxes * side / (self.size[::-1] * 2)).astype(np.int64)
            sums = box_sums(table, cells)
            scores += np.einsum("nc,nc->n", sums[:, 0], sums[:, 1]) / np.maximum(areas(cells), 1)
        return scores
