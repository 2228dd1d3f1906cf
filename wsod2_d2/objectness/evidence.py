"""O_bu for one training sample."""

import functools
from dataclasses import dataclass

import numpy as np

from wsod2_d2.objectness.colour_contrast import ColourContrast
from wsod2_d2.objectness.edge_density import EdgeDensity
from wsod2_d2.objectness.integral import Cue, Maps
from wsod2_d2.objectness.saliency import Saliency
from wsod2_d2.objectness.straddling import Straddling
from wsod2_d2.ops.boxes import View, rescale, to_pixels

CUES: dict[str, type[Cue]] = {
    "straddling": Straddling,
    "colour-contrast": ColourContrast,
    "edge-density": EdgeDensity,
    "saliency": Saliency,
}


@dataclass
class Evidence:
    """Scores any box of a view by the mean of some cues, measured on the original photo."""

    maps: dict[str, Maps]  # by cue name
    view: View

    def __call__(self, boxes: np.ndarray, proposals: np.ndarray) -> np.ndarray:
        """Both are in the view's pixels. An unbounded cue is 1 at its best among `proposals`."""
        scores = []
        for cue in self._cues:
            unit = 1 if cue.bounded else self._measure(cue, proposals).max(initial=0) or 1
            scores.append(self._measure(cue, boxes) / unit)
        return np.clip(scores, 0, 1).mean(axis=0)

    @functools.cached_property
    def _cues(self) -> list[Cue]:
        return [CUES[name](maps) for name, maps in self.maps.items()]

    def _measure(self, cue: Cue, boxes: np.ndarray) -> np.ndarray:
        on_grid = rescale(self.view.undo(boxes), self.view.original, cue.size)
        return cue.measure(to_pixels(on_grid, cue.size))
