"""Starting, resuming or scoring a run."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path

import filelock
import torch
from detectron2.config import CfgNode
from detectron2.utils import comm

from wsod2_d2.data.catalog import source_path, training_records
from wsod2_d2.data.files import write_json
from wsod2_d2.engine.evaluating import evaluate
from wsod2_d2.engine.intake import check_apart, check_tags, data_digest, read_datasets
from wsod2_d2.engine.recipes import RECIPES, stages_of
from wsod2_d2.engine.stages import Job, forget, gathered, run_stages
from wsod2_d2.errors import UserError
from wsod2_d2.modeling.hardware import mixed_precision
from wsod2_d2.run_folder import Run
from wsod2_d2.settings import MACHINE_KEYS, changed, flatten

_TEST_KEYS = (
    "DATASETS.TEST",
    "TEST.",
    "INPUT.MIN_SIZE_TEST",
    "INPUT.MAX_SIZE_TEST",
    "MODEL.ROI_HEADS.NMS_THRESH_TEST",
    "MODEL.ROI_HEADS.SCORE_THRESH_TEST",
    "SOLVER.AMP.",
    "WSOD.NETWORK.ONNX_RUNTIME",
    "WSOD.DRAWINGS",
    "WSOD.DATA.SKIP_BAD_PHOTOS",
)
logger = logging.getLogger(__name__)


def train_run(cfg: CfgNode, resume: bool = False) -> Run:
    """Run every stage of the config's recipe in OUTPUT_DIR. Called on every rank."""
    root = Path(cfg.OUTPUT_DIR)
    stored = Run.open(root) if gathered(Run.exists(root))[0] else None
    if stored and not resume:
        raise UserError(f"{root} already holds a run. Add --resume, or choose a new folder.")
    if comm.get_world_size() > cfg.SOLVER.IMS_PER_BATCH:
        raise UserError(f"{comm.get_world_size()} processes need a SOLVER.IMS_PER_BATCH as large.")
    check_apart(root, map(source_path, [*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST]))
    datasets, skipped = read_datasets(cfg, [*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST])
    records, classes = training_records([datasets[name] for name in cfg.DATASETS.TRAIN])
    check_tags(cfg, records, classes)
    seed = cfg.SEED if cfg.SEED >= 0 else stored.cfg.SEED if stored else comm.shared_random_seed()
    cfg = changed(cfg, {"MODEL.ROI_HEADS.NUM_CLASSES": len(classes), "SEED": int(seed)})
    run = Run(root, cfg, classes, RECIPES[cfg.WSOD.RECIPE].models(cfg), data_digest(records))
    job = Job(run, records, datasets)
    stages = stages_of(job)
    if stored:
        _check_same(stored, run)
    with _working_in(run):
        if not stored and comm.is_main_process():
            run.create()
        if skipped and comm.is_main_process():
            write_json(root / "skipped.json", skipped)
        logger.info("%d photos, %d classes.", len(records), len(classes))
        run_stages(run, stages)
        logger.info("The run is in %s.", root)
    return run


def evaluate_run(cfg: CfgNode) -> Run:
    """Score the run in OUTPUT_DIR. Of `cfg`, only the machine's and the tests' keys apply."""
    stored = Run.open(cfg.OUTPUT_DIR)
    if stored.cfg.MODEL.WEIGHTS != cfg.MODEL.WEIGHTS and cfg.MODEL.WEIGHTS:
        raise UserError("--eval-only scores a whole run: name it by OUTPUT_DIR, not MODEL.WEIGHTS.")
    run = stored.on_machine_of(cfg, also=_TEST_KEYS)
    tests = list(read_datasets(run.cfg, cfg.DATASETS.TEST)[0].values())
    with _working_in(run):
        forget(run.stage("eval-only"))
        evaluate(run, tests, run.stage("eval-only"))
    return run


def _check_same(stored: Run, new: Run) -> None:
    before, now = flatten(stored.cfg), flatten(new.cfg)
    # The training data is compared by content, so it may have moved.
    for values in (before, now):
        trained_on = values.pop("DATASETS.TRAIN")
        values["DATASETS.TEST"] = [n for n in values["DATASETS.TEST"] if n not in trained_on]
    differences = [
        f"{key} was {before.get(key)!r}, and is now {now.get(key)!r}"
        for key in before | now
        if before.get(key) != now.get(key) and key not in MACHINE_KEYS
    ]
    if stored.classes != new.classes:
        differences.append(f"the classes were {stored.classes}, and are now {new.classes}")
    elif stored.data_digest != new.data_digest:
        differences.append("the training photos or their tags have changed")
    if differences:
        advice = "Put these back, or train in a new folder."
        raise UserError(
            "\n  ".join([f"Cannot resume {stored.root}:", *differences]) + f"\n{advice}"
        )


class _LogFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """The terminal has the line, and the next file that matters reports a full disk."""


@contextlib.contextmanager
def _working_in(run: Run) -> Iterator[None]:
    """Hold the run's lock, and copy the log into it."""
    if not comm.is_main_process():
        yield
        return
    run.root.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(run.root / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(f"Another process is working in {run.root}.") from None
    package = logging.getLogger("wsod2_d2")
    handler = _LogFile(run.root / "log.txt", encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    package.addHandler(handler)
    try:
        with lock:
            logger.info("Running on %s.", _describe_hardware(run.cfg))
            yield
    finally:
        package.removeHandler(handler)
        handler.close()


def _describe_hardware(cfg: CfgNode) -> str:
    on_cpu = cfg.MODEL.DEVICE == "cpu"
    device = f"CPU ({torch.get_num_threads()} threads)" if on_cpu else torch.cuda.get_device_name()
    precision = str(mixed_precision(cfg) or torch.float32).removeprefix("torch.")
    return f"{comm.get_world_size()} x {device}, in {precision}"
