"""Putting a finished run to use: scoring it, predicting with it, and labelling photos."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from wsod2_d2.data.catalog import source_path
from wsod2_d2.data.files import write_json
from wsod2_d2.data.finding import photos_under
from wsod2_d2.data.images import Photo
from wsod2_d2.data.records import TaggedDataset, folded
from wsod2_d2.detector import Detector
from wsod2_d2.engine.evaluating import detect_and_score
from wsod2_d2.engine.intake import check_apart, read_datasets
from wsod2_d2.engine.mining import ConfidentDetections, Teacher, mined_classes
from wsod2_d2.engine.stages import stored_results
from wsod2_d2.errors import UserError
from wsod2_d2.evaluation.evaluator import to_arrays
from wsod2_d2.outputs.drawings import draw, save_jpeg
from wsod2_d2.outputs.labels import LabelFormat, check_destination, distinct_names, write_labels
from wsod2_d2.progress import progress


def _dataset(detector: Detector, name: str) -> TaggedDataset:
    return read_datasets(detector.run.cfg, [name])[0][name]


def score_on(detector: Detector, name: str) -> dict[str, Any]:
    run, dataset = detector.run, _dataset(detector, name)
    if not dataset.truth:
        raise UserError(
            f"{name} has no true boxes, and tags alone cannot score a detector's boxes."
        )
    if not set(map(folded, dataset.classes)) & set(map(folded, run.classes)):
        raise UserError(f"{name} has none of the run's classes, which are {run.classes}.")
    with tempfile.TemporaryDirectory() as folder:
        _, result = detect_and_score(run.cfg, detector.models, run.classes, dataset, Path(folder))
    return result


def predict(
    detector: Detector, sources: Sequence[Path], out: Path, min_score: float, *, drawings: bool
) -> tuple[int, int, list[str]]:
    """Returns the numbers of photos and objects, and why any photo could not be read."""
    check_apart(out, [source for source in sources if source.is_dir()])
    found = (photos_under(source) if source.is_dir() else [str(source)] for source in sources)
    paths = list(dict.fromkeys(path for some in found for path in some))
    if not paths:
        raise UserError(f"There are no photos in {', '.join(map(str, sources))}.")
    if any(Path(os.path.realpath(path)).parent == (out / "drawings").resolve() for path in paths):
        raise UserError(
            f"Drawings would replace photos in {out / 'drawings'}. Choose another --out."
        )
    rows, faults = [], []
    names = distinct_names([{"file_name": path} for path in paths])
    for path, name in progress(zip(paths, names, strict=True), "detecting", len(paths), delay=1):
        try:
            photo = Photo(path)
            objects = to_arrays({"instances": detector.detect(photo, min_score)})
        except UserError as error:
            faults.append(str(error))
            continue
        columns = (objects[key].tolist() for key in ("classes", "scores", "boxes"))
        rows += [
            {"file": path, "class": detector.classes[label], "score": score, "box": box}
            for label, score, box in zip(*columns, strict=True)
        ]
        if drawings:
            save_jpeg(draw(photo, objects, detector.classes), out / "drawings" / f"{name}.jpg")
    if len(faults) < len(paths):
        write_json(out / "detections.json", rows)
    return len(paths) - len(faults), len(rows), faults


def label(detector: Detector, name: str, format: LabelFormat, out: Path) -> Path:
    """At least one box for each of a photo's tags, and none for any other class."""
    run, dataset = detector.run, _dataset(detector, name)
    if unknown := [c for c in dataset.tagged_classes if folded(c) not in map(folded, run.classes)]:
        raise UserError(f"{name} has tags that the run was not trained on: {unknown}")
    records = dataset.with_classes(run.classes).records
    check_apart(out, [source_path(name)])
    check_destination(format, out, records, run.classes)
    miner = ConfidentDetections(run.cfg.WSOD.LABEL_SCORE_SHARE)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "labelling")
        Teacher(run.cfg, detector.models, run.classes).mine(records, run.classes, miner, folder)
        found = [
            mined | {"classes": mined_classes(record, mined)}
            for record, mined in zip(records, stored_results(folder), strict=True)
        ]
    return write_labels(format, out, records, run.classes, found)
