"""Importable by name, so that spawned processes can run it."""

import json

import numpy as np
import torch
from detectron2.data import build_detection_train_loader

from wsod2_d2 import (
    CurriculumSampler,
    MinedBoxes,
    WeakDatasetMapper,
    load_dataset,
)
from wsod2_d2.loading.loaders import training_batches
from wsod2_d2.models import new_model


def mined_records():
    rng, records = np.random.default_rng(0), []
    for record in load_dataset("voc_2012_train").records:
        count = len(record["tags"])
        boxes = np.array([[10, 20, 60, 90], [70, 10, 140, 60]], np.float32)[:count]
        tags, weights = np.array(record["tags"], np.int64), np.ones(count, np.float32)
        records.append(
            record | {"mined": MinedBoxes(boxes, tags, weights, rng.integers(1, 4, count))}
        )
    return records


def record_what_is_trained_on(cfg):
    """Through Detectron2's loader and through ours, with two workers each."""
    sampler = CurriculumSampler(mined_records(), folds=[1, 2, 3], epochs=1, batch_size=4, workers=2)
    mapper, steps = WeakDatasetMapper(cfg, True), range(sampler.steps[-1])
    heads = new_model(cfg).roi_heads
    loaders = {
        "stock": build_detection_train_loader(
            sampler.records,
            mapper=mapper,
            sampler=sampler,
            total_batch_size=4,
            num_workers=2,
            aspect_ratio_grouping=False,
        ),
        "ours": training_batches(sampler.records, mapper, sampler, 4, 2, steps),
    }
    seen = []
    for kind, loader in loaders.items():
        for step, batch in zip(steps, loader, strict=False):
            fold = int(np.searchsorted(sampler.steps, step, side="right"))
            for sample in batch:
                labels = heads.sample(sample["proposals"], sample["instances"])[1].labels
                seen += [
                    (kind, fold, sample["image_id"], c) for c in labels.unique().tolist() if c < 3
                ]
    with open(f"{cfg.OUTPUT_DIR}/{torch.distributed.get_rank()}.json", "w") as file:
        json.dump(seen, file)
