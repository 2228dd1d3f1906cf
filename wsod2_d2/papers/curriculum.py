"""ZLDN's curriculum: the order in which its folds are trained on."""

import bisect
import math
from collections.abc import Sequence

import numpy as np

from wsod2_d2.data.records import Record
from wsod2_d2.loading.samplers import EpochSampler


class CurriculumSampler(EpochSampler):
    """ZLDN's easy-first order. Give the loader this sampler and its `records`.

    Each fold has its own copy of the records that it admits, and the position decides the fold.
    Nothing changes while training, so loader workers and other ranks cannot fall out of step.
    """

    def __init__(
        self,
        records: Sequence[Record],
        *,
        folds: Sequence[int],
        epochs: float,
        batch_size: int,
        workers: int = 0,
        seed: int = 0,
        start: int = 0,
    ) -> None:
        """Each record has `mined`. `folds`, counted from 1, get `epochs` each; the last goes on."""
        parts = [_admitted(records, fold) for fold in folds]
        self.records = [record for part in parts for record in part]
        super().__init__(len(self.records), seed=seed, start=start)
        self._orders = [EpochSampler(len(part), seed=seed) for part in parts]
        self._offsets = np.cumsum([0, *map(len, parts)])
        # Detectron2's workers deal out one batch each at a time, so a fold ends with such a round.
        round_size = batch_size * max(workers, 1)
        spans = [math.ceil(epochs * len(part) / round_size) * round_size for part in parts]
        self._starts = np.cumsum([0, *spans]).tolist()
        # The step at which each fold starts, and the total.
        self.steps = [position // batch_size for position in self._starts]

    def index_at(self, position: int) -> int:
        part = bisect.bisect_right(self._starts[:-1], position) - 1
        return int(self._offsets[part]) + self._orders[part].index_at(position - self._starts[part])


def _admitted(records: Sequence[Record], fold: int) -> list[Record]:
    """An image enters with its first pair. An untagged one is background in every fold."""
    return [{**r, "fold": fold} for r in records if min(r["mined"].folds, default=0) <= fold]
