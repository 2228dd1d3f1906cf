"""SS, superpixel straddling: 1 - sum over segments s of min(|s in w|, |s outside w|) / |w|."""

import numpy as np
from numba import njit

from wsod2_d2.objectness.integral import Cue, Maps
from wsod2_d2.ops.segmentation import PixelGraph, segment_extents

SIGMA, K, MIN_SEGMENT = 0.8, 300, 100


class Straddling(Cue):
    """One integral table a segment, cropped to the segment's bounding box."""

    @staticmethod
    def make_maps(image: np.ndarray) -> Maps:
        labels = PixelGraph(image, SIGMA, diagonals=True).segment(K, MIN_SEGMENT)
        return {"labels": labels.astype(np.uint16)}

    def __init__(self, maps: Maps) -> None:
        labels = maps["labels"]
        self.size = labels.shape
        self._extents, self._sizes = segment_extents(labels)
        cells = (self._extents[:, 2:] - self._extents[:, :2] + 1).prod(axis=1)
        self._starts = np.concatenate([[0], cells.cumsum()])
        self._tables = _build_tables(labels, self._extents, self._starts)

    def measure(self, boxes: np.ndarray) -> np.ndarray:
        corners = np.ascontiguousarray(boxes.T, np.int32)
        return _straddling(self._tables, self._starts, self._extents, self._sizes, corners)


@njit(cache=True, nogil=True)
def _build_tables(labels: np.ndarray, extents: np.ndarray, starts: np.ndarray) -> np.ndarray:
    tables = np.empty(starts[-1], np.int32)
    for segment, (left, top, right, bottom) in enumerate(extents):
        table = tables[starts[segment] : starts[segment + 1]].reshape(-1, right - left + 1)
        table[0] = 0
        for y in range(bottom - top):
            row, above, below = labels[top + y, left:right], table[y, 1:], table[y + 1, 1:]
            table[y + 1, 0] = count = 0
            for x in range(len(row)):
                count += row[x] == segment
                below[x] = above[x] + count
    return tables


@njit(cache=True, nogil=True, error_model="numpy")
def _straddling(
    tables: np.ndarray,
    starts: np.ndarray,
    extents: np.ndarray,
    sizes: np.ndarray,
    corners: np.ndarray,
) -> np.ndarray:
    x1, y1, x2, y2 = corners[0], corners[1], corners[2], corners[3]
    straddled = np.zeros(len(x1), np.int32)
    # A segment at a time keeps its table in the processor's cache. Clamping replaces branches.
    for segment, (left, top, right, bottom) in enumerate(extents):
        table, size = tables[starts[segment] :], sizes[segment]
        width, height = right - left, bottom - top
        for i in range(len(x1)):
            u1, u2 = min(max(x1[i] - left, 0), width), min(max(x2[i] - left, 0), width)
            v1 = min(max(y1[i] - top, 0), height) * (width + 1)
            v2 = min(max(y2[i] - top, 0), height) * (width + 1)
            inside = (
                table[np.uint64(v2 + u2)]
                - table[np.uint64(v1 + u2)]
                - table[np.uint64(v2 + u1)]
                + table[np.uint64(v1 + u1)]
            )
            straddled[i] += min(inside, size - inside)
    areas = (x2 - x1) * (y2 - y1)
    return np.where(areas > 0, 1 - straddled / areas, 0.0)
