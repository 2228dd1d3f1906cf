"""Finished runs' mAP on their first test set, in int8 and with the backbone that training used.

./run python benchmarks/int8_accuracy.py RUN...
"""

import sys

import numpy as np

from wsod2_d2 import Detector, load_dataset
from wsod2_d2.evaluation.evaluator import score
from wsod2_d2.tables import table


def mean_ap(run: str, int8: bool) -> float:
    detector = Detector.load(run, {"MODEL.DEVICE": "cpu", "TEST.INT8": int8}, cached=True)
    dataset = load_dataset(detector.cfg.DATASETS.TEST[0])
    found = [detector.detect(detector.mapper(record)) for record in dataset.records]
    return score(dataset, detector.classes, found)["mAP"]


def main(*runs: str) -> None:
    scores = [(mean_ap(run, True), mean_ap(run, False)) for run in runs]
    rows = zip([*runs, "mean"], [*scores, np.mean(scores, axis=0)], strict=True)
    print(table(("mAP", "int8", "TEST.INT8 False"), [(name, *own) for name, own in rows]))


if __name__ == "__main__":
    main(*sys.argv[1:])
