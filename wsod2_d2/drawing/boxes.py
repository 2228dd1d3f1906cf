"""Boxes drawn on photos."""

import colorsys
import functools
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from wsod2_d2.data.files import replacing
from wsod2_d2.data.images import Photo, scaled
from wsod2_d2.errors import printable
from wsod2_d2.ops.boxes import areas, best_first, rescale
from wsod2_d2.structures import Detections

_SIDES = (400, 1200)  # a drawing's long side stays within these
CELL, SHEET_COLUMNS = 240, 6  # a contact sheet's pictures: their long side, and how many in a row


@functools.cache
def font(size: int) -> ImageFont.FreeTypeFont:
    # Pillow's own font has no Greek or Cyrillic.
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size)


def class_colour(label: int) -> tuple[int, ...]:
    return tuple(int(255 * x) for x in colorsys.hsv_to_rgb(label * 0.618 % 1, 0.65, 1))


def draw(
    photo: Photo, found: Detections, classes: Sequence[str], long_side: int | None = None
) -> Image.Image:
    """The photo with each box, its class and its score."""
    long_side = long_side or int(np.clip(max(photo.size), *_SIDES))
    size = scaled(photo.size, long_side / max(photo.size))
    image = Image.fromarray(photo.pixels(size))
    boxes = rescale(found.boxes, photo.size, size)
    # Labels shrink with the objects, or those of a tiled photo would hide it.
    scale = min(long_side, 4 * int(np.sqrt(areas(boxes)).max(initial=0)))
    pen, letters = ImageDraw.Draw(image), font(max(scale // 36, 11))
    for i in best_first(found.scores)[::-1]:
        label, (x1, y1, x2, y2) = int(found.classes[i]), boxes[i].tolist()
        colour, text = class_colour(label), f" {classes[label]} {found.scores[i]:.2f} "
        corners = x1, y1, max(x2 - 1, x1), max(y2 - 1, y1)
        pen.rectangle(corners, outline=colour, width=max(scale // 200, 2))
        width, height = pen.textlength(text, letters), letters.size * 1.25
        x, y = max(min(x1, image.width - width), 0), max(y1 - height, 0)
        pen.rectangle((x, y, x + width, y + height), fill=colour)
        pen.text((x, y), text, fill="black", font=letters)
    return image


def contact_sheet(rows: Sequence[tuple[str, Sequence[Image.Image]]]) -> Image.Image:
    """Rows of pictures, each at most CELL pixels a side, under their titles."""
    title_height, gap = 24, 4
    heights = [
        title_height + max((i.height for i in images), default=0) + gap for _, images in rows
    ]
    width = max(max(len(images) for _, images in rows), 2) * (CELL + gap) + gap
    sheet = Image.new("RGB", (width, sum(heights)), "white")
    for (title, images), top in zip(rows, np.cumsum([0, *heights]).tolist(), strict=False):
        ImageDraw.Draw(sheet).text((gap, top + gap), printable(title), "black", font(15))
        for column, image in enumerate(images):
            left = gap + column * (CELL + gap) + (CELL - image.width) // 2
            sheet.paste(image, (left, top + title_height))
    return sheet


def save_jpeg(image: Image.Image, path: Path) -> None:
    with replacing(path, durable=False) as file:
        image.save(file, "JPEG", quality=88)
