"""Hierarchical grouping of segments: Algorithm 1 of Uijlings et al. (2013)."""

import numpy as np
from numba import njit


@njit(cache=True, nogil=True)
def neighbouring_pairs(labels: np.ndarray) -> np.ndarray:
    """[E, 2]: the pairs of segments that touch."""
    height, width = labels.shape
    count = labels.max() + 1
    touching = np.zeros((count, count), np.bool_)
    for y in range(height):
        for x in range(width):
            here = labels[y, x]
            for there in (labels[y, max(x - 1, 0)], labels[max(y - 1, 0), x]):
                if here != there:
                    touching[min(here, there), max(here, there)] = True
    return np.argwhere(touching)


@njit(cache=True, nogil=True)
def segment_histograms(labels: np.ndarray, bins: np.ndarray, bin_count: int) -> np.ndarray:
    """[S, bin_count], each row summing to 1, from each pixel's bins [H, W, B].

    `bins` may cover every second pixel, or fewer: it is spread evenly over `labels`.
    """
    height, width, depth = bins.shape
    columns = np.arange(width) * labels.shape[1] // width
    counts = np.zeros((labels.max() + 1, bin_count), np.float32)
    for y in range(height):
        row = labels[y * labels.shape[0] // height]
        for x in range(width):
            label = row[columns[x]]
            for b in range(depth):
                counts[label, bins[y, x, b]] += 1
    for histogram in counts:
        histogram /= max(histogram.sum(), 1)
    return counts


@njit(cache=True, nogil=True, fastmath=True)
def _similarity(
    boxes: np.ndarray,
    sizes: np.ndarray,
    descriptors: np.ndarray,
    size_power: float,
    a: int,
    b: int,
    pixels: int,
) -> float:
    if size_power >= 0:
        dot = first = second = np.float32(0)
        for i in range(descriptors.shape[1]):
            dot += descriptors[a, i] * descriptors[b, i]
            first += descriptors[a, i] * descriptors[a, i]
            second += descriptors[b, i] * descriptors[b, i]
        cosine = dot / np.sqrt(first * second + 1e-12)
        return (cosine - 1) * (sizes[a] * sizes[b] / (sizes[a] + sizes[b])) ** size_power
    shared = np.float32(0)
    for i in range(descriptors.shape[1]):
        shared += min(descriptors[a, i], descriptors[b, i])
    width = max(boxes[a, 2], boxes[b, 2]) - min(boxes[a, 0], boxes[b, 0])
    height = max(boxes[a, 3], boxes[b, 3]) - min(boxes[a, 1], boxes[b, 1])
    size = 1 - (sizes[a] + sizes[b]) / pixels
    fill = 1 - (width * height - sizes[a] - sizes[b]) / pixels
    return shared + size + fill


@njit(cache=True, nogil=True)
def group(
    boxes: np.ndarray,
    sizes: np.ndarray,
    descriptors: np.ndarray,
    pairs: np.ndarray,
    size_power: float = -1.0,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Merge the most similar neighbours until one region is left.

    By default `descriptors` are histograms, compared by Eq. 6: their intersection, plus size and
    fill terms. With a `size_power` they are mean features, and a merge of sizes a and b costs
    (1 - cosine) (ab / (a + b)) ** size_power.

    Returns the box, size and parent of all 2S - 1 regions. The last is its own parent.
    """
    leaves, pixels = len(sizes), sizes.sum()
    boxes = np.concatenate((boxes, boxes[1:]))
    sizes = np.concatenate((sizes, sizes[1:]))
    descriptors = np.concatenate((descriptors, descriptors[1:]))
    parents = np.arange(len(sizes))
    ends, other_ends = pairs[:, 0].copy(), pairs[:, 1].copy()
    live = len(pairs)
    similarities = np.empty(live)
    for e in range(live):
        similarities[e] = _similarity(
            boxes, sizes, descriptors, size_power, ends[e], other_ends[e], pixels
        )
    linked_to = np.full(len(sizes), -1)

    for new in range(leaves, len(sizes)):
        best = similarities[:live].argmax()
        a, b = ends[best], other_ends[best]
        parents[a] = parents[b] = new
        sizes[new] = sizes[a] + sizes[b]
        for i in range(2):
            boxes[new, i] = min(boxes[a, i], boxes[b, i])
            boxes[new, i + 2] = max(boxes[a, i + 2], boxes[b, i + 2])
        share = np.float32(sizes[a] / sizes[new])
        for i in range(descriptors.shape[1]):
            descriptors[new, i] = descriptors[b, i] + share * (
                descriptors[a, i] - descriptors[b, i]
            )

        linked_to[new] = new
        for e in range(live - 1, -1, -1):
            if ends[e] != a and ends[e] != b and other_ends[e] != a and other_ends[e] != b:
                continue
            neighbour = parents[ends[e]] + parents[other_ends[e]] - new
            if linked_to[neighbour] == new:
                live -= 1
                ends[e], other_ends[e] = ends[live], other_ends[live]
                similarities[e] = similarities[live]
            else:
                linked_to[neighbour] = new
                ends[e], other_ends[e] = neighbour, new
                similarities[e] = _similarity(
                    boxes, sizes, descriptors, size_power, neighbour, new, pixels
                )
    return boxes, sizes, parents
