"""Finished runs' mAP on their first test set, as it is and turned by a quarter.

./run python benchmarks/turned_photos.py RUN...
"""

import sys
from dataclasses import replace

import numpy as np

from wsod2_d2 import Detector, load_dataset
from wsod2_d2.data.images import Photo
from wsod2_d2.evaluation.evaluator import score
from wsod2_d2.run_folder import Run
from wsod2_d2.structures import Detections
from wsod2_d2.tables import table


def found_when_turned(detector: Detector, photo: Photo) -> Detections:
    """With its boxes turned back."""
    ((_, found),) = detector.detect_each([Photo(np.rot90(photo.pixels(photo.size)).copy())])
    assert isinstance(found, Detections)
    (x1, y1, x2, y2), width = found.boxes.T, photo.size[1]
    return replace(found, boxes=np.column_stack([width - y2, x1, width - y1, x2]))


def main(*runs: str) -> None:
    rows = []
    for run in runs:
        detector = Detector.load(run)
        dataset = load_dataset(name := detector.cfg.DATASETS.TEST[0])
        found = [found_when_turned(detector, Photo(r["file_name"])) for r in dataset.records]
        turned = score(dataset, detector.classes, found)["mAP"]
        rows.append((run, Run.open(run).results()[name]["mAP"], turned))
    print(table(("mAP", "as it is", "turned"), rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
