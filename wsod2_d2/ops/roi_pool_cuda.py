"""RoIPool's kernels for a GPU. A program takes one bin, and a block of its channels."""

import torch
import triton
import triton.language as tl
from torch import Tensor

_BLOCK = 256


def pool(cells: Tensor, bins: Tensor, training: bool) -> tuple[Tensor, Tensor]:
    (count, size, _), (_, width, channels) = bins.shape, cells.shape
    pooled = cells.new_empty(count, size, size, channels)
    sources = cells.new_empty(pooled.shape if training else 1, dtype=torch.int32)
    grid = count * size * size, triton.cdiv(channels, _BLOCK)
    with torch.cuda.device_of(cells):
        _maxima[grid](
            cells, bins, pooled, sources, width, channels, size, training, _BLOCK, num_warps=1
        )
    return pooled, sources


def unpool(gradient: Tensor, shape: torch.Size, sources: Tensor) -> Tensor:
    sums, block = gradient.new_zeros(shape, dtype=torch.float32), 1024
    grid = (triton.cdiv(gradient.numel(), block),)
    _scatter[grid](gradient, sources, sums, gradient.numel(), shape[2], block)
    return sums


@triton.jit(do_not_specialize=["width"])
def _maxima(
    cells: tl.tensor,
    bins: tl.tensor,
    pooled: tl.tensor,
    sources: tl.tensor,
    width: int,
    channels: tl.constexpr,
    size: tl.constexpr,
    training: tl.constexpr,
    block: tl.constexpr,
) -> None:
    own = tl.program_id(0)
    across = bins + (own // (size * size) * size + own % size) * 4
    down = bins + own // size * 4
    left, right = tl.load(across), tl.load(across + 2)
    top, bottom = tl.load(down + 1), tl.load(down + 3)
    lanes = tl.program_id(1) * block + tl.arange(0, block)
    best = tl.full([block], float("-inf"), tl.float32)
    source = tl.full([block], -1, tl.int32)
    for y in range(top, bottom):
        for cell in range(y * width + left, y * width + right):
            values = tl.load(cells + cell * channels + lanes, lanes < channels).to(tl.float32)
            if training:
                source = tl.where(values > best, cell, source)
            best = tl.maximum(values, best)
    place = own.to(tl.int64) * channels + lanes
    tl.store(pooled + place, tl.where((top < bottom) & (left < right), best, 0), lanes < channels)
    if training:
        tl.store(sources + place, source, lanes < channels)


@triton.jit
def _scatter(
    gradient: tl.tensor,
    sources: tl.tensor,
    sums: tl.tensor,
    count: int,
    channels: tl.constexpr,
    block: tl.constexpr,
) -> None:
    places = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    source = tl.load(sources + places, places < count, -1)
    values = tl.load(gradient + places, places < count).to(tl.float32)
    tl.atomic_add(sums + source * channels + places % channels, values, source >= 0, sem="relaxed")
