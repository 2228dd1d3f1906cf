"""Heat maps as pictures."""

from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

from wsod2_d2.data.images import bounded

_THUMBNAIL_SIDE = 64


def thumbnails(heats: Sequence[np.ndarray]) -> np.ndarray:
    """[N, h, w] uint8: small enough to store for every photo."""
    size = bounded(heats[0].shape, _THUMBNAIL_SIDE)[::-1]
    small = [cv2.resize(heat, size, interpolation=cv2.INTER_AREA) for heat in heats]
    return np.rint(np.clip(small, 0, 1) * 255).astype(np.uint8)


def overlay(image: Image.Image, thumbnail: np.ndarray) -> Image.Image:
    colours = cv2.applyColorMap(cv2.resize(thumbnail, image.size), cv2.COLORMAP_INFERNO)
    return Image.blend(image, Image.fromarray(colours[..., ::-1].copy()), 0.7)
