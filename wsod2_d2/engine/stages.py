"""The stage runner, and resumable work over the photos of a stage."""

import logging
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import safetensors.numpy
import torch
from detectron2.utils import comm

from wsod2_d2.data.cache import Arrays, pack
from wsod2_d2.data.files import replacing, write_json
from wsod2_d2.data.records import Record, TaggedDataset, TrueBoxes
from wsod2_d2.loading.loaders import Mapper, samples_in_order
from wsod2_d2.progress import progress
from wsod2_d2.run_folder import Run
from wsod2_d2.structures import Sample

T = TypeVar("T")
_CHUNK = 32  # photos: the most work that an interruption loses
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """What the stages work on. `records` hold tags, and no boxes but those from --boxes."""

    run: Run
    records: list[Record]
    datasets: dict[str, TaggedDataset]  # for scoring

    @property
    def tests(self) -> list[TaggedDataset]:
        return [self.datasets[name] for name in self.run.cfg.DATASETS.TEST]

    @property
    def truth(self) -> list[TrueBoxes | None]:
        """For diagnostics: the true boxes of each of `records`, where there are any."""
        sets = [
            self.datasets[n].with_classes(self.run.classes) for n in self.run.cfg.DATASETS.TRAIN
        ]
        return [dataset.truth.get(r["image_id"]) for dataset in sets for r in dataset.records]


@dataclass(frozen=True)
class Stage:
    """`work` runs on every rank with the stage's folder, and goes on from what it finds there."""

    name: str
    work: Callable[[Path], None]
    seconds: Callable[[], float] = lambda: 0.0  # measures how long it should take


def _marker(run: Run, stage: Stage) -> Path:
    return run.stage(stage.name) / "done.json"


def seconds_left(run: Run, stages: Sequence[Stage]) -> float:
    return sum(stage.seconds() for stage in stages if not _marker(run, stage).exists())


def run_stages(run: Run, stages: Sequence[Stage]) -> None:
    for number, stage in enumerate(stages, 1):
        marker = _marker(run, stage)
        done = from_first_rank(marker.exists)
        note = " (done)" if done else ""
        logger.info("Stage %d of %d: %s%s", number, len(stages), stage.name, note)
        if done:
            continue
        started = time.perf_counter()
        stage.work(marker.parent)
        comm.synchronize()
        if comm.is_main_process():
            write_json(marker, {"seconds": time.perf_counter() - started})
            for leftover in [
                *marker.parent.rglob("checkpoint_*"),
                *run.root.rglob(".*.partial"),
            ]:
                leftover.unlink()


def gathered(value: T) -> list[T]:
    """Each rank's `value`. Beside NCCL, Detectron2 gathers in a group with a short time-out."""
    comm.synchronize()
    return comm.all_gather(value)


def from_first_rank(make: Callable[[], T]) -> T:
    """The first rank calls `make`, and every rank gets its result."""
    return gathered([make()] if comm.is_main_process() else [])[0][0]


def own_share(items: Sequence[T]) -> Sequence[T]:
    return items[comm.get_rank() :: comm.get_world_size()]


def map_photos(
    folder: Path,
    records: Sequence[Record],
    mapper: Mapper,
    work: Callable[[Record, Sample], Arrays],
    *,
    workers: int,
    title: str = "",
) -> None:
    """Store `work`'s result for each record. Ranks share out the chunks that are still missing."""
    starts = range(0, len(records), _CHUNK)
    missing = from_first_rank(lambda: [s for s in starts if not _chunk_file(folder, s).exists()])
    chunks = {start: records[start : start + _CHUNK] for start in own_share(missing)}
    todo = [record for chunk in chunks.values() for record in chunk]
    samples = iter(
        progress(samples_in_order(todo, mapper, workers), title or folder.name, len(todo))
    )
    for start, chunk in chunks.items():
        with torch.no_grad():
            results = [work(record, next(samples)) for record in chunk]
        named = {f"{i}/{key}": x for i, result in enumerate(results) for key, x in result.items()}
        with replacing(_chunk_file(folder, start)) as file:
            file.write(pack(named))
    next(samples, None)  # ends the bar and the workers
    comm.synchronize()


def stored_results(folder: Path) -> Iterator[Arrays]:
    """What `map_photos` stored, in the records' order."""
    for path in sorted(folder.glob("photos_*.safetensors")):
        results: dict[int, Arrays] = {}
        for name, array in safetensors.numpy.load(path.read_bytes()).items():
            index, key = name.split("/")
            results.setdefault(int(index), {})[key] = array
        yield from (results[index] for index in sorted(results))


def forget(folder: Path) -> None:
    if comm.is_main_process():
        shutil.rmtree(folder, ignore_errors=True)
    comm.synchronize()


def _chunk_file(folder: Path, start: int) -> Path:
    return folder / f"photos_{start:09d}.safetensors"
