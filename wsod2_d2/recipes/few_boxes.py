"""The fast recipe's stages with --boxes: learn the drawn boxes, spread them, and learn from all."""

import math
from functools import partial
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode

from wsod2_d2.config.loading import changed, stage_config
from wsod2_d2.data.cache import Arrays
from wsod2_d2.data.drawn_boxes import boxed_photos, boxed_tags
from wsod2_d2.data.records import Record
from wsod2_d2.detector import Detector
from wsod2_d2.engine.stages import Job, Stage, map_photos, stored_results
from wsod2_d2.fast.spreading import confident_boxes
from wsod2_d2.mining.pseudo_boxes import with_drawn, with_mined
from wsod2_d2.models import load_model
from wsod2_d2.recipes.checking_tags import well_tagged
from wsod2_d2.recipes.estimating import estimate_stage
from wsod2_d2.recipes.timing import Stopwatch
from wsod2_d2.recipes.training import train
from wsod2_d2.structures import Sample

_BOXED_SHARE = 0.25  # of the last stage's photos, at least; boxed ones are repeated to reach it
_SCHEDULE_SHARE = 0.4  # is enough for the last stage where every class starts from drawn boxes
_DRAWN_EPOCHS = 5  # times SOLVER.EPOCHS: true boxes repay longer training than pseudo-boxes do


class FewBoxes:
    """A photo's tag takes its drawn boxes, or else spread ones, or else the heat maps'."""

    def __init__(self, job: Job) -> None:
        self.job, self.run = job, job.run
        self.taught = boxed_photos(job.records, len(job.run.classes)) > 0
        self.needs_heat = any(not self.taught[record["tags"]].all() for record in job.records)
        self._boxed = [with_drawn(record) for record in job.records if "drawn" in record]
        self._to_spread = [i for i, record in enumerate(job.records) if self._open_tags(record)]
        self._first_cfg = stage_config(self.run.cfg, "BOXES")
        others = len(job.records) - len(self._boxed)
        self._repeats = max(round(_BOXED_SHARE / (1 - _BOXED_SHARE) * others / len(self._boxed)), 1)
        self._last_photos = others + self._repeats * len(self._boxed)

    def stages(self, stopwatch: Stopwatch) -> list[Stage]:
        """Those after the heat maps' stages, which are needed only if a class has no boxes."""
        first, training = self._first_cfg, partial(stopwatch.training, on_pseudo_boxes=True)
        last = [
            Stage("train", self._train, partial(training, self._last_cfg(), self._last_photos)),
            estimate_stage(self.job, stopwatch),
        ]
        if not self._to_spread:
            return last
        learn = partial(train, first, self._boxed, weights=self.run.weights("boxes"))
        return [
            Stage("boxes", learn, partial(training, first, len(self._boxed))),
            Stage(
                "spread", self._spread, partial(stopwatch.detecting, first, len(self._to_spread))
            ),
            *last,
        ]

    def _open_tags(self, record: Record) -> list[int]:
        """Those with boxes in some photo, but not in this one."""
        return [tag for tag in record["tags"] if self.taught[tag] and tag not in boxed_tags(record)]

    def _last_cfg(self) -> CfgNode:
        solver = self.run.cfg.SOLVER
        share = _SCHEDULE_SHARE if self._to_spread and not self.needs_heat else 1
        limits = [math.ceil(steps * share) for steps in solver.STEP_LIMITS]
        epochs = solver.EPOCHS * max(share, _DRAWN_EPOCHS * len(self._boxed) / self._last_photos)
        return changed(self.run.cfg, {"SOLVER.EPOCHS": epochs, "SOLVER.STEP_LIMITS": limits})

    def _spread(self, folder: Path) -> None:
        cfg, records = self._first_cfg, [self.job.records[i] for i in self._to_spread]
        model = load_model(cfg, self.run.weights("boxes"))
        teacher = Detector(cfg, [model], self.run.classes, as_trained=True)

        def work(record: Record, sample: Sample) -> Arrays:
            return confident_boxes(teacher.score(sample), record["tags"])

        map_photos(folder, records, teacher.mapper, work, workers=cfg.DATALOADER.NUM_WORKERS)

    def _train(self, folder: Path) -> None:
        records = well_tagged(self.job, self._with_all_boxes())
        records += [record for record in records if "drawn" in record] * (self._repeats - 1)
        start = self.run.weights("boxes") if self._to_spread else None
        train(self._last_cfg(), records, folder, self.run.weights("train"), start)

    def _with_all_boxes(self) -> list[Record]:
        records = self.job.records
        guesses: list[list] = [[] for _ in records]
        spread = stored_results(self.run.stage("spread"))
        for index, found in zip(self._to_spread, spread, strict=True):
            mined = with_mined(records[index], found)["mined"]
            guesses[index].append(mined.of_classes(self._open_tags(records[index])))
        for index, found in enumerate(stored_results(self.run.stage("mine"))):
            mined = with_mined(records[index], found)["mined"]
            guesses[index].append(mined.of_classes(np.flatnonzero(~self.taught)))
        return list(map(with_drawn, records, guesses))
