"""Large photos: looking again, twice as closely each time, where there may be small objects.

Boxes are in the photo's pixels.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from wsod2_d2.data.images import Photo, scaled
from wsod2_d2.modeling.selection import Selection
from wsod2_d2.ops.boxes import Size, nms, pairwise_iou, rescale, shares_inside, whole_frame
from wsod2_d2.structures import Detections, Scored

_OVERLAP = 1 / 3  # of a tile's side, so any object of that size is whole in some tile
_SEAM = 0.02  # of a tile's side: a box that ends this near an inner edge is cut by it
_LARGE_PHOTO = 2  # times the network's side: from there a photo may be tiled by default
# Shares of a window's side. An object under the first starts the tiling; from then on, each is
# looked at more closely until it reaches the second.
_SMALL, _FILLING = 1 / 6, 1 / 3
_SIGN = 0.2  # of the run's score threshold: a small box from this score up is a sign
_MANY_SIGNS = 3
_WITHIN = 0.7  # of a box's area
_TINY_SCORE = 0.02  # a tile's boxes under it are dropped, or a hundred tiles' would swamp NMS
_SAME_OBJECT = 0.5  # IoU
_MOST_DETECTIONS = 5000


class Look(NamedTuple):
    """What the network found in a window of the photo, which it saw as a whole picture."""

    window: np.ndarray
    scored: Scored


@dataclass(frozen=True)
class Tiler:
    score: Callable[[Iterable[Photo]], Iterator[Scored]]
    selection: Selection
    min_score: float
    mode: str  # TEST.TILES

    def tiles(self, photo: Photo, whole: Scored, side: int) -> list[Look]:
        """After a look at the `whole` photo. The network sees `side` pixels at most."""
        looks, last = list[Look](), [Look(whole_frame(photo.size), whole)]
        for zoom in self._zooms(max(photo.size) / side):
            size = scaled(photo.size, zoom * side / max(photo.size))
            crops = tile_grid(size, side)
            if self.mode == "auto":
                crops = crops[self._chosen(rescale(crops, size, photo.size), last, photo.size)]
            if not len(crops):
                break
            last = list(self._look(photo, size, crops))
            looks += last
        return looks

    def detections(self, whole: Scored, tiles: list[Look], size: Size) -> Detections:
        scored = merged(whole, tiles, size)
        limit = min(self.selection.limit * (1 + len(tiles)), _MOST_DETECTIONS)
        found = replace(self.selection, limit=limit)(scored, size)
        return replace(found, top_boxes=self.selection.top_boxes(scored))

    def _zooms(self, spare: float) -> list[float]:
        """Doubling, until the network sees about the photo's own pixels."""
        if self.mode == "never" or spare < (_LARGE_PHOTO if self.mode == "auto" else 1):
            return []
        return [min(2**level, spare) for level in range(1, round(math.log2(spare)) + 1)]

    def _look(self, photo: Photo, size: Size, crops: np.ndarray) -> Iterator[Look]:
        """At these crops of the photo when it has this size."""
        pixels = photo.pixels(size)
        found = self.score(Photo(pixels[y1:y2, x1:x2]) for x1, y1, x2, y2 in crops)
        for crop, (scores, boxes) in zip(crops, found, strict=True):
            boxes = rescale(boxes + np.tile(crop[:2], 2), size, photo.size)
            yield Look(rescale(crop, size, photo.size), Scored(scores, boxes))

    def _chosen(self, windows: np.ndarray, last: list[Look], size: Size) -> np.ndarray:
        """For each sign of a small object, the tile that has it nearest the middle.

        A whole photo with many signs, or with no sure large object, may hold objects too small to
        leave a sign. It gets all the tiles.
        """
        signs = []
        for window, scored in last:
            found = self.selection(scored, size).from_score(_SIGN * self.min_score)
            shares = _long_sides(found.boxes) / _long_sides(window)
            is_sure, is_whole = found.scores >= self.min_score, (window == whole_frame(size)).all()
            small = found.boxes[shares < (_SMALL if is_whole else _FILLING)]
            parts = shares_inside(small, found.boxes[is_sure & (shares >= _FILLING)]) > _WITHIN
            signs.append(small[~parts.any(axis=1)])
            if is_whole and (len(signs[0]) >= _MANY_SIGNS or not any(shares[is_sure] >= _SMALL)):
                return np.arange(len(windows))
        distances = np.abs(_centres(np.vstack(signs))[:, None] - _centres(windows)).sum(axis=2)
        return np.unique(distances.argmin(axis=1))


def tile_grid(size: Size, side: int) -> np.ndarray:
    """[N, 4]: the fewest evenly spaced squares that cover a picture, and overlap enough."""

    def spans(length: int) -> list[tuple[int, int]]:
        spare = max(length - side, 0)
        starts = np.linspace(0, spare, math.ceil(spare / (side * (1 - _OVERLAP))) + 1).round()
        return [(start, start + min(side, length)) for start in starts.astype(int)]

    return np.array([(x1, y1, x2, y2) for y1, y2 in spans(size[0]) for x1, x2 in spans(size[1])])


def merged(whole: Scored, tiles: list[Look], size: Size) -> Scored:
    """All the looks' boxes. Each object is left to the look that is surest of it.

    NMS would not do that, since two looks may give one object different classes.
    """
    if not tiles:
        return whole
    parts = [whole, *(_uncut(look, size) for look in tiles)]
    looks = np.repeat(np.arange(len(parts)), [len(part.scores) for part in parts])
    scored = Scored(*map(np.concatenate, zip(*parts, strict=True)))
    boxes = scored.boxes_for(np.arange(len(looks)), scored.scores.argmax(axis=1))
    objects = nms(boxes, scored.scores.max(axis=1), _SAME_OBJECT, _MOST_DETECTIONS)
    kept = np.ones(len(looks), bool)
    for index in objects[::-1]:  # the surest has the last word
        same = pairwise_iou(boxes[index][None], boxes)[0] > _SAME_OBJECT
        kept[same] = looks[same] == looks[index]
    return Scored(scored.scores[kept], scored.boxes[kept])


def _uncut(look: Look, size: Size) -> Scored:
    """Without the boxes at a seam. Their objects are whole in another tile, or in a wider look."""
    window, (scores, boxes) = look
    is_inner = np.abs(window - whole_frame(size)) >= 1
    at_seam = (np.abs(boxes - window) < _SEAM * _long_sides(window)) & is_inner
    scores = scores * (~at_seam.any(axis=2) & (scores >= _TINY_SCORE))
    kept = scores.any(axis=1)
    return Scored(scores[kept], boxes[kept])


def _centres(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def _long_sides(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).max(axis=-1)
