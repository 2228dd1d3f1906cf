"""Starting or resuming a run."""

import logging
from functools import partial
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.utils import comm

from wsod2_d2.commands.datasets import (
    check_apart,
    check_tags,
    checked,
    load_datasets,
    log_warnings,
    read_options,
)
from wsod2_d2.commands.drawn_boxes import boxed_table, read_drawings
from wsod2_d2.commands.workspace import working_in
from wsod2_d2.config.loading import MACHINE_KEYS, changed, flatten
from wsod2_d2.data.catalog import source_path, training_records
from wsod2_d2.data.drawn_boxes import boxes_digest, with_drawings
from wsod2_d2.data.files import write_json
from wsod2_d2.data.images import data_digest
from wsod2_d2.data.inspection import inspect_dataset
from wsod2_d2.engine.stages import Job, Stage, from_first_rank, run_stages
from wsod2_d2.errors import UserError, printable
from wsod2_d2.recipes.catalog import RECIPES, stages_of
from wsod2_d2.recipes.choosing_scale import chooses_side, chosen_side
from wsod2_d2.recipes.timing import Stopwatch, expected_time
from wsod2_d2.recipes.training import starting_model
from wsod2_d2.report.stage import report
from wsod2_d2.run_folder import Run
from wsod2_d2.tables import contents_table

logger = logging.getLogger(__name__)


def train_run(cfg: CfgNode, resume: bool = False) -> Run:
    """Run every stage of the config's recipe in OUTPUT_DIR. Called on every rank."""
    root = Path(cfg.OUTPUT_DIR)
    stored = Run.open(root) if from_first_rank(partial(Run.exists, root)) else None
    if stored and not resume:
        raise UserError(f"{root} already holds a run. Add --resume, or choose a new folder.")
    if comm.get_world_size() > cfg.SOLVER.IMS_PER_BATCH:
        raise UserError(f"{comm.get_world_size()} processes need a SOLVER.IMS_PER_BATCH as large.")
    check_apart(root, map(source_path, [*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST]))
    inherited = read_options(stored.cfg).names if stored else set()
    loaded = load_datasets(cfg, [*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST])
    datasets, skipped = checked(cfg, loaded, inherited)
    for name in cfg.DATASETS.TRAIN:
        logger.info("%s\n%s", printable(name), contents_table(inspect_dataset(datasets[name])))
    log_warnings(dataset for name, dataset in datasets.items() if name not in cfg.DATASETS.TRAIN)
    records, classes = training_records([datasets[name] for name in cfg.DATASETS.TRAIN])
    if cfg.WSOD.BOXES:
        records = with_drawings(records, read_drawings(cfg, records, classes, datasets))
        logger.info("%s\n%s", printable(cfg.WSOD.BOXES), boxed_table(records, classes))
    check_tags(cfg, records, classes)
    seed = cfg.SEED
    if seed < 0:
        seed = stored.cfg.SEED if stored else comm.shared_random_seed()
    cfg = changed(cfg, {"MODEL.ROI_HEADS.NUM_CLASSES": len(classes), "SEED": int(seed)})
    if chooses_side(cfg):
        side = stored.cfg.INPUT.LONG_SIDE if stored else chosen_side(cfg, records)
        cfg = changed(cfg, {"INPUT.LONG_SIDE": side})
    models = RECIPES[cfg.WSOD.RECIPE].models(cfg)
    run = Run(root, cfg, classes, models, data_digest(records), boxes_digest(records))
    job = Job(run, records, datasets)
    stopwatch = Stopwatch(records, starting_model)
    stages = stages_of(job, stopwatch)
    if cfg.WSOD.REPORT:
        stages.append(Stage("report", partial(report, job)))
    if stored:
        _check_same(stored, run)
    timed = comm.is_main_process() and not run.is_finished
    expected = expected_time(job, stages, stopwatch) if timed else ""
    stopwatch.forget_models()
    with working_in(run):
        if not stored and comm.is_main_process():
            run.create()
        if skipped and comm.is_main_process():
            write_json(root / "skipped.json", skipped)
        logger.info("%d photos, %d classes. %s", len(records), len(classes), expected)
        run_stages(run, stages)
        logger.info("The run is in %s.", root)
    return run


def _check_same(stored: Run, new: Run) -> None:
    before, now = flatten(stored.cfg), flatten(new.cfg)
    # The data and boxes are compared by content: they may have moved, or need other options.
    for values in (before, now):
        del values["WSOD.BOXES"]
        trained_on = values.pop("DATASETS.TRAIN")
        values["DATASETS.TEST"] = [n for n in values["DATASETS.TEST"] if n not in trained_on]
    differences = [
        f"{key} was {before.get(key)!r}, and is now {now.get(key)!r}"
        for key in before | now
        if before.get(key) != now.get(key) and not key.startswith((*MACHINE_KEYS, "WSOD.DATA."))
    ]
    if stored.classes != new.classes:
        differences.append(f"the classes were {stored.classes}, and are now {new.classes}")
    elif stored.boxes_digest != new.boxes_digest:
        differences.append("the drawn boxes have changed")
    elif stored.data_digest != new.data_digest:
        differences.append("the training photos or their tags have changed")
    if differences:
        advice = "Put these back, or train in a new folder."
        raise UserError(
            "\n  ".join([f"Cannot resume {stored.root}:", *differences]) + f"\n{advice}"
        )
