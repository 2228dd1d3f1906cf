"""The evaluate stage: detect, score and draw."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from detectron2.utils import comm

from wsod2_d2.data.cache import Arrays
from wsod2_d2.data.images import Photo
from wsod2_d2.data.records import TaggedDataset
from wsod2_d2.detector import load_models
from wsod2_d2.engine.intake import data_digest
from wsod2_d2.engine.stages import map_photos, stored_results
from wsod2_d2.errors import printable
from wsod2_d2.evaluation.evaluator import score, to_arrays
from wsod2_d2.loading.mapper import build_mapper
from wsod2_d2.modeling.meta_arch import WeakRCNN, detect
from wsod2_d2.outputs.drawings import confident, draw, save_jpeg
from wsod2_d2.outputs.tables import results_table
from wsod2_d2.outputs.voc_server import write_server_files
from wsod2_d2.run_folder import Run, file_stem

logger = logging.getLogger(__name__)


def detections_folder(parent: Path, dataset: TaggedDataset) -> Path:
    """Named by content, so that a resumed stage never takes other photos' detections for these."""
    return parent / data_digest(dataset.records)[:16]


def detect_and_score(
    cfg: CfgNode,
    models: Sequence[WeakRCNN],
    classes: list[str],
    dataset: TaggedDataset,
    folder: Path,
) -> tuple[list[Arrays], dict[str, Any]]:
    """Every rank detects. The first gets the detections and their scores; the others get none."""
    mapper = build_mapper(cfg, models, is_train=False)
    map_photos(
        folder,
        dataset.records,
        mapper,
        lambda _, sample: to_arrays(detect(models, sample)),
        workers=cfg.DATALOADER.NUM_WORKERS,
        title=f"detecting on {dataset.name}",
    )
    if not comm.is_main_process():
        return [], {}
    found = list(stored_results(folder))
    views = {"scales": list(mapper.short_sides), "flip": mapper.flip, "models": len(models)}
    return found, score(dataset, classes, found) | views


def evaluate(run: Run, tests: Sequence[TaggedDataset], folder: Path) -> None:
    models = load_models(run)
    for dataset in tests:
        own = detections_folder(folder, dataset)
        found, result = detect_and_score(run.cfg, models, run.classes, dataset, own)
        if comm.is_main_process():
            _draw_some(run, dataset, found)
            if dataset.name == "voc_2012_test":
                write_server_files(run.root / "voc_2012_server", dataset, run.classes, found)
            run.add_result(dataset.name, result)
            unscored = "It has no true boxes, so mAP and CorLoc cannot be measured."
            text = results_table(result) if dataset.truth else unscored
            logger.info("%s\n%s", printable(dataset.name), text)


def _draw_some(run: Run, dataset: TaggedDataset, found: list[Arrays]) -> None:
    folder = run.root / "drawings" / file_stem(dataset.name)
    count = min(run.cfg.WSOD.DRAWINGS, len(found))
    for index in np.linspace(0, len(found) - 1, count).astype(int):
        record, shown = dataset.records[index], confident(found[index], run.cfg.WSOD.MIN_SCORE)
        drawing = draw(Photo(record["file_name"]), shown, run.classes)
        save_jpeg(drawing, folder / f"{index}-{file_stem(Path(record['file_name']).stem)}.jpg")
