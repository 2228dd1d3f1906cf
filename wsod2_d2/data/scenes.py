"""Generated scenes, for the demo and the tests: patterned things among plain clutter."""

from pathlib import Path

import cv2
import numpy as np

from wsod2_d2.ops.boxes import pairwise_iou

# Each thing has a body and a small mark, so a box on one part is a real temptation.
_COLOURS = {"ball": (220, 60, 50), "crate": (50, 90, 220), "tent": (60, 190, 70)}
_HEIGHT, _WIDTH = 112, 144


def write_scenes(root: Path, counts: dict[str, int], seed: int = 0, clutter: int = 5) -> None:
    """Write `counts[split]` scenes for each split, in VOC's layout."""
    rng = np.random.default_rng(seed)
    for folder in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    for split, count in counts.items():
        ids = [f"{split}_{index:04d}" for index in range(count)]
        for image_id in ids:
            image, things = draw_scene(rng, clutter)
            cv2.imencode(".jpg", image[..., ::-1])[1].tofile(root / f"JPEGImages/{image_id}.jpg")
            objects = "".join(
                f"<object><name>{name}</name><bndbox><xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin>"
                f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>"
                for name, (x1, y1, x2, y2) in things
            )
            (root / f"Annotations/{image_id}.xml").write_text(f"<annotation>{objects}</annotation>")
        (root / f"ImageSets/Main/{split}.txt").write_text("\n".join(ids) + "\n")


def draw_scene(
    rng: np.random.Generator, clutter: int = 5
) -> tuple[np.ndarray, list[tuple[str, list[int]]]]:
    """An RGB picture, and the name and box of each of its zero to two things.

    `clutter` is the number of dull shapes behind them.
    """
    shades = rng.uniform(90, 190, (3, 4, 1)) + rng.uniform(-15, 15, (3, 4, 3))
    image = cv2.resize(shades, (_WIDTH, _HEIGHT), interpolation=cv2.INTER_CUBIC).astype(np.uint8)
    for _ in range(clutter):
        colour = rng.uniform(40, 220) + rng.uniform(-20, 20, 3)
        _paint(image, str(rng.choice(list(_COLOURS))), _random_box(rng, 12, 50), colour)
    things: list[tuple[str, list[int]]] = []
    for name in rng.choice(list(_COLOURS), rng.choice(3, p=(0.1, 0.5, 0.4))).tolist():
        box = _random_box(rng, 32, 64)
        if any(pairwise_iou(np.array([box]), np.array([other]))[0, 0] for _, other in things):
            continue
        _paint(image, name, box, _COLOURS[name] + rng.uniform(-30, 30, 3))
        x, y = (box[0] + box[2]) // 2, (box[1] + 2 * box[3]) // 3
        _paint(image, name, [x - 5, y - 5, x + 5, y + 5], np.full(3, 245.0))
        things.append((name, box))
    return np.clip(image + rng.normal(0, 4, image.shape), 0, 255).astype(np.uint8), things


def _random_box(rng: np.random.Generator, smallest: int, largest: int) -> list[int]:
    size = rng.integers(smallest, largest, 2)
    corner = rng.integers(0, (_WIDTH, _HEIGHT) - size)
    return [*corner.tolist(), *(corner + size).tolist()]


def _paint(image: np.ndarray, name: str, box: list[int], colour: np.ndarray) -> None:
    x1, y1, x2, y2 = box[0], box[1], box[2] - 1, box[3] - 1
    centre, axes = ((x1 + x2) // 2, (y1 + y2) // 2), ((x2 - x1) // 2, (y2 - y1) // 2)
    outline = {
        "ball": cv2.ellipse2Poly(centre, axes, 0, 0, 360, 10),
        "crate": [(x1, y1), (x2, y1), (x2, y2), (x1, y2)],
        "tent": [(centre[0], y1), (x2, y2), (x1, y2)],
    }[name]
    cv2.fillConvexPoly(image, np.array(outline, np.int32), colour.tolist())
