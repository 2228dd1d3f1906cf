"""Telling touching objects of one class apart, with no box to learn from.

A few directions of a self-supervised transformer's tokens say which object a patch belongs to: they
are nearly constant over an object, and follow where it lies. Fisher's discriminant finds them from
the heat maps' separate parts, most of which are single objects.
"""

from collections import defaultdict
from itertools import combinations

import numpy as np
import scipy.linalg
from scipy.cluster.hierarchy import fcluster, linkage

DIRECTIONS = 4
_FEWEST_PATCHES, _MOST_PATCHES = 4, 400  # of a part to learn from, and of a class to cluster
_SHRINKAGE = 0.3
_PLACE_WEIGHT = 4
_PAIRS_TO_TRUST = 300  # few pairs say more about those objects than about objects


class PartStatistics:
    """Scatter within parts, and between them. Tokens have `channels` values."""

    def __init__(self, channels: int) -> None:
        self._within, self._between = np.zeros((2, channels, channels))
        self._pairs = 0
        self._by_class: dict[int, list[np.ndarray]] = defaultdict(list)

    def add(self, tokens: np.ndarray, masks: np.ndarray, label: int) -> None:
        """One photo's [H, W, D] tokens, and the [N, H, W] parts of one class in it."""
        means = []
        for mask in masks[masks.sum(axis=(1, 2)) >= _FEWEST_PATCHES]:
            own = tokens[mask].astype(np.float32)
            means.append(own.mean(axis=0))
            spread = own[:: -(-len(own) // 32)] - means[-1]
            self._within += spread.T @ spread / len(spread)
            y, x = (np.argwhere(mask).mean(axis=0) + 0.5) / mask.shape * 2 - 1
            cubic = [x**i * y**j for i in range(4) for j in range(4 - i) if i + j]
            self._by_class[label].append(np.concatenate([means[-1], cubic]))
        gaps = np.reshape([a - b for a, b in combinations(means, 2)], (-1, tokens.shape[2]))
        self._between += gaps.T @ gaps
        self._pairs += len(gaps)

    def directions(self) -> np.ndarray:
        """[D, DIRECTIONS], scaled so that a part's patches spread by about 1 along each."""
        channels = len(self._within)
        if not self._within.any():
            return np.zeros((channels, DIRECTIONS), np.float32)
        rows = np.vstack([own - np.mean(own, axis=0) for own in self._by_class.values()])
        means, places = rows[:, :channels], rows[:, channels:]
        # What a cubic in its centre explains of a part's mean. This needs no photo with two parts.
        by_place = scipy.linalg.orth(places).T @ means
        between = self._between / (self._pairs + _PAIRS_TO_TRUST)
        between += _PLACE_WEIGHT * by_place.T @ by_place / len(rows)
        within = self._within / len(rows)
        within += _SHRINKAGE * within.diagonal().mean() * np.eye(channels)
        return scipy.linalg.eigh(between, within)[1][:, -DIRECTIONS:].astype(np.float32)


def instance_centres(points: np.ndarray, distance: float, min_share: float) -> np.ndarray:
    """[N, K] -> the means of the clusters that are `distance` apart on average, less tiny ones."""
    points = points[:: -(-len(points) // _MOST_PATCHES)]
    if len(points) < 2:
        return points
    labels = fcluster(linkage(points, "average"), distance, "distance")
    sizes = np.bincount(labels)
    kept = np.flatnonzero(sizes >= np.clip(min_share * sizes.max(), 2, sizes.max()))
    return np.stack([points[labels == label].mean(axis=0) for label in kept])
