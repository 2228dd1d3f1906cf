"""From a few drawn boxes to pseudo-boxes on the other photos, with the help of their tags."""

import numpy as np

from wsod2_d2.data.cache import Arrays
from wsod2_d2.modeling.selection import nested
from wsod2_d2.ops.boxes import Size, areas, nms
from wsod2_d2.structures import Scored

# These were chosen on the unboxed training photos of benchmarks/domains.py's sets.
_NMS, _NESTED_FACTOR, _MOST_BOXES = 0.3, 0.5, 40
_KEPT_FROM = 0.3  # times the square root of the tag's best score, which is always kept
_TINY_SCORE = 1e-9


def given_tags(scored: Scored, tags: list[int]) -> Scored:
    """Each box's total score, shared among the photo's tags.

    A few boxes teach where objects end sooner than which class they are, and the tags know that.
    """
    scores, own = np.zeros_like(scored.scores), scored.scores[:, tags]
    shares = own / (own.sum(axis=1, keepdims=True) + _TINY_SCORE)
    scores[:, tags] = shares * scored.scores.sum(axis=1, keepdims=True)
    return Scored(scores, scored.boxes)


def confident_boxes(scored: Scored, tags: list[int]) -> Arrays:
    """`boxes` for each tag, their `scores`, and each one's place among the tags."""
    boxes, chosen = scored.boxes[:, 0], []
    for place, column in enumerate(given_tags(scored, tags).scores[:, tags].T):
        rows = nms(boxes, column, _NMS, _MOST_BOXES)
        scores = column[rows] * np.where(nested(boxes[rows], rows * 0), _NESTED_FACTOR, 1)
        floor = min(_KEPT_FROM * np.sqrt(scores[0]), scores[0])
        chosen += [(row, place) for row in rows[scores >= floor]]
    rows, places = np.array(chosen, np.int64).reshape(-1, 2).T
    return {"boxes": boxes[rows], "scores": scored.scores[rows].sum(axis=1), "tag_places": places}


def ellipse_masks(boxes: np.ndarray, grid: Size) -> np.ndarray:
    """[B, 4] in patches -> [B, H, W]: the inscribed ellipses, or else the nearest patch.

    A patch in several goes to the smallest box, which is more likely to be in front.
    """
    y, x = np.arange(grid[0])[:, None] + 0.5, np.arange(grid[1]) + 0.5
    owners = np.full(grid, -1)
    for index in np.argsort(-areas(boxes), kind="stable"):
        centre, sides = (
            (boxes[index, :2] + boxes[index, 2:]) / 2,
            boxes[index, 2:] - boxes[index, :2],
        )
        across, down = np.maximum(sides / 2, np.finfo(np.float32).eps)
        radii = ((x - centre[0]) / across) ** 2 + ((y - centre[1]) / down) ** 2
        owners[radii <= max(1, radii.min())] = index
    return owners == np.arange(len(boxes))[:, None, None]
