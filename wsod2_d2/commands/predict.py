"""`wsod2 predict`: a finished run's detections in new photos."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wsod2_d2.commands.datasets import check_apart
from wsod2_d2.config.loading import MACHINE_KEYS, flatten
from wsod2_d2.data.files import locked
from wsod2_d2.data.finding import photos_under
from wsod2_d2.data.images import Photo, file_digest
from wsod2_d2.data.listing import stem
from wsod2_d2.detector import Detector
from wsod2_d2.drawing.boxes import draw, save_jpeg
from wsod2_d2.errors import UserError
from wsod2_d2.progress import progress
from wsod2_d2.structures import Detections
from wsod2_d2.writers.names import distinct_names
from wsod2_d2.writers.predictions import Predictions


@dataclass(frozen=True)
class Request:
    run: Path
    min_score: float
    drawings: bool


def predict_photos(
    detector: Detector, request: Request, sources: Sequence[Path], out: Path, resume: bool
) -> tuple[int, int, list[str]]:
    """Returns the numbers of photos and objects in `out`, and why any photo could not be used."""
    drawings = out / "drawings"
    for folder in (out, drawings):
        check_apart(folder, [source for source in sources if source.is_dir()])
    found = (photos_under(source) if source.is_dir() else [str(source)] for source in sources)
    paths = list(dict.fromkeys(path for in_source in found for path in in_source))
    if not paths:
        raise UserError(f"There are no photos in {', '.join(map(str, sources))}.")
    with locked(out):
        results, faults = Predictions(out, _settings(detector, request), resume), []
        taken = map(stem, os.listdir(drawings)) if drawings.is_dir() else ()
        named = zip(paths, distinct_names(paths, taken), strict=True)
        try:
            for path, name in progress(named, "detecting", len(paths), delay=1):
                try:
                    if not results.has(path):
                        drawing = drawings / f"{name}.jpg" if request.drawings else None
                        objects = _detect(detector, Photo(path), request.min_score, drawing)
                        results.add(path, drawing, _rows(objects, detector))
                except UserError as error:
                    faults.append(str(error))
        finally:
            results.write_summary()
    return len(results), results.objects, faults


def _settings(detector: Detector, request: Request) -> dict[str, Any]:
    """What the results depend on."""
    keys = {k: value for k, value in flatten(detector.cfg).items() if k not in MACHINE_KEYS}
    return keys | {
        "the run": file_digest(request.run / "run.json"),
        "--min-score": request.min_score,
    }


def _detect(detector: Detector, photo: Photo, min_score: float, drawing: Path | None) -> Detections:
    objects = detector.detect_in(photo).from_score(min_score)
    if drawing:
        save_jpeg(draw(photo, objects, detector.classes), drawing)
    return objects


def _rows(objects: Detections, detector: Detector) -> list[dict[str, Any]]:
    columns = objects.classes.tolist(), objects.scores.tolist(), objects.boxes.tolist()
    return [
        {"class": detector.classes[label], "score": score, "box": box}
        for label, score, box in zip(*columns, strict=True)
    ]
