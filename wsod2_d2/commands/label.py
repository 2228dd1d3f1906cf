"""`wsod2 label`: boxes for photos, as a data set for other tools."""

import logging
import os
import tempfile
from collections.abc import Set
from pathlib import Path

from detectron2.config import CfgNode

from wsod2_d2.commands.datasets import check_apart, checked, log_warnings, read_options
from wsod2_d2.data.catalog import load_every_split, load_untagged, source_path
from wsod2_d2.data.records import Record, TaggedDataset, folded
from wsod2_d2.data.splits import WHOLE
from wsod2_d2.detector import Detector
from wsod2_d2.engine.stages import map_photos, stored_results
from wsod2_d2.errors import UserError, printable
from wsod2_d2.mining.pseudo_boxes import mined_classes
from wsod2_d2.mining.rules import ConfidentDetections
from wsod2_d2.recipes.mining import mine
from wsod2_d2.structures import Detections
from wsod2_d2.writers.labels import LabelFormat, check_destination, write_labels

_WITHOUT_TAGS = "To label a folder's photos without their tags, pass --ignore-tags."
logger = logging.getLogger(__name__)


def read_for_labels(
    cfg: CfgNode, name: str, inherited: Set[str], *, ignore_tags: bool
) -> dict[str, TaggedDataset]:
    """By split."""
    try:
        options = read_options(cfg)
        found = {WHOLE: load_untagged(name)} if ignore_tags else load_every_split(name, options)
    except UserError as error:
        if ignore_tags or not os.path.isdir(name):
            raise
        raise UserError(f"{error}\n{_WITHOUT_TAGS}") from None
    log_warnings(found.values())
    return checked(cfg, found, inherited)[0]


def label_photos(
    detector: Detector,
    splits: dict[str, TaggedDataset],
    format: LabelFormat,
    out: Path,
    *,
    untagged: bool,
) -> Path:
    """A tagged photo gets at least one box for each of its tags, and none for any other class.

    One without tags is a negative, unless `untagged` says otherwise or its split has no tags at
    all. It then gets the detector's confident boxes.
    """
    classes, by_tags, by_score = detector.classes, [], []
    known, negatives = set(map(folded, classes)), set(read_options(detector.cfg).negatives)
    for split, dataset in splits.items():
        if unknown := [name for name in dataset.tagged_classes if folded(name) not in known]:
            raise UserError(
                f"{dataset.name} has tags that the run was not trained on: {unknown}\n"
                f"{_WITHOUT_TAGS}"
            )
        check_apart(out, [source_path(dataset.name)])
        records = [record | {"split": split} for record in dataset.with_classes(classes).records]
        detects = untagged or not (dataset.tagged_classes or dataset.matched & negatives)
        own = [record for record in records if record["tags"] or not detects]
        by_tags += own
        by_score += [record for record in records if detects and not record["tags"]]
        counts = f"{len(own)} photos by their tags, {len(records) - len(own)} without tags"
        logger.info("%s: %s.", printable(dataset.name), counts)
    check_destination(format, out, by_tags + by_score, classes)
    with tempfile.TemporaryDirectory() as temporary:
        found = _mined(detector, by_tags, Path(temporary, "labelling"))
        found += _detected(detector, by_score, Path(temporary, "detecting"))
    return write_labels(format, out, by_tags + by_score, classes, found)


def _mined(detector: Detector, records: list[Record], folder: Path) -> list[Detections]:
    if records:
        rule = ConfidentDetections(detector.cfg.WSOD.LABEL_SCORE_SHARE)
        mine(detector, records, detector.classes, rule, folder)
    return [
        Detections(mined["boxes"], mined["scores"], mined_classes(record, mined))
        for record, mined in zip(records, stored_results(folder), strict=True)
    ]


def _detected(detector: Detector, records: list[Record], folder: Path) -> list[Detections]:
    if records:
        map_photos(
            folder,
            records,
            detector.mapper,
            lambda _, sample: detector.detect(sample).from_score(detector.min_score).arrays(),
            workers=detector.cfg.DATALOADER.NUM_WORKERS,
        )
    return [Detections(**arrays) for arrays in stored_results(folder)]
