"""The stage that turns a trained detector's scores into pseudo-boxes for the training photos."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode

from wsod2_d2.data.cache import Arrays
from wsod2_d2.data.records import Record
from wsod2_d2.detector import Detector
from wsod2_d2.engine.stages import map_photos
from wsod2_d2.errors import UserError
from wsod2_d2.mining.rules import MiningRule
from wsod2_d2.run_folder import Run
from wsod2_d2.structures import Sample


def mine(
    teacher: Detector, records: Sequence[Record], classes: list[str], rule: MiningRule, folder: Path
) -> None:
    """Store `rule`'s result for each of `records`, whose tags are indices into `classes`."""
    teachers_index = {name: index for index, name in enumerate(teacher.classes)}

    def work(record: Record, sample: Sample) -> Arrays:
        tags = np.array([teachers_index[classes[tag]] for tag in record["tags"]], np.int64)
        scored = teacher.score(sample).of_classes(tags)
        return rule(scored, sample["view"].original, teacher.selection)

    map_photos(folder, records, teacher.mapper, work, workers=teacher.cfg.DATALOADER.NUM_WORKERS)


def open_teacher(cfg: CfgNode, classes: list[str]) -> Run:
    """The finished run that WSOD.TEACHER names, set up for this machine."""
    run = Run.open(cfg.WSOD.TEACHER).on_machine_of(cfg)
    run.check_finished()
    if missing := [name for name in classes if name not in run.classes]:
        raise UserError(f"WSOD.TEACHER, {run.root}, was not trained on {missing}.")
    return run
