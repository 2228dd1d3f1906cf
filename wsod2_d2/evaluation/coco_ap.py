"""Average precision by COCO's rules, worked out by pycocotools."""

import contextlib
import io
from collections.abc import Sequence

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from wsod2_d2.data.records import TrueBoxes
from wsod2_d2.structures import Detections

IOU_50, IOU_75 = 0, 5  # among the ten thresholds 0.5, 0.55, ..., 0.95


def coco_precisions(
    found: Sequence[Detections], truth: Sequence[TrueBoxes], image_ids: Sequence, classes: int
) -> list[np.ndarray | None]:
    """Each class's AP from 0 to 1 at the ten thresholds, or None where it has no true box."""
    # pycocotools breaks ties between scores by image id.
    order = sorted(range(len(found)), key=lambda i: (isinstance(image_ids[i], str), image_ids[i]))
    detections = _rows([(found[i].classes, found[i].boxes, found[i].scores) for i in order])
    objects = _rows([(truth[i].classes, truth[i].boxes, truth[i].ignored) for i in order])
    # A class at a time: pycocotools keeps a dictionary for every box and a result for every pair.
    return [
        _precisions(objects[objects[:, 0] == label], detections[detections[:, 0] == label])
        for label in range(classes)
    ]


def _rows(images: list[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> np.ndarray:
    """[N, 7]: class, image, four corners, and the score or crowd flag."""
    return np.concatenate(
        [
            np.column_stack([labels, np.full(len(labels), float(image)), boxes, values])
            for image, (labels, boxes, values) in enumerate(images)
        ]
    )


def _precisions(objects: np.ndarray, detections: np.ndarray) -> np.ndarray | None:
    if objects[:, -1].all():
        return None
    images = np.union1d(objects[:, 1], detections[:, 1]).astype(int).tolist()
    with contextlib.redirect_stdout(io.StringIO()):
        judge = COCOeval(
            _index(objects, images, "iscrowd"), _index(detections, images, "score"), "bbox"
        )
        # Objects of any size, and 100 boxes an image: the setting of the headline figures.
        judge.params.areaRng, judge.params.maxDets = judge.params.areaRng[:1], [100]
        judge.evaluate()
        judge.accumulate()
    return judge.eval["precision"][:, :, 0, 0, 0].mean(axis=1)


def _index(rows: np.ndarray, images: list[int], last_column: str) -> COCO:
    index = COCO()
    index.dataset = {
        "images": [{"id": image} for image in images],
        "categories": [{"id": 1}],
        "annotations": [
            {
                "id": number,
                "image_id": int(image),
                "category_id": 1,
                "bbox": [x1, y1, x2 - x1, y2 - y1],
                "area": (x2 - x1) * (y2 - y1),
                last_column: value,
            }
            for number, (_, image, x1, y1, x2, y2, value) in enumerate(rows.tolist(), 1)
        ],
    }
    index.createIndex()
    return index
