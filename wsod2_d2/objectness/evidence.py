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
    proposals: np.ndarray  # in the original's pixels; their best sets an unbounded cue's 1

    def __call__(self, boxes: np.ndarray) -> np.ndarray:
        original = self.view.undo(boxes)
        scores = [self._measure(cue, original) / unit for cue, unit in self._cues]
        return np.clip(scores, 0, 1).mean(axis=0)

    @functools.cached_property
    def _cues(self) -> list[tuple[Cue, float]]:
        cues = [CUES[name](maps) for name, maps in self.maps.items()]
        return [
            (cue, 1 if cue.bounded else self._measure(cue, self.proposals).max(initial=0) or 1)
            for cue in cues
        ]

    def _measure(self, cue: Cue, boxes: np.ndarray) -> np.ndarray:
        return cue.measure(to_pixels(rescale(boxes, self.view.original, cue.size), cue.size))
