"""The recipes by name. Each is a list of stages."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from detectron2.config import CfgNode

from wsod2_d2.config.loading import stage_config
from wsod2_d2.detector import Detector
from wsod2_d2.engine.stages import Job, Stage
from wsod2_d2.errors import UserError
from wsod2_d2.loading.mapper import build_mapper
from wsod2_d2.mining.rules import ConfidentDetections
from wsod2_d2.recipes.evaluating import evaluate
from wsod2_d2.recipes.fast import fast_stages
from wsod2_d2.recipes.mining import mine, open_teacher
from wsod2_d2.recipes.preparing import prepare
from wsod2_d2.recipes.timing import Stopwatch
from wsod2_d2.recipes.training import pseudo_box_training_stage, tag_training_stage
from wsod2_d2.recipes.zigzag import Zigzag, fold_names
from wsod2_d2.run_folder import Run


@dataclass(frozen=True)
class Recipe:
    stages: Callable[[Job, Stopwatch], list[Stage]]  # those between preparing and evaluating
    models: Callable[[CfgNode], list[str]]  # the stages whose models make up the detector


def _end_to_end(job: Job, stopwatch: Stopwatch) -> list[Stage]:
    return [tag_training_stage("train", job.run.cfg, job, stopwatch)]


def _retrain(job: Job, stopwatch: Stopwatch) -> list[Stage]:
    run, cfg = job.run, job.run.cfg
    if not cfg.WSOD.TEACHER:
        raise UserError("Name the finished run to retrain from: WSOD.TEACHER path/to/run")

    def mine_with_teacher(folder: Path) -> None:
        teacher = Detector.of_run(open_teacher(cfg, run.classes), as_trained=True)
        rule = ConfidentDetections(cfg.WSOD.LABEL_SCORE_SHARE)
        mine(teacher, job.records, run.classes, rule, folder)

    # The student stands in for its teacher's speed.
    seconds = partial(stopwatch.detecting, cfg, len(job.records))
    return [Stage("mine", mine_with_teacher, seconds), pseudo_box_training_stage(job, stopwatch)]


RECIPES = {
    "end-to-end": Recipe(_end_to_end, lambda _: ["train"]),
    "fast": Recipe(fast_stages, lambda _: ["train"]),
    "retrain": Recipe(_retrain, lambda _: ["train"]),
    "zigzag": Recipe(lambda job, stopwatch: Zigzag(job).stages(stopwatch), fold_names),
}


def stages_of(job: Job, stopwatch: Stopwatch) -> list[Stage]:
    """Made before any work starts, so that a recipe's faults in the config show at once."""
    run, cfg = job.run, job.run.cfg
    if not Run.exists(run.root):
        _try_out(cfg, run.classes, stopwatch)

    def evaluate_detector(folder: Path) -> None:
        for dataset in job.tests:
            detector = Detector.of_run(
                run, cached=True, as_trained=dataset.name in cfg.DATASETS.TRAIN
            )
            evaluate(run, detector, [dataset], folder)

    passes = len(run.models) * sum(len(test.records) for test in job.tests)
    return [
        Stage("prepare", partial(prepare, cfg, job.records, job.tests)),
        *RECIPES[cfg.WSOD.RECIPE].stages(job, stopwatch),
        Stage("evaluate", evaluate_detector, partial(stopwatch.detecting, cfg, passes)),
    ]


def _try_out(cfg: CfgNode, classes: list[str], stopwatch: Stopwatch) -> None:
    """A fault found only after the run's folder is made would tie the folder to a bad config."""
    if cfg.WSOD.TEACHER:
        open_teacher(cfg, classes)
    for own in [cfg, *(stage_config(cfg, stage) for stage in cfg.WSOD.STAGES)]:
        build_mapper(own, [stopwatch.model(own)], is_train=True)
