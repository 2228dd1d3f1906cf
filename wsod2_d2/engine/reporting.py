"""The report stage: check each class without true boxes, and pick photos worth a look."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
from detectron2.utils import comm

from wsod2_d2.data.cache import Arrays
from wsod2_d2.data.files import write_json
from wsod2_d2.detector import Detector
from wsod2_d2.engine.class_checks import Case, check_class, spread
from wsod2_d2.engine.evaluating import detections_folder
from wsod2_d2.engine.mining import ConfidentDetections, Teacher, mine_by_heat
from wsod2_d2.engine.stages import Job, stored_results
from wsod2_d2.errors import listed
from wsod2_d2.modeling.detections import Scored, Selection
from wsod2_d2.ops.boxes import Size, pairwise_iou
from wsod2_d2.outputs.drawings import contact_sheet, draw, save_jpeg
from wsod2_d2.outputs.heat import draw_with_heat
from wsod2_d2.outputs.report import write_report
from wsod2_d2.progress import progress

_PHOTOS_A_CLASS = 12
_SHOWN, _CELL, _SHEET_CLASSES = 6, 240, 40
logger = logging.getLogger(__name__)


def report(job: Job, folder: Path) -> None:
    run, detector = job.run, Detector(job.run)
    by_class: list[list[Case]] = [[] for _ in run.classes]
    for record in job.records:
        for tag in record["tags"]:
            by_class[tag].append(Case(record, tag))
    sampled = [case for cases in by_class for case in spread(cases, _PHOTOS_A_CLASS)]
    cases = sampled + _best_and_worst(job)
    teacher = Teacher(run.cfg, detector.models, run.classes)
    teacher.mine([case.record for case in cases], run.classes, _look, folder)
    if not comm.is_main_process():
        return
    cases = [replace(c, found=x) for c, x in zip(cases, stored_results(folder), strict=True)]
    sampled, scored = cases[: len(sampled)], cases[len(sampled) :]
    by_class = [[] for _ in run.classes]
    for case in sampled:
        by_class[case.label].append(case)
    bar = progress(by_class, "checking classes", len(by_class), unit="class", delay=1)
    checks = {name: check_class(detector, own) for own, name in zip(bar, run.classes, strict=True)}
    write_json(run.root / "checks.json", checks)

    sheet = run.root / "drawings" / "contact_sheet.jpg"
    suspects_first = sorted(
        zip(run.classes, by_class, strict=True), key=lambda x: not checks[x[0]]["doubts"]
    )
    rows = [
        (name, [draw(c.photo, c.detection(), run.classes, _CELL) for c in spread(own, _SHOWN)])
        for name, own in suspects_first[:_SHEET_CLASSES]
    ]
    save_jpeg(contact_sheet(rows, _CELL), sheet)
    by_ease = sorted(sampled, key=lambda case: -case["meas"])
    by_merit = scored or sorted(sampled, key=lambda case: -case["top-score"])
    for names, ranked in ((("best", "worst"), by_merit), (("easiest", "hardest"), by_ease)):
        for name, chosen in zip(names, (ranked[:_SHOWN], ranked[::-1][:_SHOWN]), strict=True):
            items = [(case.photo, case.detection(), case["heat"]) for case in chosen]
            picture = contact_sheet(draw_with_heat("Top box", items, run.classes, _CELL), _CELL)
            save_jpeg(picture, run.root / "drawings" / f"{name}.jpg")

    doubts = [f"{name}: {'; '.join(x['doubts'])}" for name, x in checks.items() if x["doubts"]]
    logger.info("%s", listed("Suspect classes:", doubts) if doubts else "No class looks suspect.")
    logger.info("Judge the boxes by eye: %s, and %s", sheet, write_report(run))


def _look(scored: Scored, size: Size, selection: Selection) -> Arrays:
    instances = ConfidentDetections(share=0.5)(scored, size, selection)
    extra = {"instances": instances["boxes"], "tag_places": instances["tag_places"]}
    return mine_by_heat(scored, size, selection, threshold=0.5) | extra


def _best_and_worst(job: Job) -> list[Case]:
    """By the top box's IoU, on the first test set with true boxes, if there is one."""
    for dataset in (dataset for dataset in job.tests if dataset.truth):
        test, ranked = dataset.with_classes(job.run.classes), []
        found = stored_results(detections_folder(job.run.stage("evaluate"), dataset))
        for record, own in zip(test.records, found, strict=False):
            truth = test.truth[record["image_id"]]
            ious = pairwise_iou(own["top_boxes"][truth.tags].astype(np.float64), truth.boxes)
            for tag, row in zip(truth.tags, ious, strict=True):
                ranked.append((row[truth.classes == tag].max(), Case(record, tag)))
        cases = [case for _, case in sorted(ranked, key=lambda pair: -pair[0])]
        return cases[:_SHOWN] + cases[_SHOWN:][-_SHOWN:]
    return []
