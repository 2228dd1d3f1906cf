"""ZLDN's Algorithm 1, as stages."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode
from detectron2.utils import comm

from wsod2_d2.data.files import write_json
from wsod2_d2.data.records import Record
from wsod2_d2.detector import load_model
from wsod2_d2.engine.evaluating import detect_and_score, detections_folder
from wsod2_d2.engine.hooks import FeatureMaskingHook
from wsod2_d2.engine.mining import Teacher, mine_by_heat, open_teacher, top_boxes
from wsod2_d2.engine.stages import Job, Stage, stored_results
from wsod2_d2.engine.training import train
from wsod2_d2.errors import UserError
from wsod2_d2.loading.samplers import CurriculumSampler
from wsod2_d2.mining.difficulty import split_into_folds
from wsod2_d2.mining.pseudo_boxes import MinedBoxes
from wsod2_d2.outputs.curriculum import write_diagnostics
from wsod2_d2.settings import stage_config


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

    def stages(self) -> list[Stage]:
        stages = [Stage("mine", self.mine), Stage("score-wsddn", self.score_wsddn)]
        if not self.cfg.WSOD.TEACHER:
            weights = self.run.weights("wsddn")
            first = partial(train, self.wsddn_cfg, self.job.records, weights=weights)
            stages.insert(0, Stage("wsddn", first))
        for fold, name in enumerate(fold_names(self.cfg), 1):
            stages.append(Stage(name, partial(self.train_fold, fold)))
            stages.append(Stage(f"relocalise-{fold}", partial(self.relocalise, fold)))
        return [*stages, Stage("diagnose", self.diagnose)]

    def mine(self, folder: Path) -> None:
        miner = partial(mine_by_heat, threshold=self.options.HEAT_THRESHOLD)
        self._wsddn().mine(self.tagged, self.run.classes, miner, folder)

    def score_wsddn(self, folder: Path) -> None:
        wsddn, results = self._wsddn(), {}
        for test in self.job.tests:
            own = detections_folder(folder, test)
            _, results[test.name] = detect_and_score(
                wsddn.cfg, wsddn.models, wsddn.classes, test, own
            )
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
        model = load_model(self.cfg, self.run.weights(f"fold-{fold}")).for_inference()
        records = [r for r in self.curriculum(0) if r["mined"].folds.min() <= fold + 1]
        Teacher(self.cfg, [model], self.run.classes).mine(
            records, self.run.classes, top_boxes, folder
        )

    def diagnose(self, _: Path) -> None:
        if comm.is_main_process():
            write_diagnostics(
                self.run,
                [self.curriculum(fold) for fold in range(self.options.FOLDS + 1)],
                list(stored_results(self.run.stage("mine"))),
                [t for r, t in zip(self.job.records, self.job.truth, strict=True) if r["tags"]],
            )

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

    def _wsddn(self) -> Teacher:
        if self.cfg.WSOD.TEACHER:
            return Teacher.of(open_teacher(self.cfg, self.run.classes))
        model = load_model(self.wsddn_cfg, self.run.weights("wsddn")).for_inference()
        return Teacher(self.wsddn_cfg, [model], self.run.classes)
