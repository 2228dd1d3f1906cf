"""How easy an object is to localise (ZLDN, Eq. 4 to 6), and the folds that follow from it."""

import numpy as np

from wsod2_d2.ops.boxes import best_first

# A level counts as reached this close below it, so that rounding cannot decide t = 1, or a tie.
TOLERANCE = 1e-9
_LEVELS = np.linspace(0, 1, 11)


def mean_energy_accumulated(scores: np.ndarray) -> float:
    """mEAS of one class's [R] region scores: 1 if one region holds them all, 0 if all are zero."""
    accumulated = np.sort(scores.astype(np.float64))[::-1].cumsum()
    if not len(scores) or accumulated[-1] <= 0:
        return 0.0
    accumulated /= accumulated[-1]
    reached = np.searchsorted(accumulated, _LEVELS - TOLERANCE)
    return float(np.mean(accumulated[reached] / (reached + 1)))


def split_into_folds(ease: np.ndarray, classes: np.ndarray, count: int) -> np.ndarray:
    """The fold, from 1, of each (image, class) pair: equal parts of each class, easiest first."""
    folds = np.empty(len(ease), np.int64)
    order = best_first(ease)
    for label in np.unique(classes):
        for fold, part in enumerate(np.array_split(order[classes[order] == label], count), 1):
            folds[part] = fold
    return folds
