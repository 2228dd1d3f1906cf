"""Proposals from the tokens alone: hierarchical grouping, in operations that ONNX has.

Greedy grouping merges one pair at a time. Here many pairs merge at once, as in Borůvka's
algorithm, so a fixed number of rounds of tensor operations builds the hierarchy.
Boxes are measured in patches. Shapes: P patches, S segments.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from wsod2_d2.ops.boxes import areas

# Each power gives a hierarchy. Merging sizes a and b costs (1 - cosine) (ab / (a + b)) ** power.
_SIZE_POWERS = (0.25, 1.0)
_ROUNDS = 16  # each leaves about 0.6 of the segments, which is enough for 8,000 patches
_LONGEST_CHAIN_LOG2 = 3  # of segments that merge in one round; a longer chain is cut
_TIE_BREAK = 1e-3  # between equal tokens, the smaller segments merge first
_FAR = 1e9
_CORNER_SIGNS = (1, 1, -1, -1)  # so that the box around several is their minimum


class _Segments(NamedTuple):
    sums: Tensor  # [S, D] of the patches' unit-length tokens
    sizes: Tensor  # [S]
    corners: Tensor  # [S, 4]: boxes, times _CORNER_SIGNS
    neighbours: Tensor  # [2, E]: pairs of segments that touch, both ways round

    def merged(self, parents: Tensor) -> tuple["_Segments", Tensor]:
        """Those with one parent become one. Also gives which of the results have grown."""
        roots, labels = torch.unique(parents, return_inverse=True)

        def reduced(rows: Tensor, how: str, start: float) -> Tensor:
            out = rows.new_full((roots.shape[0], rows.shape[1]), start)
            return out.scatter_reduce(0, labels[:, None].expand_as(rows), rows, how)

        counted = torch.stack([self.sizes, torch.ones_like(self.sizes)], dim=1)
        sizes, members = reduced(counted, "sum", 0).unbind(dim=1)
        sums, corners = reduced(self.sums, "sum", 0), reduced(self.corners, "amin", _FAR)
        pairs = labels[self.neighbours]
        return _Segments(sums, sizes, corners, pairs[:, pairs[0] != pairs[1]]), members > 1


def patch_regions(tokens: Tensor, count: int) -> Tensor:
    """[H, W, D] float32 tokens -> at most `count` distinct boxes, largest first."""
    directions = functional.normalize(tokens, dim=2)
    start, _ = _patches(directions).merged(_superpixels(directions))
    found = [start.corners.amin(dim=0, keepdim=True)]
    for power in _SIZE_POWERS:
        segments = start
        for _ in range(_ROUNDS):
            if not torch.jit.is_tracing() and len(segments.sizes) == 1:
                break  # a graph needs every round, since another photo may
            segments, grown = segments.merged(_parents(segments, power))
            found.append(segments.corners[grown])
    boxes = torch.unique(torch.cat(found), dim=0) * tokens.new_tensor(_CORNER_SIGNS)
    return boxes[areas(boxes).argsort(descending=True)[:count]]


def _patches(directions: Tensor) -> _Segments:
    height, width, _ = directions.shape
    index = torch.arange(height * width)
    x, y, grid = index % width, index // width, index.view(height, width)
    first = torch.cat([grid[1:].flatten(), grid[:, 1:].flatten()])
    second = torch.cat([grid[:-1].flatten(), grid[:, :-1].flatten()])
    neighbours = torch.stack([torch.cat([first, second]), torch.cat([second, first])])
    corners = torch.stack([x, y, -x - 1, -y - 1], dim=1).float()
    return _Segments(directions.flatten(0, 1), torch.ones_like(corners[:, 0]), corners, neighbours)


def _superpixels(directions: Tensor) -> Tensor:
    """[P]: every second patch each way is a seed, and each patch joins the likest beside it."""
    height, width, _ = directions.shape
    index, flat = torch.arange(height * width), directions.flatten(0, 1)

    def seeds_near(place: Tensor, side: int) -> list[Tensor]:
        return [place // 2 * 2, (place + 1).clamp(max=side - 1) // 2 * 2]

    rows, columns = seeds_near(index // width, height), seeds_near(index % width, width)
    seeds = torch.stack([row * width + column for row in rows for column in columns], dim=1)
    likeness = torch.stack([(flat.index_select(0, seeds[:, i]) * flat).sum(1) for i in range(4)], 1)
    return seeds.gather(1, likeness.argmax(dim=1, keepdim=True))[:, 0]


def _parents(segments: _Segments, power: float) -> Tensor:
    """[S]: the half of the segments that can merge most cheaply join their best neighbours."""
    (first, second), sizes = segments.neighbours.unbind(), segments.sizes
    means, count = functional.normalize(segments.sums, dim=1), sizes.shape[0]
    places, own = first * count + second, torch.arange(count)
    cosines = (means @ means.T).flatten()
    joint_sizes = sizes[first] * sizes[second] / (sizes[first] + sizes[second])
    edge_costs = (1 + _TIE_BREAK - cosines[places]) * joint_sizes**power
    costs = torch.full_like(cosines, _FAR).scatter(0, places, edge_costs)
    cost, best = costs.view(count, count).min(dim=1)
    cheap = cost <= cost.sort().values[(count - 1) // 2]
    stays = (best[best] == own) & (own < best)  # of two that chose each other, one is the root
    parents = torch.where(cheap & ~stays, best, own)
    for _ in range(_LONGEST_CHAIN_LOG2):
        parents = parents[parents]
    return parents
