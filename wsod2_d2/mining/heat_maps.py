"""Region scores as votes for pixels (ZLDN, Eq. 7)."""

import cv2
import numpy as np

from wsod2_d2.ops.boxes import Size, to_pixels, whole_frame


def heat_map(boxes: np.ndarray, scores: np.ndarray, size: Size) -> np.ndarray:
    """[H, W]: the summed scores of the boxes over each pixel, with a peak of 1 (or all 0)."""
    height, width = size
    x1, y1, x2, y2 = to_pixels(boxes, size).T
    corners = np.concatenate([y1, y2, y1, y2]) * (width + 1) + np.concatenate([x1, x2, x2, x1])
    steps = np.bincount(
        corners, np.concatenate([scores, scores, -scores, -scores]), (height + 1) * (width + 1)
    )
    # OpenCV's integral image is the two running sums over this difference array.
    sums = cv2.integral(steps.astype(np.float64, copy=False).reshape(height + 1, width + 1))
    heat = np.asarray(sums, np.float64)[1:-1, 1:-1]
    heat *= 1 / max(heat.max(), np.finfo(np.float64).tiny)
    return heat


def connected_components(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """8-connected components: their boxes [N, 4], areas [N], and a map of numbers from 1."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8), connectivity=8)
    corners, sides, sizes = stats[1:, :2], stats[1:, 2:4], stats[1:, 4]
    return np.hstack([corners, corners + sides]).astype(np.float32), sizes, labels


def hottest_box(heat: np.ndarray, threshold: float = 0.5) -> np.ndarray:
    """The box of the largest component at or above `threshold`, or else the whole map."""
    boxes, sizes, _ = connected_components(heat >= threshold)
    return boxes[sizes.argmax()] if len(boxes) else whole_frame(heat.shape)
