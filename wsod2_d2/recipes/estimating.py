"""The estimate stage: each class's accuracy, by cross-validation on the boxed photos."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode
from detectron2.utils import comm

from wsod2_d2.config.loading import stage_config
from wsod2_d2.data.cache import Arrays
from wsod2_d2.data.drawn_boxes import boxed_photos, boxed_tags
from wsod2_d2.data.files import write_json
from wsod2_d2.data.images import Photo
from wsod2_d2.data.records import Record
from wsod2_d2.detector import Detector
from wsod2_d2.engine.stages import Job, Stage, map_photos, stored_results
from wsod2_d2.evaluation.estimate import aps_on_drawn, estimate_of
from wsod2_d2.fast.spreading import given_tags
from wsod2_d2.mining.pseudo_boxes import with_drawn
from wsod2_d2.recipes.timing import Stopwatch
from wsod2_d2.recipes.training import trained_model
from wsod2_d2.structures import Detections, Sample


def estimate_stage(job: Job, stopwatch: Stopwatch) -> Stage:
    cfg = stage_config(job.run.cfg, "ESTIMATE")
    halves = two_halves(
        [record for record in job.records if boxed_tags(record)], len(job.run.classes)
    )

    def seconds() -> float:
        return sum(stopwatch.training(cfg, len(half), on_pseudo_boxes=True) for half in halves)

    return Stage("estimate", partial(_estimate, job, cfg, halves), seconds)


def two_halves(records: Sequence[Record], classes: int) -> list[list[Record]]:
    """With about half of each class's boxed photos in each. A photo's copies count once."""
    distinct = {Photo(record["file_name"]).digest: record for record in records}.values()
    totals, counts = boxed_photos(list(distinct), classes), np.zeros((2, classes), int)
    halves: list[list[Record]] = [[], []]
    for record in sorted(distinct, key=lambda record: totals[boxed_tags(record)].min()):
        rarest = min(boxed_tags(record), key=totals.__getitem__)
        half = min((0, 1), key=lambda half: (counts[half, rarest], len(halves[half])))
        halves[half].append(record)
        counts[half, boxed_tags(record)] += 1
    return halves


def _estimate(job: Job, cfg: CfgNode, halves: list[list[Record]], folder: Path) -> None:
    classes, found = job.run.classes, []
    in_both = np.all([boxed_photos(half, len(classes)) for half in halves], axis=0)
    if in_both.any():
        found += _held_out_detections(cfg, classes, halves[1], halves[0], folder / "half-1")
        found += _held_out_detections(cfg, classes, halves[0], halves[1], folder / "half-2")
    if comm.is_main_process():
        aps = aps_on_drawn([*halves[0], *halves[1]], classes, found) if found else {}
        known = {name: aps[name] for name, seen in zip(classes, in_both, strict=True) if seen}
        counts = boxed_photos(job.records, len(classes))
        write_json(job.run.root / "estimate.json", estimate_of(classes, counts, known))


def _held_out_detections(
    cfg: CfgNode, classes: list[str], trained_on: list[Record], held_out: list[Record], folder: Path
) -> list[Detections]:
    """The tags stand in for what the real detector learns of the classes from all the photos."""
    model = trained_model(cfg, list(map(with_drawn, trained_on)), folder)
    detector = Detector(cfg, [model], classes, as_trained=True)

    def work(record: Record, sample: Sample) -> Arrays:
        scored = given_tags(detector.score(sample), record["tags"])
        return detector.selection(scored, sample["view"].original).arrays()

    map_photos(folder, held_out, detector.mapper, work, workers=cfg.DATALOADER.NUM_WORKERS)
    return [Detections(**arrays) for arrays in stored_results(folder)]
