"""ZLDN's first pseudo-boxes, mined from a WSDDN's scores, and how easy each was to find."""

import numpy as np

from wsod2_d2.data.cache import Arrays
from wsod2_d2.data.images import WORKING_SIDE, bounded
from wsod2_d2.drawing.heat import thumbnails
from wsod2_d2.mining.heat_maps import heat_map, hottest_box
from wsod2_d2.modeling.selection import Selection
from wsod2_d2.ops.boxes import Size, rescale
from wsod2_d2.papers.difficulty import mean_energy_accumulated
from wsod2_d2.structures import Scored


def mine_by_heat(scored: Scored, size: Size, selection: Selection, threshold: float) -> Arrays:
    """For each tag: the box of Eq. 7, mEAS, and what the diagnostics compare them with."""
    grid = bounded(size, WORKING_SIDE)
    heats = [
        heat_map(rescale(scored.boxes[:, column], size, grid), scores, grid)
        for column, scores in enumerate(scored.scores.T)
    ]
    return {
        "boxes": rescale(np.array([hottest_box(heat, threshold) for heat in heats]), grid, size),
        "meas": np.array([mean_energy_accumulated(scores) for scores in scored.scores.T]),
        "top-score": scored.scores.max(axis=0),
        "top_boxes": selection.top_boxes(scored),
        "heat": thumbnails(heats),
    }
