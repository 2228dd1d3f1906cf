"""What tiles find and cost, on large pictures made from a data set's photos.

./run python benchmarks/large_photos.py RUN DATA [--mosaics N] [--drawings DIR] [KEY VALUE...]

mosaic    4000 x 3000 pixels of photos in uneven rows, which no grid of tiles lines up with.
          It counts the true objects found there, of those that are found in the separate photos.
enlarged  each photo of one large object, at a long side of 4000, against the same at 500.
"""

import argparse
import itertools
import random
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from wsod2_d2 import Detector, load_dataset
from wsod2_d2.config.loading import pairs
from wsod2_d2.data.images import Photo, scaled
from wsod2_d2.data.records import TrueBoxes
from wsod2_d2.drawing.boxes import draw, save_jpeg
from wsod2_d2.ops.boxes import areas, pairwise_iou, rescale
from wsod2_d2.structures import Detections
from wsod2_d2.tables import table

HEIGHT, WIDTH, SMALL_SIDE = 3000, 4000, 500
ROW_HEIGHTS, GAPS = (330, 520), (0, 60)
LARGE_SHARE, ENLARGED_PHOTOS = 0.2, 40  # of its photo's area; the most that are taken
MODES = ("never", "auto", "always")

Example = tuple[Photo, TrueBoxes]


def detect(detector: Detector, photo: Photo) -> tuple[Detections, float]:
    started = time.perf_counter()
    ((_, found),) = detector.detect_each([photo])
    return found.from_score(detector.min_score), time.perf_counter() - started


def hits(found: Detections, truth: TrueBoxes) -> tuple[np.ndarray, int]:
    """Which objects are found, and how many boxes are false or doubles."""
    ious = pairwise_iou(truth.boxes, found.boxes.astype(float))
    hit = ((ious > 0.5) & (truth.classes[:, None] == found.classes)).any(axis=1)
    return hit & ~truth.ignored, len(found.boxes) - int(hit.sum())


def resized(example: Example, size: tuple[int, int]) -> tuple[np.ndarray, TrueBoxes]:
    photo, truth = example
    boxes = rescale(truth.boxes, photo.size, size).astype(float)
    return photo.pixels(size), TrueBoxes(boxes, truth.classes, truth.ignored)


def mosaic(examples: Iterator[Example], rng: random.Random) -> tuple[Example, list[Example]]:
    """The picture, and its separate photos."""
    canvas, parts, rows = np.full((HEIGHT, WIDTH, 3), 127, np.uint8), [], []
    y = rng.randint(*GAPS)
    while y + (height := rng.randint(*ROW_HEIGHTS)) <= HEIGHT:
        x = rng.randint(*GAPS)
        for photo, truth in examples:
            size = scaled(photo.size, height / photo.size[0])
            if x + size[1] > WIDTH:
                break
            pixels, own = resized((photo, truth), size)
            canvas[y : y + size[0], x : x + size[1]] = pixels
            parts.append((Photo(pixels), own))
            rows += zip(own.boxes + [x, y, x, y], own.classes, own.ignored, strict=True)
            x += size[1] + rng.randint(*GAPS)
        y += height + rng.randint(*GAPS)
    return (Photo(canvas), TrueBoxes.from_rows(rows)), parts


def show_mosaics(
    detectors: dict[str, Detector], examples: list[Example], args: argparse.Namespace
) -> None:
    rng, endless = random.Random(0), itertools.cycle(examples)
    totals = {name: np.zeros(3) for name in ("separate photos", *MODES)}
    for number in range(args.mosaics):
        (picture, truth), parts = mosaic(endless, rng)
        known = []
        for photo, own in parts:
            found, seconds = detect(detectors["never"], photo)
            hit, false = hits(found, own)
            known += hit.tolist()
            totals["separate photos"] += hit.sum(), false, seconds
        for mode, detector in detectors.items():
            found, seconds = detect(detector, picture)
            hit, false = hits(found, truth)
            totals[mode] += (hit & known).sum(), false, seconds
            if args.drawings:
                drawing = draw(picture, found, detector.classes)
                save_jpeg(drawing, args.drawings / f"{number}-{mode}.jpg")
    whole = totals["separate photos"][0]
    rows = [
        (name, n, 100 * n / whole, false, s / args.mosaics)
        for name, (n, false, s) in totals.items()
    ]
    print(table(("mosaic", "found", "%", "false or double", "seconds each"), rows), end="\n\n")


def show_enlarged(detector: Detector, examples: list[Example]) -> None:
    large = [
        (photo, truth)
        for photo, truth in examples
        if len(truth.boxes) == 1 and areas(truth.boxes[0]) > LARGE_SHARE * np.prod(photo.size)
    ][:ENLARGED_PHOTOS]
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for side in (SMALL_SIDE, WIDTH):
            results = []
            for number, (photo, truth) in enumerate(large):
                pixels, own = resized((photo, truth), scaled(photo.size, side / max(photo.size)))
                Image.fromarray(pixels).save(path := Path(folder, f"{side}-{number}.jpg"))
                found, seconds = detect(detector, Photo(path))
                hit, false = hits(found, own)
                results.append((hit.sum(), false, 1000 * seconds))
            found_counts, false_counts, times = np.array(results).T
            rows.append(
                (side, found_counts.sum(), false_counts.sum(), np.median(times), times.mean())
            )
    print(
        table(
            (f"enlarged, of {len(large)}", "found", "false", "median ms", "mean"), rows, decimals=0
        )
    )


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("run")
    parser.add_argument("data")
    parser.add_argument("--mosaics", type=int, default=2)
    parser.add_argument("--drawings", type=Path)
    args, keys = parser.parse_known_args()
    detectors = {x: Detector.load(args.run, {"TEST.TILES": x} | pairs(keys)) for x in MODES}
    for detector in detectors.values():
        detector(np.zeros((SMALL_SIDE, SMALL_SIDE, 3), np.uint8))  # the first call sets up
    dataset = load_dataset(args.data).with_classes(detectors["auto"].classes)
    examples = [(Photo(r["file_name"]), dataset.truth[r["image_id"]]) for r in dataset.records]
    show_mosaics(detectors, examples, args)
    show_enlarged(detectors["auto"], examples)


if __name__ == "__main__":
    main()
