"""Each class's threshold: the one at which its masks' edges follow the strongest feature contrast.

Where classes share most of their looks, as playing cards do, heat gathers on the telling part, and
one threshold for all classes would cut inside the object.
"""

import cv2
import numpy as np

CANDIDATES = np.linspace(0.1, 0.5, 17)  # shares of a heat map's peak


class EdgeContrasts:
    """For each class and candidate threshold, the mean contrast across the mask's edge."""

    def __init__(self, classes: int) -> None:
        self._sums, self._counts = np.zeros((2, classes, len(CANDIDATES)))

    def add(self, tokens: np.ndarray, heats: list[np.ndarray], labels: list[int]) -> None:
        """One photo's [H, W, D] tokens, and its tags' maps: any size, with peaks of 1."""
        units = tokens / (np.linalg.norm(tokens, axis=2, keepdims=True) + 1e-6)
        cosines = [np.einsum("...d,...d", a, b).ravel() for a, b in _neighbours(units)]
        contrasts = 1 - np.concatenate(cosines)
        for label, heat in zip(labels, heats, strict=True):
            coarse = cv2.resize(heat, tokens.shape[1::-1], interpolation=cv2.INTER_AREA)
            hot = coarse[..., None] >= CANDIDATES
            on_edge = np.vstack([(a ^ b).reshape(-1, len(CANDIDATES)) for a, b in _neighbours(hot)])
            self._sums[label] += contrasts @ on_edge / on_edge.sum(axis=0).clip(min=1)
            self._counts[label] += on_edge.any(axis=0)

    def sharpest(self) -> np.ndarray:
        """[C]: the candidate with the most contrast. Of equal ones, the highest."""
        means = self._sums / self._counts.clip(min=1)
        return CANDIDATES[::-1][means[:, ::-1].argmax(axis=1)]


def _neighbours(grid: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each patch beside the one above it, and beside the one to its left."""
    return [(grid[1:], grid[:-1]), (grid[:, 1:], grid[:, :-1])]
