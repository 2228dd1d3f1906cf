"""The train stage."""

import functools
from collections.abc import Sequence
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.engine import HookBase
from detectron2.utils import comm

from wsod2_d2.data.records import Record
from wsod2_d2.engine.solver import with_schedule
from wsod2_d2.engine.stages import Job, Stage, stored_results
from wsod2_d2.engine.trainer import Trainer
from wsod2_d2.loading.loaders import training_batches
from wsod2_d2.loading.mapper import build_mapper
from wsod2_d2.loading.samplers import EpochSampler
from wsod2_d2.mining.pseudo_boxes import with_mined
from wsod2_d2.modeling.meta_arch import WeakRCNN
from wsod2_d2.models import load_model, new_model, save_model
from wsod2_d2.papers.hooks import AlphaDecayHook
from wsod2_d2.recipes.preparing import cache_frozen_features
from wsod2_d2.recipes.timing import Stopwatch


def starting_model(cfg: CfgNode, start: Path | None = None) -> WeakRCNN:
    torch.manual_seed(cfg.SEED)
    weights = start or cfg.MODEL.WEIGHTS
    return load_model(cfg, weights) if weights else new_model(cfg)


def train(
    cfg: CfgNode,
    records: Sequence[Record],
    folder: Path,
    weights: Path,
    start: Path | None = None,
    *,
    sampler: EpochSampler | None = None,
    hooks: Sequence[HookBase] = (),
) -> None:
    """Train a model, from the weights at `start` or MODEL.WEIGHTS if given, into `weights`."""
    model = trained_model(cfg, records, folder, start, sampler, hooks)
    if comm.is_main_process():
        save_model(model, weights)


def trained_model(
    cfg: CfgNode,
    records: Sequence[Record],
    folder: Path,
    start: Path | None = None,
    sampler: EpochSampler | None = None,
    hooks: Sequence[HookBase] = (),
) -> WeakRCNN:
    cfg = with_schedule(cfg, len(records))
    model = starting_model(cfg, start)
    mapper, workers = build_mapper(cfg, [model], is_train=True), cfg.DATALOADER.NUM_WORKERS
    if model.frozen:
        cache_frozen_features(model.frozen, mapper, records, workers)
    batches = functools.partial(
        training_batches,
        records,
        mapper,
        sampler or EpochSampler(len(records), seed=cfg.SEED),
        cfg.SOLVER.IMS_PER_BATCH,
        workers,
    )
    alpha = [AlphaDecayHook(cfg)] if cfg.WSOD.CUES else []
    Trainer(cfg, model, batches, folder, [*alpha, *hooks]).fit()
    return model


def tag_training_stage(name: str, cfg: CfgNode, job: Job, stopwatch: Stopwatch) -> Stage:
    """Trains on the tags alone."""
    work = functools.partial(train, cfg, job.records, weights=job.run.weights(name))
    return Stage(name, work, functools.partial(stopwatch.training, cfg, len(job.records)))


def pseudo_box_training_stage(job: Job, stopwatch: Stopwatch) -> Stage:
    """Trains the detector on the pseudo-boxes that the run's mine stage stored."""
    run = job.run

    def work(folder: Path) -> None:
        records = list(map(with_mined, job.records, stored_results(run.stage("mine"))))
        train(run.cfg, records, folder, run.weights("train"))

    seconds = functools.partial(stopwatch.training, run.cfg, len(job.records), on_pseudo_boxes=True)
    return Stage("train", work, seconds)
