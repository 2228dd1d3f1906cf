"""The order of training: a function of the seed and the position alone."""

import itertools
from collections.abc import Iterator

import numpy as np
from detectron2.utils import comm
from torch.utils.data import Sampler


class EpochSampler(Sampler[int]):
    """Endless shuffled passes over `size` records. Ranks take turns, from position `start` on."""

    def __init__(self, size: int, *, seed: int = 0, start: int = 0) -> None:
        self.size, self.seed = size, seed
        self._positions = start + comm.get_rank(), comm.get_world_size()
        self._epoch, self._order = -1, np.empty(0, np.int64)

    def __iter__(self) -> Iterator[int]:
        return map(self.index_at, itertools.count(*self._positions))

    def index_at(self, position: int) -> int:
        epoch, place = divmod(position, self.size)
        if epoch != self._epoch:
            self._order = np.random.default_rng([self.seed, epoch]).permutation(self.size)
            self._epoch = epoch
        return int(self._order[place])
