"""Large photos: looking again, twice as closely each time, where there are signs of small objects.

Boxes are in the photo's pixels. A window is a box that the network sees as a whole picture.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from wsod2_d2.data.images import Photo, scaled
from wsod2_d2.modeling.selection import Selection
from wsod2_d2.ops.boxes import Size, rescale, shares_inside, whole_frame
from wsod2_d2.structures import Detections, Scored

_OVERLAP = 1 / 3  # of a tile's side, so any object of that size is whole in some tile
_SEAM = 0.02  # of a tile's side: a box that ends this near an inner edge is cut by it
_LARGE = 2  # times the network's side: from there a photo may be tiled by default
_SMALL = 1 / 6  # of a window's side: such an object is whole in a tile of half that side
_SIGN = 0.2  # of the run's score threshold: a small box from this score up is a sign
_WITHIN = 0.7  # of a box's area
_TINY_SCORE = 0.02  # a tile's boxes under it are dropped, or a hundred tiles' would swamp NMS
_MOST_DETECTIONS = 5000


@dataclass(frozen=True)
class Tiler:
    score: Callable[[Iterable[Photo]], Iterator[Scored]]
    selection: Selection
    min_score: float
    mode: str  # TEST.TILES

    def __call__(self, photo: Photo, whole: Scored, side: int) -> list[Scored]:
        """The whole photo's boxes, and then each tile's. The network sees `side` pixels at most."""
        found, last = [whole], [(whole_frame(photo.size), whole)]
        for zoom in self._zooms(max(photo.size) / side):
            size = scaled(photo.size, zoom * side / max(photo.size))
            crops = tile_grid(size, side)
            windows = rescale(crops, size, photo.size)
            chosen = self._chosen(windows, last, photo.size)
            if not len(chosen):
                break
            pixels = photo.pixels(size)
            tiles = (Photo(pixels[y1:y2, x1:x2]) for x1, y1, x2, y2 in crops[chosen])
            last = [
                (
                    window,
                    Scored(own.scores, rescale(own.boxes + crop[[0, 1, 0, 1]], size, photo.size)),
                )
                for window, crop, own in zip(
                    windows[chosen], crops[chosen], self.score(tiles), strict=True
                )
            ]
            found += [uncut(own, window, photo.size) for window, own in last]
        return found

    def merged(self, views: list[Scored], size: Size) -> Detections:
        limit = min(self.selection.limit * len(views), _MOST_DETECTIONS)
        return replace(self.selection, limit=limit)(stacked(views), size)

    def _zooms(self, spare: float) -> list[float]:
        """Doubling, until the network sees about the photo's own pixels."""
        if self.mode == "never" or spare < (_LARGE if self.mode == "auto" else 1):
            return []
        return [min(2**level, spare) for level in range(1, round(math.log2(spare)) + 1)]

    def _chosen(
        self, windows: np.ndarray, last: list[tuple[np.ndarray, Scored]], size: Size
    ) -> np.ndarray:
        """The tiles to look at: for each sign in the last windows, the most central one."""
        if self.mode == "always":
            return np.arange(len(windows))
        signs = np.vstack([self._signs(window, self.selection(own, size)) for window, own in last])
        distances = np.abs(_centres(signs)[:, None] - _centres(windows)).sum(axis=2)
        return np.unique(distances.argmin(axis=1))

    def _signs(self, window: np.ndarray, found: Detections) -> np.ndarray:
        """The small boxes that are no part of a sure, large object."""
        found = found.from_score(_SIGN * self.min_score)
        is_small = _long_sides(found.boxes) < _SMALL * _long_sides(window)
        small, large = (
            found.boxes[is_small],
            found.boxes[~is_small & (found.scores >= self.min_score)],
        )
        return small[~(shares_inside(small, large) > _WITHIN).any(axis=1)]


def tile_grid(size: Size, side: int) -> np.ndarray:
    """[N, 4]: the fewest evenly spaced squares that cover a picture, and overlap enough."""

    def spans(length: int) -> list[tuple[int, int]]:
        spare = max(length - side, 0)
        starts = np.linspace(0, spare, math.ceil(spare / (side * (1 - _OVERLAP))) + 1).round()
        return [(start, start + min(side, length)) for start in starts.astype(int)]

    return np.array([(x1, y1, x2, y2) for y1, y2 in spans(size[0]) for x1, x2 in spans(size[1])])


def uncut(scored: Scored, window: np.ndarray, size: Size) -> Scored:
    """Without the boxes at a seam. Their objects are whole in another tile, or in a wider view."""
    is_inner = np.abs(window - whole_frame(size)) >= 1
    at_seam = (np.abs(scored.boxes - window) < _SEAM * _long_sides(window)) & is_inner
    scores = scored.scores * (~at_seam.any(axis=2) & (scored.scores >= _TINY_SCORE))
    kept = scores.any(axis=1)
    return Scored(scores[kept], scored.boxes[kept])


def stacked(views: list[Scored]) -> Scored:
    return Scored(*map(np.concatenate, zip(*views, strict=True)))


def _centres(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def _long_sides(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).max(axis=-1)
