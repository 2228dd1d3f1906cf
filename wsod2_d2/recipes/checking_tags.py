"""The tags stage: list the photos that look mistagged, which training then leaves out."""

import json
import logging
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from detectron2.utils import comm

from wsod2_d2.data.files import replacing, write_json
from wsod2_d2.data.records import Record
from wsod2_d2.engine.stages import Job, Stage
from wsod2_d2.errors import printable
from wsod2_d2.fast.mistagged import mistagged
from wsod2_d2.loading.loaders import samples_in_order
from wsod2_d2.loading.mapper import build_mapper
from wsod2_d2.progress import progress
from wsod2_d2.recipes.preparing import cache_frozen_features
from wsod2_d2.recipes.training import starting_model
from wsod2_d2.writers.spreadsheets import csv_lines

_STAGE, _LEFT_OUT = "tags", "left_out.json"
logger = logging.getLogger(__name__)


def tag_checking_stages(job: Job) -> list[Stage]:
    return [Stage(_STAGE, partial(_check, job))] if job.run.cfg.WSOD.FAST.SKIP_MISTAGGED else []


def well_tagged(job: Job, records: Iterable[Record]) -> list[Record]:
    """`records` follow the job's. Leaves out those that the tags stage has listed, if it ran."""
    path = job.run.stage(_STAGE) / _LEFT_OUT
    left_out = set(json.loads(path.read_bytes())) if path.exists() else set()
    return [record for index, record in enumerate(records) if index not in left_out]


def _check(job: Job, folder: Path) -> None:
    run, records, workers = job.run, job.records, job.run.cfg.DATALOADER.NUM_WORKERS
    model = starting_model(run.cfg)
    mapper = build_mapper(run.cfg, [model], is_train=True)
    assert model.frozen
    cache_frozen_features(model.frozen, mapper, records, workers)
    if not comm.is_main_process():
        return
    samples = samples_in_order(records, mapper.all_views_of, workers)
    tokens = (model.frozen.of(x).features for x in progress(samples, _STAGE, len(records), delay=2))
    means = np.array([torch.from_numpy(x).float().mean(dim=(0, 1)).numpy() for x in tokens])
    found = mistagged(means, [record["tags"] for record in records], len(run.classes))
    # Whoever drew a photo's boxes has looked at it.
    found = {index: seen for index, seen in found.items() if "drawn" not in records[index]}
    write_json(folder / _LEFT_OUT, list(found))
    if found:
        names, path = [*run.classes, ""], run.root / "mistagged.csv"
        rows = (
            (records[i]["file_name"], "; ".join(names[t] for t in records[i]["tags"]), names[seen])
            for i, seen in found.items()
        )
        with replacing(path) as file:
            file.writelines(csv_lines(("file", "tags", "looks like"), rows))
        message = "%d of %d photos look mistagged, and training leaves them out: see %s"
        logger.info(message, len(found), len(records), printable(str(path)))
