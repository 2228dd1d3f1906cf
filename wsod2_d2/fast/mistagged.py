"""Finding wrong tags: a photo is judged by a classifier that has learned from all the others.

Ridge regression on the photos' mean tokens gives every such leave-one-out score at once.
Shapes: N photos, C classes.
"""

from collections.abc import Sequence

import numpy as np
import scipy.linalg
import scipy.sparse

_RIDGE = 2.0  # for directions of length 1
# A tag is wrong where it scores under the first, and a class that the photo lacks over the second.
_UNLIKELY, _LIKELY = 0.3, 0.5
# A class is judged only if its photos' mean score reaches this: it is then not rare or tiny.
_RECOGNISED = 0.45
_CHUNK = 4096  # photos whose [N, C] scores are held at once


class LeaveOneOut:
    """Ridge regression from [N, D] features to sparse [N, C] targets."""

    def __init__(self, features: np.ndarray, targets: scipy.sparse.csr_array) -> None:
        gram = features.T @ features + _RIDGE * np.eye(features.shape[1])
        solved = scipy.linalg.solve(gram, features.T, assume_a="pos").T
        self._features, self._targets = features, targets
        self._weights = (targets.T @ solved).T
        self._leverages = (solved * features).sum(axis=1, keepdims=True)

    def scores(self, rows: slice) -> np.ndarray:
        """Each photo's, from the regression without it."""
        fitted, own = self._features[rows] @ self._weights, self._leverages[rows]
        return (fitted - own * self._targets[rows].toarray()) / (1 - own)


def mistagged(means: np.ndarray, tags: Sequence[list[int]], classes: int) -> dict[int, int]:
    """By the index of each photo with a wrong tag, the class that it looks like instead.

    `means` are the [N, D] mean tokens. Class C stands for a photo with no tag.
    """
    centred = means - means.mean(axis=0, dtype=float)
    directions = centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(min=1e-9)
    rows, labels = np.array([(i, tag) for i, own in enumerate(tags) for tag in own or [classes]]).T
    targets = scipy.sparse.csr_array((np.ones(len(rows)), (rows, labels)), (len(tags), classes + 1))
    regression = LeaveOneOut(np.column_stack([directions, np.ones(len(tags))]), targets)
    chunks = [slice(start, start + _CHUNK) for start in range(0, len(tags), _CHUNK)]
    margins = [targets[x].multiply(regression.scores(x) - _RECOGNISED).sum(axis=0) for x in chunks]
    judged, found = np.sum(margins, axis=0) > 0, {}
    for chunk in chunks:
        scores, tagged = regression.scores(chunk), targets[chunk].toarray() > 0
        rivals = np.where(tagged, 0, scores)
        is_wrong = (tagged & judged & (scores < _UNLIKELY)).any(axis=1)
        for row in np.flatnonzero(is_wrong & (rivals.max(axis=1) > _LIKELY)).tolist():
            found[chunk.start + row] = int(rivals[row].argmax())
    return found
