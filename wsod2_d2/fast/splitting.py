"""Telling touching objects of one class apart, with no box to learn from.

A few directions of a self-supervised transformer's tokens are an instance embedding: they are
nearly constant over one object, and differ between objects with their positions. Fisher's
discriminant finds them from the heat maps' components, most of which are single objects.
"""

from collections import defaultdict
from itertools import combinations

import numpy as np
import scipy.linalg
from scipy.cluster.hierarchy import fcluster, linkage

from wsod2_d2.ops.sampling import at_most

DIRECTIONS = 4
_FEWEST_PATCHES = 4  # a smaller component says little about the spread within an object
_SCATTER_PATCHES = 32  # of a component: enough for its scatter, and cheap
_CLUSTERED_PATCHES = 400  # of a class in a photo, since linkage is quadratic in them
_SMALLEST_CLUSTER = 2  # patches
_SHRINKAGE = 0.3  # towards the identity, since a few hundred photos cannot fix D x D values
_POSITION_DEGREE = 3  # of the polynomial in a component's centre
_POSITION_WEIGHT = 4  # of what position explains, against the scatter between pairs
_PAIRS_TO_TRUST = 300  # fewer pairs say more about those objects than about objects in general


class ComponentScatter:
    """The tokens' scatter within components, and between them."""

    def __init__(self, channels: int) -> None:
        self._within, self._between = np.zeros((2, channels, channels))
        self._pairs = 0
        # A row for each component: its mean token, then the powers of its centre's coordinates.
        self._rows_by_class: dict[int, list[np.ndarray]] = defaultdict(list)

    def add(self, tokens: np.ndarray, masks: np.ndarray, label: int) -> None:
        """One photo's [H, W, D] tokens, and the [K, H, W] components of one class in it."""
        means = []
        for mask in masks[masks.sum(axis=(1, 2)) >= _FEWEST_PATCHES]:
            own = tokens[mask].astype(np.float32)
            means.append(own.mean(axis=0))
            spread = at_most(own, _SCATTER_PATCHES) - means[-1]
            self._within += spread.T @ spread / len(spread)
            self._rows_by_class[label].append(np.concatenate([means[-1], _position_terms(mask)]))
        gaps = np.reshape([a - b for a, b in combinations(means, 2)], (-1, tokens.shape[2]))
        self._between += gaps.T @ gaps
        self._pairs += len(gaps)

    def directions(self) -> np.ndarray:
        """[D, DIRECTIONS], scaled so that an object's patches spread by about 1 along each."""
        channels = len(self._within)
        if not self._within.any():
            return np.zeros((channels, DIRECTIONS), np.float32)
        rows = np.vstack([own - np.mean(own, axis=0) for own in self._rows_by_class.values()])
        means, positions = rows[:, :channels], rows[:, channels:]
        # The part of the mean tokens that position explains. This needs no photo with two objects.
        by_position = scipy.linalg.orth(positions).T @ means
        between = self._between / (self._pairs + _PAIRS_TO_TRUST)
        between += _POSITION_WEIGHT * by_position.T @ by_position / len(rows)
        within = self._within / len(rows)
        within += _SHRINKAGE * within.diagonal().mean() * np.eye(channels)
        _, eigenvectors = scipy.linalg.eigh(between, within)
        return eigenvectors[:, -DIRECTIONS:].astype(np.float32)


def _position_terms(mask: np.ndarray) -> list[float]:
    """The monomials of a mask's centre, which runs from -1 to 1 across the photo."""
    y, x = (np.argwhere(mask).mean(axis=0) + 0.5) / mask.shape * 2 - 1
    powers = range(_POSITION_DEGREE + 1)
    return [x**i * y**j for i in powers for j in powers if 0 < i + j <= _POSITION_DEGREE]


def instance_centres(embeddings: np.ndarray, distance: float, min_share: float) -> np.ndarray:
    """[P, K] -> the means of the clusters that are `distance` apart on average, less tiny ones."""
    embeddings = at_most(embeddings, _CLUSTERED_PATCHES)
    if len(embeddings) < 2:
        return embeddings
    labels = fcluster(linkage(embeddings, "average"), distance, "distance")
    sizes = np.bincount(labels)
    smallest = np.clip(min_share * sizes.max(), _SMALLEST_CLUSTER, sizes.max())
    kept = np.flatnonzero(sizes >= smallest)
    return np.stack([embeddings[labels == label].mean(axis=0) for label in kept])
