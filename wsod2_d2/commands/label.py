"""`wsod2 label`: boxes for tagged photos, as a data set for other tools."""

import tempfile
from pathlib import Path

from wsod2_d2.commands.datasets import check_apart, read_dataset
from wsod2_d2.data.catalog import source_path
from wsod2_d2.data.records import folded
from wsod2_d2.detector import Detector
from wsod2_d2.engine.stages import stored_results
from wsod2_d2.errors import UserError
from wsod2_d2.mining.pseudo_boxes import mined_classes
from wsod2_d2.mining.rules import ConfidentDetections
from wsod2_d2.recipes.mining import mine
from wsod2_d2.structures import Detections
from wsod2_d2.writers.labels import LabelFormat, check_destination, write_labels


def label_photos(detector: Detector, name: str, format: LabelFormat, out: Path) -> Path:
    """At least one box for each of a photo's tags, and none for any other class."""
    classes, dataset = detector.classes, read_dataset(detector.cfg, name)
    if unknown := [c for c in dataset.tagged_classes if folded(c) not in map(folded, classes)]:
        raise UserError(f"{name} has tags that the run was not trained on: {unknown}")
    records = dataset.with_classes(classes).records
    check_apart(out, [source_path(name)])
    check_destination(format, out, records, classes)
    rule = ConfidentDetections(detector.cfg.WSOD.LABEL_SCORE_SHARE)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "labelling")
        mine(detector, records, classes, rule, folder)
        found = [
            Detections(mined["boxes"], mined["scores"], mined_classes(record, mined))
            for record, mined in zip(records, stored_results(folder), strict=True)
        ]
    return write_labels(format, out, records, classes, found)
