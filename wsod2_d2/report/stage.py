"""The report stage: check each class without true boxes, and pick photos worth a look."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.utils import comm

from wsod2_d2.data.files import write_json
from wsod2_d2.data.records import Record
from wsod2_d2.detector import Detector
from wsod2_d2.drawing.boxes import CELL, SHEET_COLUMNS, contact_sheet, draw, save_jpeg
from wsod2_d2.drawing.heat import HeatExample, sheet_of_extremes
from wsod2_d2.engine.stages import Job, stored_results
from wsod2_d2.errors import listed
from wsod2_d2.evaluation.evaluator import top_box
from wsod2_d2.ops.boxes import pairwise_iou
from wsod2_d2.ops.sampling import evenly_spaced
from wsod2_d2.progress import progress
from wsod2_d2.recipes.evaluating import stored_detections
from wsod2_d2.recipes.mining import mine
from wsod2_d2.report.class_checks import Case, check_class, examine
from wsod2_d2.report.page import write_report
from wsod2_d2.run_folder import Run

_PHOTOS_A_CLASS = 12
_SHEET_CLASSES = 40
logger = logging.getLogger(__name__)

TaggedPhoto = tuple[Record, int]  # a record, and one of its tags


def report(job: Job, folder: Path) -> None:
    run = job.run
    cached = Detector.of_run(run, cached=True)
    sampled = _a_few_of_each_class(job)
    pairs = sampled + _best_and_worst(job)
    mine(cached, [record for record, _ in pairs], run.classes, examine, folder)
    if not comm.is_main_process():
        return
    cases = [
        Case.of(record["file_name"], record["tags"], tag, found)
        for (record, tag), found in zip(pairs, stored_results(folder), strict=True)
    ]
    trained_on, scored = cases[: len(sampled)], cases[len(sampled) :]
    by_class: dict[str, list[Case]] = {name: [] for name in run.classes}
    for case in trained_on:
        by_class[run.classes[case.label]].append(case)
    detector = Detector(run.cfg, cached.models, run.classes)
    bar = progress(by_class.items(), "checking classes", len(by_class), unit="class", delay=1)
    checks = {name: check_class(detector, own) for name, own in bar}
    write_json(run.root / "checks.json", checks)

    sheet = _draw_classes(run, by_class, checks)
    by_merit = scored or sorted(trained_on, key=lambda case: -case.score)
    _draw_extremes(run, by_merit, "best", "worst")
    if run.cfg.WSOD.RECIPE != "zigzag":  # which has drawn these for all that it mined
        _draw_extremes(run, sorted(trained_on, key=lambda case: -case.meas), "easiest", "hardest")
    doubts = [f"{name}: {'; '.join(x['doubts'])}" for name, x in checks.items() if x["doubts"]]
    logger.info("%s", listed("Suspect classes:", doubts) if doubts else "No class looks suspect.")
    logger.info("Judge the boxes by eye: %s, and %s", sheet, write_report(run))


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


def _draw_classes(run: Run, by_class: dict[str, list[Case]], checks: dict[str, Any]) -> Path:
    suspects_first = sorted(by_class, key=lambda name: not checks[name]["doubts"])
    rows = []
    for name in suspects_first[:_SHEET_CLASSES]:
        cases = evenly_spaced(by_class[name], SHEET_COLUMNS)
        rows.append((name, [draw(c.photo, c.detection(), run.classes, CELL) for c in cases]))
    path = run.root / "drawings" / "contact_sheet.jpg"
    save_jpeg(contact_sheet(rows), path)
    return path


def _draw_extremes(run: Run, ranked: list[Case], first: str, last: str) -> None:
    examples = [HeatExample(case.photo, case.detection(), case.heat) for case in ranked]
    sheet = sheet_of_extremes(examples, (first.title(), last.title()), run.classes)
    save_jpeg(sheet, run.root / "drawings" / f"{first}_and_{last}.jpg")
