"""Copy-paste in pixels, as in CutLER (Wang et al., 2023): pictures of crowds with known boxes.

Pseudo-boxes often merge touching objects. In these pictures the backbone itself sees objects of one
class touch, which pasting tokens cannot imitate.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from wsod2_d2.data.cache import Arrays
from wsod2_d2.data.images import Photo, scaled
from wsod2_d2.data.records import Record
from wsod2_d2.fast.components import snap_to_edges
from wsod2_d2.ops.boxes import Size, areas, clip, rescale, to_pixels

# An object is copied if it scores above its class's median, and is neither tiny nor the frame.
_FEWEST_PATCHES, _LARGEST_SHARE = 20, 0.75
_SCENE_SCALES = (0.5, 0.9)  # the scene is shrunk to make room
_TRIES, _MOST_COPIES = 10, 3
_TWIN_CHANCE = 0.5  # that a copy is of the scene's own object, and not of another photo's
_COPY_SCALES = (0.5, 1.1)  # of that object's size
_COPY_DISTANCES = (0.45, 1)  # between the centres; at 1 the two boxes just touch
_COPY_DROP, _COPY_RISE = 0.05, 0.15  # the mean and spread of its foot's shift, in its heights
_IN_FRAME, _LEFT_VISIBLE = 0.5, 0.6  # the least shares: of a copy, and of what it covers
_EDGE_LEVEL, _EDGE_STEEPNESS = 0.4, 8  # from a soft mask to a copy's opacity


class Source(NamedTuple):
    """One object of a record that has `mined` boxes, masks and scores."""

    record: Record
    place: int  # among its boxes


def sources_by_class(records: Sequence[Record]) -> list[list[Source]]:
    """For each class that has objects to copy."""
    found = defaultdict(list)
    for record in records:
        mined = record["mined"]
        shares = areas(mined.boxes) / np.prod(Photo(record["file_name"]).size)
        usable = (mined.masks.sum(axis=(1, 2)) >= _FEWEST_PATCHES) & (shares < _LARGEST_SHARE)
        for index in np.flatnonzero(usable).tolist():
            found[mined.classes[index]].append((record["scores"][index], Source(record, index)))
    ranked = (sorted(own, key=lambda pair: -pair[0]) for own in found.values())
    return [[source for _, source in own[: (len(own) + 1) // 2]] for own in ranked]


class Crowd:
    """A picture of `size`: one source's scene, with more of that class beside its object."""

    def __init__(self, host: Source, size: Size, rng: np.random.Generator) -> None:
        photo, mined = Photo(host.record["file_name"]), host.record["mined"]
        inner = scaled(size, rng.uniform(*_SCENE_SCALES))
        spare = np.subtract(size, inner)
        top, left = before = rng.integers(spare + 1)
        margins = list(zip(before, spare - before, strict=True))
        self.pixels = np.pad(photo.pixels(inner), [*margins, (0, 0)], "edge")
        self.boxes = list(rescale(mined.boxes, photo.size, inner) + [left, top, left, top])
        self.classes = list(mined.classes)
        self._owners = np.zeros(size, int)  # each pixel's object, from 1
        for number, mask in enumerate(mined.masks, 1):
            in_pixels = cv2.resize(mask.astype(np.float32), inner[::-1]) > 0.5
            self._owners[np.pad(in_pixels, margins)] = number
        self._host, self._group, self._rng = host, [self.boxes[host.place]], rng

    def fill(self, sources: Sequence[Source]) -> None:
        rng = self._rng
        wanted = rng.integers(1, _MOST_COPIES + 1)
        for _ in range(_TRIES):
            if len(self._group) <= wanted:
                other = sources[int(rng.integers(len(sources)))]
                self._paste(self._host if rng.random() < _TWIN_CHANCE else other)

    def labels(self, grid: Size) -> Arrays:
        owned = (self._owners == number for number in range(1, len(self.boxes) + 1))
        shares = [
            cv2.resize(x.astype(np.float32), grid[::-1], interpolation=cv2.INTER_AREA)
            for x in owned
        ]
        return {
            "boxes": np.array(self.boxes, np.float32),
            "classes": np.array(self.classes),
            "masks": np.array(shares) > 0.5,
        }

    def _paste(self, source: Source) -> None:
        """Unless it would leave the frame, or hide too much."""
        rng, size = self._rng, self._owners.shape
        copy = _cut_out(source, np.sqrt(areas(self._group[0])) * rng.uniform(*_COPY_SCALES))
        copy = copy[:, :: rng.choice([-1, 1])]
        (height, width), beside = copy.shape[:2], self._group[rng.integers(len(self._group))]
        sideways = rng.choice([-1, 1]) * rng.uniform(*_COPY_DISTANCES)
        x = int((beside[0] + beside[2] - width + sideways * (width + beside[2] - beside[0])) / 2)
        y = int(beside[3] + (rng.normal(_COPY_DROP, _COPY_RISE) - 1) * height)
        x1, y1, x2, y2 = box = clip(np.array([x, y, x + width, y + height]), size)
        if areas(box) < _IN_FRAME * height * width:
            return
        colours, opacity = np.split(copy[y1 - y : y2 - y, x1 - x : x2 - x], [3], axis=2)
        owners, count = self._owners.copy(), len(self.boxes) + 1
        owners[y1:y2, x1:x2][opacity[..., 0] > 0.5] = count
        before, after = (np.bincount(x.ravel(), minlength=count) for x in (self._owners, owners))
        if (after[1:count] < _LEFT_VISIBLE * before[1:]).any():
            return
        self.pixels[y1:y2, x1:x2] = self.pixels[y1:y2, x1:x2] * (1 - opacity) + colours * opacity
        self._owners = owners
        self._group.append(box)
        self.boxes.append(box)
        self.classes.append(source.record["mined"].classes[source.place])


def _cut_out(source: Source, side: float) -> np.ndarray:
    """[H, W, 4]: its box's colours and opacity, with an area of `side` squared."""
    photo, mined = Photo(source.record["file_name"]), source.record["mined"]
    box = mined.boxes[source.place]
    size = scaled(photo.size, side / np.sqrt(areas(box)))
    pixels = photo.pixels(size)
    (soft,) = snap_to_edges(mined.masks[source.place][None].astype(np.float32), pixels)
    opacity = ((soft / soft.max() - _EDGE_LEVEL) * _EDGE_STEEPNESS).clip(0, 1)
    x1, y1, x2, y2 = to_pixels(rescale(box, photo.size, size), size)
    return np.dstack([pixels, opacity])[y1:y2, x1:x2]
