"""`wsod2 predict`: a finished run's detections in new photos."""

import os
from collections.abc import Sequence
from pathlib import Path

from wsod2_d2.commands.datasets import check_apart
from wsod2_d2.data.files import write_json
from wsod2_d2.data.finding import photos_under
from wsod2_d2.data.images import Photo
from wsod2_d2.detector import Detector
from wsod2_d2.drawing.boxes import draw, save_jpeg
from wsod2_d2.errors import UserError
from wsod2_d2.progress import progress
from wsod2_d2.writers.labels import distinct_names


def predict_photos(
    detector: Detector, sources: Sequence[Path], out: Path, min_score: float, *, drawings: bool
) -> tuple[int, int, list[str]]:
    """Returns the numbers of photos and objects, and why any photo could not be read."""
    check_apart(out, [source for source in sources if source.is_dir()])
    found = (photos_under(source) if source.is_dir() else [str(source)] for source in sources)
    paths = list(dict.fromkeys(path for in_source in found for path in in_source))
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
            objects = detector.detect_in(photo).from_score(min_score)
        except UserError as error:
            faults.append(str(error))
            continue
        columns = objects.classes.tolist(), objects.scores.tolist(), objects.boxes.tolist()
        rows += [
            {"file": path, "class": detector.classes[label], "score": score, "box": box}
            for label, score, box in zip(*columns, strict=True)
        ]
        if drawings:
            save_jpeg(draw(photo, objects, detector.classes), out / "drawings" / f"{name}.jpg")
    if len(faults) < len(paths):
        write_json(out / "detections.json", rows)
    return len(paths) - len(faults), len(rows), faults
