"""The report stage: draw the photos worth a look, and say whether the boxes have been measured."""

import logging
import shlex
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from detectron2.utils import comm

from wsod2_d2.data.cache import Arrays
from wsod2_d2.data.images import Photo
from wsod2_d2.data.records import Record
from wsod2_d2.detector import Detector
from wsod2_d2.drawing.boxes import CELL, SHEET_COLUMNS, contact_sheet, draw, save_jpeg
from wsod2_d2.drawing.heat import HeatExample, sheet_of_extremes
from wsod2_d2.engine.stages import Job, stored_results
from wsod2_d2.errors import printable
from wsod2_d2.evaluation.evaluator import top_box
from wsod2_d2.ops.boxes import pairwise_iou
from wsod2_d2.ops.sampling import evenly_spaced
from wsod2_d2.papers.first_boxes import mine_by_heat
from wsod2_d2.recipes.evaluating import stored_detections
from wsod2_d2.recipes.mining import mine
from wsod2_d2.report.page import UNMEASURED, measured, write_report
from wsod2_d2.run_folder import Run
from wsod2_d2.structures import Detections
from wsod2_d2.tables import estimate_table

_PHOTOS_A_CLASS = 12
_SHEET_CLASSES = 40
logger = logging.getLogger(__name__)

TaggedPhoto = tuple[Record, int]  # a record, and one of its tags


class Case(NamedTuple):
    """What the detector made of one tag of one photo."""

    example: HeatExample
    label: int
    score: float
    meas: float

    @classmethod
    def of(cls, record: Record, label: int, found: Arrays) -> "Case":
        place = record["tags"].index(label)
        box, score, meas, heat = (
            found[k][place] for k in ("top_boxes", "top-score", "meas", "heat")
        )
        top = Detections(box[None], np.array([score]), np.array([label]))
        return cls(HeatExample(Photo(record["file_name"]), top, heat), label, score, meas)


def report(job: Job, folder: Path) -> None:
    run = job.run
    sampled = _a_few_of_each_class(job)
    pairs = sampled + _best_and_worst(job)
    rule = partial(mine_by_heat, threshold=run.cfg.WSOD.ZLDN.HEAT_THRESHOLD)
    records = [record for record, _ in pairs]
    mine(Detector.of_run(run, as_trained=True), records, run.classes, rule, folder)
    if not comm.is_main_process():
        return
    cases = [
        Case.of(record, tag, found)
        for (record, tag), found in zip(pairs, stored_results(folder), strict=True)
    ]
    trained_on, by_iou = cases[: len(sampled)], cases[len(sampled) :]
    sheet = _draw_classes(run, trained_on)
    if by_iou:
        _draw_extremes(run, by_iou, "best_and_worst", ("Highest IoU", "Lowest IoU"))
    else:
        by_score = sorted(trained_on, key=lambda case: -case.score)
        _draw_extremes(run, by_score, "high_and_low_scores", ("Highest scores", "Lowest scores"))
    if run.cfg.WSOD.RECIPE != "zigzag":  # which has drawn these for all that it mined
        by_meas = sorted(trained_on, key=lambda case: -case.meas)
        _draw_extremes(run, by_meas, "easiest_and_hardest", ("Easiest", "Hardest"))
    if estimate := run.estimate():
        logger.info("%s", estimate_table(estimate))
    elif not measured(run):
        command = shlex.join(["wsod2", "review", str(run.root)])
        logger.info("%s\n  %s", UNMEASURED, printable(command))
    logger.info("Look at the boxes: %s, and %s", sheet, write_report(run))


def _a_few_of_each_class(job: Job) -> list[TaggedPhoto]:
    by_class: list[list[TaggedPhoto]] = [[] for _ in job.run.classes]
    for record in job.records:
        for tag in record["tags"]:
            by_class[tag].append((record, tag))
    return [pair for pairs in by_class for pair in evenly_spaced(pairs, _PHOTOS_A_CLASS)]


def _best_and_worst(job: Job) -> list[TaggedPhoto]:
    """By the top box's IoU, on the first test set with true boxes, if there is one."""
    dataset = next((dataset for dataset in job.tests if dataset.truth), None)
    if dataset is None:
        return []
    test, ranked = dataset.with_classes(job.run.classes), []
    detections = stored_detections(job.run.stage("evaluate"), dataset)
    for record, found in zip(test.records, detections, strict=False):
        truth = test.truth[record["image_id"]]
        for tag in truth.tags:
            box = np.array([top_box(found, tag)], np.float64)
            ranked.append((pairwise_iou(box, truth.boxes[truth.classes == tag]).max(), record, tag))
    pairs = [(record, tag) for _, record, tag in sorted(ranked, key=lambda row: -row[0])]
    return pairs[:SHEET_COLUMNS] + pairs[SHEET_COLUMNS:][-SHEET_COLUMNS:]


def _draw_classes(run: Run, cases: list[Case]) -> Path:
    rows = []
    for label, name in enumerate(run.classes[:_SHEET_CLASSES]):
        own = evenly_spaced([case.example for case in cases if case.label == label], SHEET_COLUMNS)
        rows.append((name, [draw(photo, top, run.classes, CELL) for photo, top, _ in own]))
    path = run.root / "drawings" / "contact_sheet.jpg"
    save_jpeg(contact_sheet(rows), path)
    return path


def _draw_extremes(run: Run, ranked: list[Case], name: str, titles: tuple[str, str]) -> None:
    sheet = sheet_of_extremes([case.example for case in ranked], titles, run.classes)
    save_jpeg(sheet, run.root / "drawings" / f"{name}.jpg")
