"""Heat maps as pictures."""

from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

from wsod2_d2.data.cache import Arrays
from wsod2_d2.data.images import Photo, bounded
from wsod2_d2.outputs.drawings import draw

_THUMBNAIL_SIDE = 64


def thumbnails(heats: Sequence[np.ndarray]) -> np.ndarray:
    """[N, h, w] uint8: small enough to store for every photo."""
    size = bounded(heats[0].shape, _THUMBNAIL_SIDE)[::-1]
    small = [cv2.resize(heat, size, interpolation=cv2.INTER_AREA) for heat in heats]
    return np.rint(np.clip(small, 0, 1) * 255).astype(np.uint8)


def draw_with_heat(
    title: str, items: Sequence[tuple[Photo, Arrays, np.ndarray]], classes: Sequence[str], cell: int
) -> list[tuple[str, list[Image.Image]]]:
    """Two rows for a contact sheet, from each (photo, detections, thumbnail)."""
    boxed = [draw(photo, found, classes, cell) for photo, found, _ in items]
    heated = []
    for (photo, _, thumbnail), size in zip(items, (image.size for image in boxed), strict=True):
        colours = cv2.applyColorMap(cv2.resize(thumbnail, size), cv2.COLORMAP_INFERNO)[..., ::-1]
        heated.append(
            Image.fromarray((0.3 * photo.pixels(size[::-1]) + 0.7 * colours).astype("u1"))
        )
    return [(title, boxed), ("Heat map", heated)]
