"""Signs, with no true boxes, that a class's boxes miss its objects."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from wsod2_d2.data.cache import Arrays
from wsod2_d2.data.images import Photo, bounded
from wsod2_d2.detector import Detector
from wsod2_d2.mining.rules import ConfidentDetections
from wsod2_d2.modeling.selection import Selection
from wsod2_d2.ops.boxes import Size, areas, pairwise_iou, rescale, to_pixels
from wsod2_d2.ops.sampling import evenly_spaced
from wsod2_d2.papers.first_boxes import mine_by_heat
from wsod2_d2.structures import Detections, Scored

_HIDDEN_A_CLASS = 5  # photos, since each takes a pass of the backbone
_HIDING_SIDE, _GREY = 800, 120
_INSTANCE_SHARE = 0.5  # of the top score: a box from here up is hidden too
_SURVIVING_SHARE = 0.7  # of the top score
_BORDER_MARGIN, _FULL_FRAME = 0.03, 0.85  # shares of a side, and of the area
_SAME_PLACE_IOU = 0.75
_DOUBTFUL_SHARE = 0.5  # of the photos
_DOUBTS = {
    "survives_hiding": "it is still found with its boxes hidden, so they may miss the object",
    "fills_frame": "its boxes fill the frame, so it may have learned the scene",
    "hugs_border": "its boxes hug the border, so it may have learned the surroundings",
    "stays_put": "its box is much the same in most photos, so it may not follow the object",
}


def examine(scored: Scored, size: Size, selection: Selection) -> Arrays:
    """The mining rule whose result a `Case` reads."""
    instances = ConfidentDetections(_INSTANCE_SHARE)(scored, size, selection)
    extra = {"instances": instances["boxes"], "tag_places": instances["tag_places"]}
    return mine_by_heat(scored, size, selection, threshold=0.5) | extra


@dataclass(frozen=True)
class Case:
    """One tag of one photo, and what the detector made of it."""

    photo: Photo
    label: int
    box: np.ndarray  # the top one
    score: float
    instances: np.ndarray  # [N, 4]: all the confident boxes
    meas: float
    heat: np.ndarray

    @classmethod
    def of(cls, path: str, tags: list[int], label: int, found: Arrays) -> "Case":
        place = tags.index(label)
        box, score, meas, heat = (
            found[k][place] for k in ("top_boxes", "top-score", "meas", "heat")
        )
        instances = found["instances"][found["tag_places"] == place]
        return cls(Photo(path), label, box, score, instances, meas, heat)

    def detection(self) -> Detections:
        return Detections(self.box[None], np.array([self.score]), np.array([self.label]))


def check_class(detector: Detector, cases: list[Case]) -> dict[str, Any]:
    """A detector that has learned the scene, or a part, still tags well. These signs show it."""
    boxes = np.array([rescale(case.box, case.photo.size, (1, 1)) for case in cases])
    sides_touched = (np.abs(boxes - [0, 0, 1, 1]) < _BORDER_MARGIN).sum(axis=1)
    full = areas(boxes) > _FULL_FRAME
    signs: dict[str, Any] = {
        "survives_hiding": [
            _survives_hiding(detector, case) for case in evenly_spaced(cases, _HIDDEN_A_CLASS)
        ],
        "fills_frame": full,
        "hugs_border": (sides_touched >= 3) & ~full,
        "stays_put": pairwise_iou(boxes, np.median(boxes, 0)[None]) > _SAME_PLACE_IOU,
    }
    shares = {sign: float(np.mean(seen)) for sign, seen in signs.items()}
    doubts = [_DOUBTS[sign] for sign, share in shares.items() if share >= _DOUBTFUL_SHARE]
    return shares | {"doubts": doubts}


def _survives_hiding(detector: Detector, case: Case) -> bool:
    """Grey out the top box, and any other instance. Is the class still found nearly as surely?"""
    size = bounded(case.photo.size, _HIDING_SIDE)
    pixels = case.photo.pixels(size)
    for x1, y1, x2, y2 in to_pixels(rescale(case.instances, case.photo.size, size), size):
        pixels[y1:y2, x1:x2] = _GREY
    after = detector.detect_in(Photo(pixels))
    return bool((after.scores[after.classes == case.label] > _SURVIVING_SHARE * case.score).any())
