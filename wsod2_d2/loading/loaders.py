"""Loaders whose output does not depend on the number of workers or ranks, or on resuming."""

import itertools
import os
import signal
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cv2
from detectron2.utils import comm
from torch.utils.data import DataLoader, Dataset

from wsod2_d2.data.images import Photo
from wsod2_d2.data.records import Record
from wsod2_d2.errors import UserError
from wsod2_d2.loading.samplers import EpochSampler
from wsod2_d2.structures import Sample

Mapper = Callable[[Record], Sample]


class _Mapped(Dataset):
    def __init__(self, records: Sequence[Record], mapper: Mapper) -> None:
        self.records, self.mapper = records, mapper

    def __getitem__(self, key: tuple[int, Any]) -> Sample | UserError:
        index, seed = key
        try:
            return self.mapper({**self.records[index], "seed": seed})
        except UserError as error:
            return error  # raised in a worker, its message would be buried in a traceback


def _start_worker(_: int) -> None:
    cv2.setNumThreads(0)
    # Ctrl-C reaches the whole process group. The trainer saves, and then ends its workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # A worker that dies of a signal makes torch raise in the trainer, in the middle of its step.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))


def _load(dataset: _Mapped, batches: Any, workers: int) -> Iterator[list[Sample]]:
    for batch in DataLoader(
        dataset,
        batch_sampler=batches,
        num_workers=workers,
        collate_fn=list,
        worker_init_fn=_start_worker,
    ):
        for sample in batch:
            if isinstance(sample, UserError):
                raise sample
        yield batch


def training_batches(
    records: Sequence[Record],
    mapper: Mapper,
    sampler: EpochSampler,
    batch_size: int,
    workers: int,
    steps: range,
) -> Iterator[list[Sample]]:
    """This rank's share of each step's batch."""
    share = range(comm.get_rank(), batch_size, comm.get_world_size())
    positions = ([step * batch_size + i for i in share] for step in steps)
    # The third number keeps these streams apart from the sampler's own.
    batches = ([(sampler.index_at(p), (sampler.seed, p, 1)) for p in ps] for ps in positions)
    return _load(_Mapped(records, mapper), batches, workers)


def samples_in_order(records: Sequence[Record], mapper: Mapper, workers: int) -> Iterator[Sample]:
    batches = [[(index, 0)] for index in range(len(records))]
    return (sample for (sample,) in _load(_Mapped(records, mapper), batches, workers))


def decoded_batches(
    photos: Iterable[Photo], mapper: Callable[[Photo], Sample], size: int
) -> Iterator[list[tuple[Photo, Sample | UserError]]]:
    """Threads decode each batch while the one before is in use. Batches of one wait their turn."""

    def decode(photo: Photo) -> tuple[Photo, Sample | UserError]:
        try:
            return photo, mapper(photo)
        except UserError as error:
            return photo, error

    if size == 1:
        yield from ([decode(photo)] for photo in photos)
        return
    left = iter(photos)
    with ThreadPoolExecutor(size) as pool:
        coming = pool.map(decode, itertools.islice(left, size))
        while batch := list(coming):
            coming = pool.map(decode, itertools.islice(left, size))
            yield batch
