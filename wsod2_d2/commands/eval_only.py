"""`train_net.py --eval-only`: scoring a whole run, or one file of weights."""

import logging
from pathlib import Path

from detectron2.config import CfgNode

from wsod2_d2.commands.datasets import read_datasets
from wsod2_d2.commands.workspace import working_in
from wsod2_d2.config.loading import changed, stage_config
from wsod2_d2.data.catalog import training_records
from wsod2_d2.data.files import file_stem
from wsod2_d2.data.images import file_digest
from wsod2_d2.detector import Detector
from wsod2_d2.engine.stages import forget
from wsod2_d2.errors import UserError
from wsod2_d2.models import load_model
from wsod2_d2.recipes.evaluating import evaluate
from wsod2_d2.run_folder import Run

# Of a run's settings, these and the machine's come from the command.
_TEST_KEYS = (
    "DATASETS.TEST",
    "TEST.",
    "INPUT.MIN_SIZE_TEST",
    "INPUT.MAX_SIZE_TEST",
    "MODEL.ROI_HEADS.NMS_THRESH_TEST",
    "MODEL.ROI_HEADS.SCORE_THRESH_TEST",
    "SOLVER.AMP.",
    "WSOD.DRAWINGS",
    "WSOD.DATA.SKIP_BAD_PHOTOS",
)
logger = logging.getLogger(__name__)


def evaluate_run(cfg: CfgNode) -> Run:
    """Score MODEL.WEIGHTS if given, or else the run in OUTPUT_DIR."""
    root, weights = Path(cfg.OUTPUT_DIR), cfg.MODEL.WEIGHTS
    # A run's own config names the weights that it started from, which are not what is asked for.
    if weights and not (Run.exists(root) and weights == Run.open(root).cfg.MODEL.WEIGHTS):
        run = _place_for_results(cfg, Path(weights))
        detector = Detector(run.cfg, [load_model(run.cfg, weights)], run.classes, cached=True)
    else:
        run = Run.open(root).on_machine_of(cfg, also=_TEST_KEYS)
        detector = Detector.of_run(run, cached=True)
    tests = list(read_datasets(run.cfg, cfg.DATASETS.TEST)[0].values())
    with working_in(run):
        forget(run.stage("eval-only"))
        evaluate(run, detector, tests, run.stage("eval-only"))
        logger.info("The results are in %s.", run.root)
    return run


def _place_for_results(cfg: CfgNode, weights: Path) -> Run:
    """A folder of the file's own, so that a run keeps its results, and can go on training."""
    if not weights.is_file():
        raise UserError(f"No weights file at {weights}.")
    name = f"{file_stem(weights.stem)}-{file_digest(weights)[:8]}"
    root = Path(cfg.OUTPUT_DIR, "inference", name)
    if found := _run_and_stage(weights.resolve()):
        run, stage = found
        own = stage_config(run.on_machine_of(cfg, also=_TEST_KEYS).cfg, stage.upper())
        return Run(root, own, run.classes, [], "")
    # A file from elsewhere has the command's settings, and the classes of its training data.
    _, classes = training_records(list(read_datasets(cfg, cfg.DATASETS.TRAIN)[0].values()))
    return Run(root, changed(cfg, {"MODEL.ROI_HEADS.NUM_CLASSES": len(classes)}), classes, [], "")


def _run_and_stage(weights: Path) -> tuple[Run, str] | None:
    """For RUN/models/STAGE.safetensors, or a checkpoint in RUN/stages/STAGE/."""
    folder = weights.parent
    if folder.name == "models" and Run.exists(folder.parent):
        return Run.open(folder.parent), weights.stem
    if folder.parent.name == "stages" and Run.exists(folder.parents[1]):
        return Run.open(folder.parents[1]), folder.name
    return None
