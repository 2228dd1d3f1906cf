"""Where to cut each class's heat maps, by bottom-up evidence: the tokens' contrast across the cut.

Where classes share most of their looks, as playing cards do, heat gathers on the telling part, and
one threshold for all would cut inside the object.
"""

import cv2
import numpy as np

LEVELS = np.linspace(0.1, 0.5, 17)


class EdgeContrasts:
    def __init__(self, classes: int) -> None:
        self._sums, self._counts = np.zeros((2, classes, len(LEVELS)))

    def add(self, tokens: np.ndarray, heats: list[np.ndarray], labels: list[int]) -> None:
        """One photo's [H, W, D] tokens, and its tags' maps: any size, with peaks of 1."""
        units = tokens / (np.linalg.norm(tokens, axis=2, keepdims=True) + 1e-6)
        gaps = 1 - np.concatenate([np.einsum("...d,...d", *pair).ravel() for pair in _pairs(units)])
        for label, heat in zip(labels, heats, strict=True):
            coarse = cv2.resize(heat, tokens.shape[1::-1], interpolation=cv2.INTER_AREA)
            hot = coarse[..., None] >= LEVELS
            cut = np.vstack([(a ^ b).reshape(-1, len(LEVELS)) for a, b in _pairs(hot)])
            self._sums[label] += gaps @ cut / cut.sum(axis=0).clip(min=1)
            self._counts[label] += cut.any(axis=0)

    def sharpest(self) -> np.ndarray:
        """[C]: the level whose cuts part the least alike neighbours; with no cuts, the highest."""
        means = self._sums / self._counts.clip(min=1)
        return LEVELS[::-1][means[:, ::-1].argmax(axis=1)]


def _pairs(grid: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    return [(grid[1:], grid[:-1]), (grid[:, 1:], grid[:, :-1])]
