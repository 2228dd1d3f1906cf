"""The proposal files of other programs: their structures, and what their corners mean."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from wsod2_d2.errors import UserError
from wsod2_d2.proposals.matlab import mat_loader
from wsod2_d2.proposals.unpickling import load_plain


class Corners(NamedTuple):
    """`row @ matrix + shift` is x1 y1 x2 y2, 0-based, with exclusive maxima."""

    matrix: np.ndarray
    shift: tuple[int, int, int, int] = (0, 0, 0, 0)


EXCLUSIVE = Corners(np.eye(4))
_INCLUSIVE = Corners(np.eye(4), (0, 0, 1, 1))
_MATLAB = Corners(np.eye(4)[[1, 0, 3, 2]], (-1, -1, 0, 0))  # y first, 1-based, inclusive
_BOX_MODES = {0: EXCLUSIVE, 1: Corners(np.eye(4) + np.eye(4, k=2))}  # Detectron2's XYXY and XYWH


class Stored(NamedTuple):
    """A file's lists, with an item a photo, as yet unchecked."""

    corners: Corners
    boxes: list[Any]
    scores: list[Any] | None = None
    ids: list[Any] | None = None  # without them, the photos are in their data set's order


@contextmanager
def parsing(path: Path) -> Iterator[None]:
    try:
        yield
    # Damage can surface from these parsers as almost any exception.
    except Exception as error:
        cause = str(error) or type(error).__name__
        raise UserError(f"{path}: cannot be read as proposals ({cause})") from None


def read_mats(paths: Iterable[Path]) -> Iterator[Stored]:
    with mat_loader() as load:
        for path in paths:
            yield _read_mat(path, load)


def _read_mat(path: Path, load: Callable[[Path], dict[str, Any]]) -> Stored:
    with parsing(path):
        content = load(path)
        if "boxes" not in content:
            raise ValueError("it has no variable called boxes")
        boxes, scores = content["boxes"], content.get("boxScores", content.get("scores"))
        if boxes.dtype != object:
            # One photo's: MCG's have scores, and those of Fast R-CNN's demo have none.
            if scores is None:
                return Stored(_INCLUSIVE, [boxes])
            return Stored(_MATLAB, [boxes], [scores])
        images = content.get("images")
        ids = None if images is None else [np.asarray(name).item() for name in images.flat]
        return Stored(_MATLAB, list(boxes.flat), None if scores is None else list(scores.flat), ids)


def read_pickle(path: Path) -> Stored:
    with parsing(path), path.open("rb") as file:
        content = load_plain(file)
        if isinstance(content, list):  # mmdetection's
            return Stored(EXCLUSIVE, content)
        if not isinstance(content, dict) or "boxes" not in content:
            raise ValueError("expected a list of arrays, or a dictionary with boxes")
        corners = _INCLUSIVE
        if "objectness_logits" in content or "bbox_mode" in content:
            if (mode := content.get("bbox_mode", 0)) not in _BOX_MODES:
                raise ValueError(f"bbox_mode {mode} is neither XYXY_ABS nor XYWH_ABS")
            corners = _BOX_MODES[mode]
        scores = content.get("objectness_logits", content.get("scores"))
        ids = content.get("ids", content.get("indexes"))
        scores, ids = (None if items is None else list(items) for items in (scores, ids))
        return Stored(corners, list(content["boxes"]), scores, ids)
