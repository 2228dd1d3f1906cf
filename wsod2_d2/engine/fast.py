"""The fast recipe's stages: heat maps from tags, seeds from heat maps, a detector from seeds."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.utils import comm

from wsod2_d2.data.cache import Arrays
from wsod2_d2.data.files import write_json
from wsod2_d2.data.records import Record
from wsod2_d2.detector import load_model
from wsod2_d2.engine.stages import Job, Stage, gathered, map_photos
from wsod2_d2.engine.training import train, train_on_mined
from wsod2_d2.loading.loaders import samples_in_order
from wsod2_d2.loading.mapper import build_mapper
from wsod2_d2.mining.instances import PartStatistics
from wsod2_d2.mining.thresholds import EdgeContrasts
from wsod2_d2.mining.token_heat import hot_instances, hot_parts, snap_to_edges
from wsod2_d2.modeling.meta_arch import WeakRCNN
from wsod2_d2.ops.boxes import rescale
from wsod2_d2.progress import progress
from wsod2_d2.settings import changed, stage_config
from wsod2_d2.structures import Sample

_PRIOR_PHOTOS = 1000  # past this many, tags say more and the area prior fades
_SURVEYED_PHOTOS = 2500


def fast_stages(job: Job) -> list[Stage]:
    run, cfg, options = job.run, job.run.cfg, job.run.cfg.WSOD.FAST
    heat_cfg = stage_config(cfg, "HEAT")
    area_weight = heat_cfg.WSOD.FAST.AREA_WEIGHT * min(_PRIOR_PHOTOS / len(job.records), 1)
    heat_cfg = changed(heat_cfg, {"WSOD.FAST.AREA_WEIGHT": area_weight, "TEST.AUG.ENABLED": False})

    def mine(folder: Path) -> None:
        model = load_model(heat_cfg, run.weights("heat")).for_inference()
        mapper, workers = build_mapper(heat_cfg, [model], False), cfg.DATALOADER.NUM_WORKERS
        rule: Any = None
        if comm.is_main_process():
            some = job.records[:: -(-len(job.records) // _SURVEYED_PHOTOS)]
            rule = _survey(model, options, some, samples_in_order(some, mapper, workers))
            write_json(
                folder / "thresholds.json",
                dict(zip(run.classes, rule.thresholds.tolist(), strict=True)),
            )
        work = partial(_seeds, model, options, gathered(rule)[0])
        map_photos(folder, job.records, mapper, work, workers=workers)

    return [
        Stage("heat", partial(train, heat_cfg, job.records, weights=run.weights("heat"))),
        Stage("mine", mine),
        Stage("train", partial(train_on_mined, job)),
    ]


class _SeedRule(NamedTuple):
    thresholds: np.ndarray  # [C]
    directions: np.ndarray  # [D, K]: those of the tokens that tell objects apart


@torch.no_grad()
def _tokens_and_heats(
    model: WeakRCNN, record: Record, sample: Sample
) -> tuple[np.ndarray, list[np.ndarray]]:
    features, _ = model.encode(sample)
    with model.autocast():
        heats = model.roi_heads.heat_maps(features, record["tags"]).cpu().numpy()
    tokens = torch.from_numpy(sample["frozen"]["features"]).float().numpy()
    return tokens, snap_to_edges(heats, sample["frozen"]["guide"])


def _survey(
    model: WeakRCNN, options: CfgNode, records: Sequence[Record], samples: Iterator[Sample]
) -> _SeedRule:
    heads = model.roi_heads
    statistics = PartStatistics(model.backbone.output_shape()[heads.in_feature].channels)
    contrasts = EdgeContrasts(heads.num_classes)
    for record, sample in zip(records, progress(samples, "survey", len(records)), strict=True):
        tokens, heats = _tokens_and_heats(model, record, sample)
        contrasts.add(tokens, heats, record["tags"])
        for tag, heat in zip(record["tags"], heats, strict=True):
            parts = hot_parts(heat >= options.SEED_THRESHOLD, tokens.shape[:2], options.SEED_SHARE)
            statistics.add(tokens, parts.masks, tag)
    limits = contrasts.sharpest() * (options.EDGE_FACTOR or np.inf)
    return _SeedRule(limits.clip(max=options.SEED_THRESHOLD), statistics.directions())


def _seeds(
    model: WeakRCNN, options: CfgNode, rule: _SeedRule, record: Record, sample: Sample
) -> Arrays:
    tokens, heats = _tokens_and_heats(model, record, sample)
    guide, grid, places = sample["frozen"]["guide"], tokens.shape[:2], tokens @ rule.directions
    found = [
        hot_instances(heat >= threshold, places, options.SPLIT_DISTANCE, options.SEED_SHARE)
        if options.SPLIT_DISTANCE and rule.directions.any()
        else hot_parts(heat >= threshold, grid, options.SEED_SHARE)
        for heat, threshold in zip(heats, rule.thresholds[record["tags"]], strict=True)
    ]
    boxes = np.reshape([box for parts in found for box in parts.boxes], (-1, 4))
    return {
        "boxes": rescale(boxes, guide.shape[:2], sample["view"].original),
        "tag_places": np.repeat(
            np.arange(len(found)), np.array([len(p.boxes) for p in found], int)
        ),
        "masks": np.array([mask for p in found for mask in p.masks], bool).reshape(-1, *grid),
    }
