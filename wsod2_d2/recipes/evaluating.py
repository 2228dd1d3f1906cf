"""The evaluate stage: detect, score and draw."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from detectron2.utils import comm

from wsod2_d2.data.files import file_stem
from wsod2_d2.data.images import Photo, data_digest
from wsod2_d2.data.records import TaggedDataset
from wsod2_d2.detector import Detector
from wsod2_d2.drawing.boxes import draw, save_jpeg
from wsod2_d2.engine.stages import map_photos, stored_results
from wsod2_d2.errors import printable
from wsod2_d2.evaluation.evaluator import score
from wsod2_d2.ops.sampling import evenly_spaced
from wsod2_d2.run_folder import Run
from wsod2_d2.structures import Detections
from wsod2_d2.tables import results_table
from wsod2_d2.writers.voc_server import write_server_files

logger = logging.getLogger(__name__)


def _own_folder(parent: Path, dataset: TaggedDataset) -> Path:
    """Named by content, so that a resumed stage never takes other photos' detections for these."""
    return parent / data_digest(dataset.records)[:16]


def stored_detections(folder: Path, dataset: TaggedDataset) -> Iterator[Detections]:
    """What `detect_in_dataset` left in `folder`."""
    return (Detections(**arrays) for arrays in stored_results(_own_folder(folder, dataset)))


def detect_in_dataset(detector: Detector, dataset: TaggedDataset, folder: Path) -> None:
    map_photos(
        _own_folder(folder, dataset),
        dataset.records,
        detector.mapper,
        lambda _, sample: detector.detect(sample).arrays(),
        workers=detector.cfg.DATALOADER.NUM_WORKERS,
        title=f"detecting on {dataset.name}",
    )


def detect_and_score(
    detector: Detector, dataset: TaggedDataset, folder: Path
) -> tuple[list[Detections], dict[str, Any]]:
    """Every rank detects. The first gets the detections and their scores; the others get none."""
    detect_in_dataset(detector, dataset, folder)
    if not comm.is_main_process():
        return [], {}
    found = list(stored_detections(folder, dataset))
    return found, score(dataset, detector.classes, found) | {
        "scales": [scale.short_side for scale in detector.mapper.scales],
        "flip": detector.mapper.flip,
        "models": len(detector.models),
    }


def evaluate(run: Run, detector: Detector, tests: Sequence[TaggedDataset], folder: Path) -> None:
    for dataset in tests:
        found, result = detect_and_score(detector, dataset, folder)
        if comm.is_main_process():
            _draw_a_few(run, dataset, found)
            if dataset.name == "voc_2012_test":
                write_server_files(run.root / "voc_2012_server", dataset, run.classes, found)
            run.add_result(dataset.name, result)
            unscored = "It has no true boxes, so mAP and CorLoc cannot be measured."
            text = results_table(result) if dataset.truth else unscored
            logger.info("%s\n%s", printable(dataset.name), text)


def _draw_a_few(run: Run, dataset: TaggedDataset, found: list[Detections]) -> None:
    folder = run.root / "drawings" / file_stem(dataset.name)
    for index in evenly_spaced(list(range(len(found))), run.cfg.WSOD.DRAWINGS):
        path = Path(dataset.records[index]["file_name"])
        drawing = draw(Photo(path), found[index].from_score(run.cfg.WSOD.MIN_SCORE), run.classes)
        save_jpeg(drawing, folder / f"{index}-{file_stem(path.stem)}.jpg")
