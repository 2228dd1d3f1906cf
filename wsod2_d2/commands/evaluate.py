"""`wsod2 eval`: a finished run's scores on data with true boxes, or files for VOC's server."""

import itertools
import os
import tempfile
from pathlib import Path
from typing import Any

from wsod2_d2.data.records import TaggedDataset, folded
from wsod2_d2.detector import Detector
from wsod2_d2.errors import UserError
from wsod2_d2.recipes.evaluating import detect_and_score
from wsod2_d2.writers.voc_server import server_files, write_server_files


def score_on(
    detector: Detector, dataset: TaggedDataset, run: Path, out: Path | None
) -> tuple[dict[str, Any], Path | None]:
    """The scores, and the folder of the evaluation server's files if any were written."""
    name, classes = dataset.name, detector.classes
    if dataset.truth and not set(map(folded, dataset.classes)) & set(map(folded, classes)):
        raise UserError(f"{name} has none of the run's classes, which are {classes}.")
    if out is None and name == "voc_2012_test":
        out = _free_folder(run / "voc_2012_server", classes)
    if out:
        if taken := _taken(out, classes):
            raise UserError(f"{taken[0]} already exists. Choose another --out.")
        out.mkdir(parents=True, exist_ok=True)  # a place that cannot be written shows at once
    elif not dataset.truth:
        raise UserError(
            f"{name} has no true boxes, and tags alone cannot score a detector's boxes."
        )
    with tempfile.TemporaryDirectory() as folder:
        found, result = detect_and_score(detector, dataset, Path(folder))
    if out:
        write_server_files(out, dataset, classes, found)
    return result, out


def _taken(folder: Path, classes: list[str]) -> list[Path]:
    return [path for path in server_files(folder, classes) if os.path.lexists(path)]


def _free_folder(wanted: Path, classes: list[str]) -> Path:
    numbered = (Path(f"{wanted}-{number}") for number in itertools.count(2))
    return next(x for x in itertools.chain([wanted], numbered) if not _taken(x, classes))
