"""The stages that turn a model's scores into boxes for the training photos."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode

from wsod2_d2.data.cache import Arrays
from wsod2_d2.data.images import WORKING_SIDE, bounded
from wsod2_d2.data.records import Record
from wsod2_d2.detector import load_models
from wsod2_d2.engine.stages import map_photos
from wsod2_d2.errors import UserError
from wsod2_d2.loading.mapper import build_mapper
from wsod2_d2.mining.difficulty import mean_energy_accumulated
from wsod2_d2.mining.heat_maps import heat_map, hottest_box
from wsod2_d2.mining.pseudo_boxes import MinedBoxes
from wsod2_d2.modeling.detections import Scored, Selection, mean
from wsod2_d2.modeling.meta_arch import WeakRCNN, score_views
from wsod2_d2.ops.boxes import Size, nms, rescale
from wsod2_d2.outputs.heat import thumbnails
from wsod2_d2.run_folder import Run
from wsod2_d2.structures import Sample

# The scores and boxes of a photo's tags alone, its size, and the model's test rule -> what to store
Miner = Callable[[Scored, Size, Selection], Arrays]


@dataclass(frozen=True)
class Teacher:
    """A trained detector whose boxes another stage learns from."""

    cfg: CfgNode
    models: Sequence[WeakRCNN]
    classes: list[str]

    @classmethod
    def of(cls, run: Run) -> "Teacher":
        return cls(run.cfg, load_models(run), run.classes)

    def mine(
        self, records: Sequence[Record], classes: list[str], miner: Miner, folder: Path
    ) -> None:
        """Store `miner`'s result for each of `records`, whose tags number `classes`."""
        number = {name: index for index, name in enumerate(self.classes)}

        def work(record: Record, sample: Sample) -> Arrays:
            own = np.array([number[classes[tag]] for tag in record["tags"]], np.int64)
            scores, boxes = mean(score_views(self.models, sample))
            tagged = Scored(scores[:, own], boxes[:, own % boxes.shape[1]])
            return miner(
                tagged, (sample["height"], sample["width"]), self.models[-1].roi_heads.selection
            )

        mapper = build_mapper(self.cfg, self.models, is_train=False)
        map_photos(folder, records, mapper, work, workers=self.cfg.DATALOADER.NUM_WORKERS)


def open_teacher(cfg: CfgNode, classes: list[str]) -> Run:
    """The finished run that WSOD.TEACHER names, set up for this machine."""
    run = Run.open(cfg.WSOD.TEACHER).on_machine_of(cfg)
    run.check_finished()
    if missing := [name for name in classes if name not in run.classes]:
        raise UserError(f"WSOD.TEACHER, {run.root}, was not trained on {missing}.")
    return run


def mine_by_heat(scored: Scored, size: Size, selection: Selection, threshold: float) -> Arrays:
    """For each tag: the box of Eq. 7, mEAS, and what the diagnostics compare them with."""
    grid = bounded(size, WORKING_SIDE)
    heats = [
        heat_map(rescale(scored.boxes[:, column], size, grid), scores, grid)
        for column, scores in enumerate(scored.scores.T)
    ]
    return {
        "boxes": rescale(np.array([hottest_box(heat, threshold) for heat in heats]), grid, size),
        "meas": np.array([mean_energy_accumulated(scores) for scores in scored.scores.T]),
        "top-score": scored.scores.max(axis=0),
        "top_boxes": selection.top_boxes(scored),
        "heat": thumbnails(heats),
    }


def top_boxes(scored: Scored, _: Size, selection: Selection) -> Arrays:
    return {"boxes": selection.top_boxes(scored), "scores": scored.scores.max(axis=0)}


@dataclass(frozen=True)
class ConfidentDetections:
    """For each tag its best box, and the others that NMS leaves above a share of that score."""

    share: float

    def __call__(self, scored: Scored, _: Size, selection: Selection) -> Arrays:
        rows = []
        for column, scores in enumerate(scored.scores.T):
            high = np.flatnonzero(scores >= self.share * scores.max())
            kept = nms(scored.boxes[high, column], scores[high], selection.nms_threshold)
            rows += [(row, column) for row in high[kept]]
        proposals, columns = np.array(rows, np.int64).reshape(-1, 2).T
        return {
            "boxes": selection.voted(scored, proposals, columns),
            "scores": scored.scores[proposals, columns],
            "tag_places": columns,
        }


def mined_classes(record: Record, found: Arrays) -> np.ndarray:
    return np.array(record["tags"], np.int64)[found["tag_places"]]


def with_mined(record: Record, found: Arrays) -> Record:
    """A record to train on, with all of `found`'s boxes in the first fold at full weight."""
    classes = mined_classes(record, found)
    weights = np.ones(len(classes), np.float32)
    mined = MinedBoxes(found["boxes"], classes, weights, np.ones_like(classes), found.get("masks"))
    return record | {"mined": mined}
