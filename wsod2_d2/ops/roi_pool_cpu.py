"""RoIPool's kernels for a CPU, which run across channels in vectors."""

import numba
import numpy as np
import torch
from numba import njit, prange
from torch import Tensor

_CORES: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]


def pool(cells: Tensor, bins: Tensor, training: bool) -> tuple[Tensor, Tensor]:
    (count, size, _), (height, width, channels) = bins.shape, cells.shape
    _share_torchs_threads()
    short = cells.element_size() == 2
    values = _swap_order(cells.view(torch.int16).numpy()) if short else cells.numpy()
    # numpy asks for huge pages, which saves most page faults.
    pooled = np.empty((count, size, size, channels), values.dtype)
    sources = np.empty(pooled.shape, np.uint16 if height * width < 2**16 else np.uint32)
    _maxima(values, bins.numpy(), pooled, sources, training)
    if short and (values < 0).any():
        pooled = _swap_order(pooled)
    return torch.from_numpy(pooled).view(cells.dtype), torch.from_numpy(sources)


def unpool(gradient: Tensor, shape: torch.Size, sources: Tensor) -> Tensor:
    height, width, channels = shape
    # An extra cell takes the empty bins. Extra channels keep rows from sharing the cache's sets.
    sums = torch.zeros(height * width + 1, channels + 16)
    threads = _share_torchs_threads()
    for part in zip(*(x.view(-1, channels).split(4096) for x in (gradient, sources)), strict=True):
        _scatter(part[0].float().numpy(), part[1].numpy(), sums.numpy(), threads)
    return sums[:-1, :channels].reshape(shape)


def _share_torchs_threads() -> int:
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, _CORES))
    if torch.get_num_threads() != threads:  # numba's start resets an OpenMP that the two share
        torch.set_num_threads(threads)
    return numba.get_num_threads()


def _swap_order(bits: np.ndarray) -> np.ndarray:
    """Between 16-bit floats, which numba lacks, and integers that sort as they do."""
    return bits ^ ((bits >> 15) & 0x7FFF)


@njit(cache=True, nogil=True, parallel=True)
def _maxima(
    cells: np.ndarray, bins: np.ndarray, pooled: np.ndarray, sources: np.ndarray, training: bool
) -> None:
    height, width, channels = cells.shape
    for box in prange(len(bins)):
        for row, (_, top, _, bottom) in enumerate(bins[box]):
            for column, (left, _, right, _) in enumerate(bins[box]):
                best, source = pooled[box, row, column], sources[box, row, column]
                if top >= bottom or left >= right:
                    best[:], source[:] = 0, height * width
                    continue
                values, cell = cells[top, left], sources.dtype.type(top * width + left)
                for c in range(channels):
                    best[c] = values[c]
                if training:
                    for c in range(channels):
                        source[c] = cell
                for y in range(top, bottom):
                    for x in range(left + (y == top), right):
                        values, cell = cells[y, x], sources.dtype.type(y * width + x)
                        if training:
                            for c in range(channels):
                                source[c] = cell if values[c] > best[c] else source[c]
                                best[c] = values[c] if values[c] > best[c] else best[c]
                        else:
                            for c in range(channels):
                                best[c] = values[c] if values[c] > best[c] else best[c]


@njit(cache=True, nogil=True, parallel=True)
def _scatter(gradient: np.ndarray, sources: np.ndarray, sums: np.ndarray, threads: int) -> None:
    """Threads share out the channels, so each sum is taken in one order whatever their number."""
    channels = gradient.shape[1]
    block = -(-channels // (16 * threads)) * 16  # whole cache lines
    for first in prange(threads):
        for i in range(len(gradient)):
            for c in range(first * block, min((first + 1) * block, channels)):
                sums[sources[i, np.uint32(c)], np.uint32(c)] += gradient[i, np.uint32(c)]
