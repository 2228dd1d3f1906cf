"""`wsod2 review`: finding the run's photos, its detections and the user's boxes, then serving."""

import logging
import tempfile
from dataclasses import replace
from pathlib import Path

from wsod2_d2.commands.datasets import check_apart, checked, load_datasets
from wsod2_d2.commands.drawn_boxes import read_drawings
from wsod2_d2.config.loading import changed
from wsod2_d2.data.catalog import source_path
from wsod2_d2.data.drawn_boxes import with_drawings
from wsod2_d2.data.images import Photo
from wsod2_d2.data.records import TaggedDataset
from wsod2_d2.detector import Detector
from wsod2_d2.errors import UserError, printable
from wsod2_d2.modeling.hardware import available_device
from wsod2_d2.recipes.evaluating import detect_in_dataset, stored_detections
from wsod2_d2.review.box_file import Box, BoxFile, Checked, class_names, is_box_file
from wsod2_d2.review.session import BOXES_SUFFIX, Session
from wsod2_d2.review.suggestions import ReviewedRun, Suggestion
from wsod2_d2.run_folder import Run
from wsod2_d2.structures import Detections

logger = logging.getLogger(__name__)


def open_session(root: Path, data: str | None = None, boxes: Path | None = None) -> Session:
    """`data` is the photos' new place, and `boxes` a file to take in place of the usual one."""
    run = Run.open(root)
    run.check_finished()
    if data:
        run = replace(run, cfg=changed(run.cfg, {"DATASETS.TRAIN": [data]}))
    datasets = _training_data(run, was_named=bool(data))
    reviewed, path = _reviewed(run, datasets), (boxes or _usual_box_file(run)).resolve()
    check_apart(path, map(source_path, run.cfg.DATASETS.TRAIN))
    if path.suffix != ".json" or path.is_relative_to(root.resolve()):
        raise UserError(f"The boxes go into a .json file outside the run, and not into {path}.")
    file = BoxFile(path, run.classes, {key: x.path for key, x in reviewed.photos.items()})
    if unknown := {name for x in file.photos().values() for name in class_names(x)} - {
        *run.classes
    }:
        raise UserError(
            f"{path} has classes that {root} has not: {sorted(unknown)}. "
            "Name another file with --boxes."
        )
    if path.exists():
        file.add({})
    elif run.cfg.WSOD.BOXES:
        file.add(_boxes_learned_from(run, datasets))

    def open_run(folder: Path) -> ReviewedRun:
        new = Run.open(folder)
        if new.classes != run.classes:
            raise UserError(f"{folder} is trained, with other classes. Review it from the start.")
        return _reviewed(new, datasets)

    return Session(reviewed, file, open_run)


def _training_data(run: Run, *, was_named: bool) -> dict[str, TaggedDataset]:
    try:
        datasets = checked(run.cfg, load_datasets(run.cfg, run.cfg.DATASETS.TRAIN), None)[0]
    except UserError as error:
        if was_named:
            raise
        raise UserError(
            f"The photos that {run.root} was trained on are no longer as they were.\n{error}\n"
            "If they have moved, give their new place with --data."
        ) from None
    for dataset in datasets.values():
        if not dataset.with_classes(run.classes).tagged_classes:
            raise UserError(f"{dataset.name} has none of the classes of {run.root}.")
    return datasets


def _reviewed(run: Run, datasets: dict[str, TaggedDataset]) -> ReviewedRun:
    photos = {}
    for dataset in datasets.values():
        records = dataset.with_classes(run.classes).records
        for record, found in zip(records, _detections(run, dataset), strict=True):
            path = record["file_name"]
            photos[Photo(path).digest] = Suggestion(path, record["tags"], found)
    return ReviewedRun(run, photos)


def _detections(run: Run, dataset: TaggedDataset) -> list[Detections]:
    """The run's own, if it has kept those of just these photos."""
    found = list(stored_detections(run.stage("evaluate"), dataset))
    if len(found) == len(dataset.records):
        return found
    logger.info("The run has no detections for %s as it is now.", printable(dataset.name))
    cfg = changed(run.cfg, {"MODEL.DEVICE": available_device("cuda")})
    with tempfile.TemporaryDirectory() as folder:
        detect_in_dataset(
            Detector.of_run(replace(run, cfg=cfg), as_trained=True), dataset, Path(folder)
        )
        return list(stored_detections(Path(folder), dataset))


def _usual_box_file(run: Run) -> Path:
    """The one that the run learned from, if it is ours to add to; or else one beside the run."""
    if is_box_file(learned_from := Path(run.cfg.WSOD.BOXES).expanduser()):
        return learned_from
    root = run.root.resolve()
    return root.with_name(root.name + BOXES_SUFFIX)


def _boxes_learned_from(run: Run, datasets: dict[str, TaggedDataset]) -> dict[str, Checked]:
    """Copied, since another tool's file is never written to."""
    records = [r for own in datasets.values() for r in own.with_classes(run.classes).records]
    try:
        drawings = read_drawings(run.cfg, records, run.classes, datasets)
    except UserError as error:
        raise UserError(
            f"The boxes that {run.root} learned from cannot be read.\n{error}\nPut them back; or, "
            "if `wsod2 review` wrote them, give their new place with --boxes."
        ) from None
    photos = {}
    for record in with_drawings(records, drawings):
        if (drawn := record.get("drawn")) is not None:
            photo, names = Photo(record["file_name"]), run.classes
            rows = zip(drawn.classes, drawn.boxes.tolist(), drawn.ignored.tolist(), strict=True)
            boxes = tuple(Box(names[label], tuple(box), crowd) for label, box, crowd in rows)
            unboxed = tuple(names[tag] for tag in record["tags"] if tag not in drawn.classes)
            absent = tuple(names[tag] for tag in sorted(drawings[photo.digest].absent))
            photos[photo.digest] = Checked(photo.size, boxes, unboxed, absent)
    return photos
