"""ZLDN's Algorithm 1, as stages."""

import json
import logging
import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode
from detectron2.utils import comm

from wsod2_d2.config.loading import stage_config
from wsod2_d2.data.files import write_json
from wsod2_d2.data.records import Record
from wsod2_d2.detector import Detector
from wsod2_d2.drawing.boxes import save_jpeg
from wsod2_d2.engine.stages import Job, Stage, stored_results
from wsod2_d2.errors import UserError
from wsod2_d2.mining.pseudo_boxes import MinedBoxes
from wsod2_d2.mining.rules import top_boxes
from wsod2_d2.models import load_model
from wsod2_d2.papers.curriculum import CurriculumSampler
from wsod2_d2.papers.diagnostics import as_text, diagnose, draw_easiest_and_hardest
from wsod2_d2.papers.difficulty import split_into_folds
from wsod2_d2.papers.first_boxes import mine_by_heat
from wsod2_d2.papers.hooks import FeatureMaskingHook
from wsod2_d2.recipes.evaluating import detect_and_score
from wsod2_d2.recipes.mining import mine, open_teacher
from wsod2_d2.recipes.timing import Stopwatch
from wsod2_d2.recipes.training import tag_training_stage, train

logger = logging.getLogger(__name__)


def fold_names(cfg: CfgNode) -> list[str]:
    return [f"fold-{k}" for k in range(1, cfg.WSOD.ZLDN.FOLDS + 1)]


class Zigzag:
    """Every stage reads what it needs from the run's folder, so any of them can be the first."""

    def __init__(self, job: Job) -> None:
        self.job, self.run, self.cfg = job, job.run, job.run.cfg
        self.options = self.cfg.WSOD.ZLDN
        self.tagged = [record for record in job.records if record["tags"]]
        self.wsddn_cfg = stage_config(self.cfg, "WSDDN")
        if self.cfg.SOLVER.EPOCHS <= 0:
            raise UserError(
                "Set SOLVER.EPOCHS: ZLDN's folds differ in size, and each gets as many."
            )

    def stages(self, stopwatch: Stopwatch) -> list[Stage]:
        stages, folds = [], self.options.FOLDS
        if not self.cfg.WSOD.TEACHER:
            stages.append(tag_training_stage("wsddn", self.wsddn_cfg, self.job, stopwatch))
        with_wsddn = partial(stopwatch.detecting, self.wsddn_cfg)
        tested = sum(len(test.records) for test in self.job.tests)
        stages.append(Stage("mine", self.mine, partial(with_wsddn, len(self.tagged))))
        stages.append(Stage("score-wsddn", self.score_wsddn, partial(with_wsddn, tested)))
        for fold, name in enumerate(fold_names(self.cfg), 1):
            # About so many photos are admitted by this fold, and by the next.
            now, then = (math.ceil(len(self.tagged) * min(k / folds, 1)) for k in (fold, fold + 1))
            training = partial(stopwatch.training, self.cfg, now, on_pseudo_boxes=True)
            relocalising = partial(stopwatch.detecting, self.cfg, then)
            stages.append(Stage(name, partial(self.train_fold, fold), training))
            stages.append(Stage(f"relocalise-{fold}", partial(self.relocalise, fold), relocalising))
        return [*stages, Stage("diagnose", self.diagnose)]

    def mine(self, folder: Path) -> None:
        rule = partial(mine_by_heat, threshold=self.options.HEAT_THRESHOLD)
        mine(self._wsddn(), self.tagged, self.run.classes, rule, folder)

    def score_wsddn(self, folder: Path) -> None:
        wsddn = self._wsddn()
        results = {test.name: detect_and_score(wsddn, test, folder)[1] for test in self.job.tests}
        if comm.is_main_process():
            write_json(folder / "results.json", results)

    def train_fold(self, fold: int, folder: Path) -> None:
        solver = self.cfg.SOLVER
        untagged = [r | {"mined": MinedBoxes()} for r in self.job.records if not r["tags"]]
        sampler = CurriculumSampler(
            self.curriculum(fold - 1) + untagged,
            folds=[fold],
            epochs=solver.EPOCHS,
            batch_size=solver.IMS_PER_BATCH,
            seed=self.cfg.SEED + fold,
        )
        start = self.run.weights(f"fold-{fold - 1}") if fold > 1 else None
        weights, hooks = self.run.weights(f"fold-{fold}"), [FeatureMaskingHook(self.cfg)]
        train(self.cfg, sampler.records, folder, weights, start, sampler=sampler, hooks=hooks)

    def relocalise(self, fold: int, folder: Path) -> None:
        records = [r for r in self.curriculum(0) if r["mined"].folds.min() <= fold + 1]
        mine(self._detector(self.cfg, f"fold-{fold}"), records, self.run.classes, top_boxes, folder)

    def diagnose(self, _: Path) -> None:
        if not comm.is_main_process():
            return
        run, mined = self.run, list(stored_results(self.run.stage("mine")))
        rounds = [self.curriculum(fold) for fold in range(self.options.FOLDS + 1)]
        truth = [t for r, t in zip(self.job.records, self.job.truth, strict=True) if r["tags"]]
        diagnostics = diagnose(run.classes, rounds, mined, truth)
        diagnostics["wsddn"] = json.loads((run.stage("score-wsddn") / "results.json").read_bytes())
        write_json(run.root / "diagnostics.json", diagnostics)
        sheet = draw_easiest_and_hardest(self.tagged, mined, run.classes)
        save_jpeg(sheet, run.root / "drawings" / "easiest_and_hardest.jpg")
        logger.info("%s", as_text(diagnostics))

    def curriculum(self, fold: int) -> list[Record]:
        """The tagged records' boxes: as first mined, or after model `fold` relocalised."""
        first = list(stored_results(self.run.stage("mine")))
        classes = [np.array(record["tags"]) for record in self.tagged]
        ease = np.concatenate([found[self.options.DIFFICULTY] for found in first])
        folds = split_into_folds(ease, np.concatenate(classes), self.options.FOLDS)
        by_photo = np.split(folds, np.cumsum([len(tags) for tags in classes])[:-1])
        relocalised = stored_results(self.run.stage(f"relocalise-{fold}"))
        records = []
        for record, found, tags, own in zip(self.tagged, first, classes, by_photo, strict=True):
            mined = MinedBoxes(found["boxes"], tags, np.ones(len(tags), np.float32), own)
            if fold and own.min() <= fold + 1:
                new = next(relocalised)
                boxes = np.where(own[:, None] <= fold + 1, new["boxes"], mined.boxes)
                weights = new["scores"] if self.options.WEIGHTED_LOSS else mined.weights
                mined = replace(mined, boxes=boxes, weights=weights)
            records.append(record | {"mined": mined})
        return records

    def _wsddn(self) -> Detector:
        if self.cfg.WSOD.TEACHER:
            return Detector.of_run(open_teacher(self.cfg, self.run.classes), as_trained=True)
        return self._detector(self.wsddn_cfg, "wsddn")

    def _detector(self, cfg: CfgNode, stage: str) -> Detector:
        model = load_model(cfg, self.run.weights(stage))
        return Detector(cfg, [model], self.run.classes, as_trained=True)
