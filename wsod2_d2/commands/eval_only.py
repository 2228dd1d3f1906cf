"""`train_net.py --eval-only`."""

from detectron2.config import CfgNode

from wsod2_d2.commands.datasets import read_datasets
from wsod2_d2.commands.workspace import working_in
from wsod2_d2.engine.stages import forget
from wsod2_d2.errors import UserError
from wsod2_d2.recipes.evaluating import evaluate
from wsod2_d2.run_folder import Run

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


def evaluate_run(cfg: CfgNode) -> Run:
    """Score the run in OUTPUT_DIR. Of `cfg`, only the machine's and the tests' keys apply."""
    stored = Run.open(cfg.OUTPUT_DIR)
    if stored.cfg.MODEL.WEIGHTS != cfg.MODEL.WEIGHTS and cfg.MODEL.WEIGHTS:
        raise UserError("--eval-only scores a whole run: name it by OUTPUT_DIR, not MODEL.WEIGHTS.")
    run = stored.on_machine_of(cfg, also=_TEST_KEYS)
    tests = list(read_datasets(run.cfg, cfg.DATASETS.TEST)[0].values())
    with working_in(run):
        forget(run.stage("eval-only"))
        evaluate(run, tests, run.stage("eval-only"))
    return run
