"""Heat maps as pictures."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from wsod2_d2.data.images import Photo, bounded
from wsod2_d2.drawing.boxes import CELL, SHEET_COLUMNS, contact_sheet, draw
from wsod2_d2.structures import Detections

_THUMBNAIL_SIDE = 64
_HEAT_OPACITY = 0.7


class HeatExample(NamedTuple):
    photo: Photo
    found: Detections
    thumbnail: np.ndarray


def thumbnails(heats: Sequence[np.ndarray]) -> np.ndarray:
    """[N, h, w] uint8: small enough to store for every photo."""
    size = bounded(heats[0].shape, _THUMBNAIL_SIDE)[::-1]
    small = [cv2.resize(heat, size, interpolation=cv2.INTER_AREA) for heat in heats]
    return np.rint(np.clip(small, 0, 1) * 255).astype(np.uint8)


def sheet_of_extremes(
    ranked: Sequence[HeatExample], titles: tuple[str, str], classes: Sequence[str]
) -> Image.Image:
    """The first few and the last few: a row of boxes for each, over a row of heat maps."""
    rows = []
    for title, end in zip(titles, (ranked, ranked[::-1]), strict=True):
        examples = end[:SHEET_COLUMNS]
        boxed = [draw(photo, found, classes, CELL) for photo, found, _ in examples]
        heated = [_with_heat(x, image.size) for x, image in zip(examples, boxed, strict=True)]
        rows += [(title, boxed), ("Heat map", heated)]
    return contact_sheet(rows)


def _with_heat(example: HeatExample, width_and_height: tuple[int, int]) -> Image.Image:
    heat = cv2.resize(example.thumbnail, width_and_height)
    colours = Image.fromarray(cv2.applyColorMap(heat, cv2.COLORMAP_INFERNO)[..., ::-1])
    photo = Image.fromarray(example.photo.pixels(width_and_height[::-1]))
    return Image.blend(photo, colours, _HEAT_OPACITY)
