"""Recipes: each is a list of stages."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from detectron2.config import CfgNode

from wsod2_d2.engine.evaluating import evaluate
from wsod2_d2.engine.preparing import prepare
from wsod2_d2.engine.stages import Job, Stage
from wsod2_d2.engine.training import train


@dataclass(frozen=True)
class Recipe:
    stages: Callable[[Job], list[Stage]]  # those between preparing and evaluating
    models: Callable[[CfgNode], list[str]]  # the stages whose models make up the detector


def _end_to_end(job: Job) -> list[Stage]:
    cfg = job.run.cfg
    start = Path(cfg.MODEL.WEIGHTS) if cfg.MODEL.WEIGHTS else None
    work = partial(train, cfg, job.records, weights=job.run.weights("train"), start=start)
    return [Stage("train", work)]


RECIPES = {"end-to-end": Recipe(_end_to_end, lambda _: ["train"])}


def stages_of(job: Job) -> list[Stage]:
    return [
        Stage("prepare", partial(prepare, job.run.cfg, job.records, job.tests)),
        *RECIPES[job.run.cfg.WSOD.RECIPE].stages(job),
        Stage("evaluate", partial(evaluate, job.run, job.tests)),
    ]
