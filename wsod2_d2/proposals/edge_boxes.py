"""EdgeBoxes (Zitnick and Dollár, 2014), by OpenCV, on an edge map that needs no trained model."""

import functools

import cv2
import numpy as np

from wsod2_d2.errors import UserError
from wsod2_d2.ops.boxes import clip
from wsod2_d2.ops.segmentation import PixelGraph

_CHROMA_GAIN = np.array([1, 2.5, 2.5], np.float32)  # 8-bit Lab stretches L by this much
_SEGMENT_SCALES = (100, 300, 900)


def edge_boxes(
    image: np.ndarray, count: int, min_side: float, forest: str = ""
) -> tuple[np.ndarray, np.ndarray]:
    """Boxes [N, 4] and falling scores [N]. `forest` is a structured-forest model's path, if any."""
    edges, normals = _forest_edges(image, forest) if forest else contour_edges(image)
    found, scores = cv2.ximgproc.createEdgeBoxes(maxBoxes=2 * count).getBoundingBoxes(
        edges, normals
    )
    # OpenCV gives 1-based (x, y) and the distance to the last pixel.
    x, y, width, height = np.array(found, np.float32).reshape(-1, 4).T
    boxes = clip(np.stack([x - 1, y - 1, x + width, y + height], axis=1), edges.shape)
    kept = np.flatnonzero((boxes[:, 2:] - boxes[:, :2]).min(1) >= min_side)[:count]
    return boxes[kept], np.array(scores if len(boxes) else [], np.float32).ravel()[kept]


def contour_edges(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Thin edges in [0, 1], and the angle of their normals.

    Colour gradients count where segments meet, and relative to those around them: texture fades.
    """
    lab = cv2.cvtColor(image, cv2.COLOR_RGB2Lab)
    smooth = cv2.GaussianBlur(lab.astype(np.float32), (0, 0), 1.5) * _CHROMA_GAIN
    dx, dy = cv2.Sobel(smooth, -1, 1, 0, scale=1 / 8), cv2.Sobel(smooth, -1, 0, 1, scale=1 / 8)
    xx, yy, xy = (np.einsum("hwc,hwc->hw", a, b) for a, b in ((dx, dx), (dy, dy), (dx, dy)))
    strength, normals = np.sqrt(xx + yy), np.arctan2(2 * xy, xx - yy) / 2 % np.float32(np.pi)

    graph = PixelGraph(lab, 0.8, diagonals=False)
    segmentations = [graph.segment(k, k // 2).astype(np.uint16) for k in _SEGMENT_SCALES]
    borders = [cv2.morphologyEx(s, cv2.MORPH_GRADIENT, np.ones((3, 3))) > 0 for s in segmentations]
    contrast = strength / (cv2.GaussianBlur(strength, (0, 0), 8) + 3)
    edges = np.minimum(0.3 * contrast * np.mean(borders, axis=0, dtype=np.float32), 1)

    y, x = np.indices(strength.shape, np.float32)
    for side in (-1, 1):
        across = x + side * np.cos(normals), y + side * np.sin(normals)
        edges[strength < cv2.remap(strength, *across, cv2.INTER_LINEAR)] = 0
    return edges, normals


def _forest_edges(image: np.ndarray, path: str) -> tuple[np.ndarray, np.ndarray]:
    forest = _load_forest(path)
    edges = forest.detectEdges(image.astype(np.float32) / 255)
    normals = forest.computeOrientation(edges)
    return forest.edgesNms(edges, normals), normals


@functools.cache
def _load_forest(path: str) -> cv2.ximgproc.StructuredEdgeDetection:
    try:
        return cv2.ximgproc.createStructuredEdgeDetection(path)
    except (cv2.error, SystemError):
        raise UserError(f"{path} is not OpenCV's structured-forest model, model.yml.gz.") from None
