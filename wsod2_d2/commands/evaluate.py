"""`wsod2 eval`: a finished run's scores on any data with true boxes."""

import tempfile
from pathlib import Path
from typing import Any

from wsod2_d2.commands.datasets import read_dataset
from wsod2_d2.data.records import folded
from wsod2_d2.detector import Detector
from wsod2_d2.errors import UserError
from wsod2_d2.recipes.evaluating import detect_and_score


def score_on(detector: Detector, name: str) -> dict[str, Any]:
    dataset = read_dataset(detector.cfg, name)
    if not dataset.truth:
        raise UserError(
            f"{name} has no true boxes, and tags alone cannot score a detector's boxes."
        )
    if not set(map(folded, dataset.classes)) & set(map(folded, detector.classes)):
        raise UserError(f"{name} has none of the run's classes, which are {detector.classes}.")
    with tempfile.TemporaryDirectory() as folder:
        _, result = detect_and_score(detector, dataset, Path(folder))
    return result
