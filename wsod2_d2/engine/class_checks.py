"""Signs, with no true boxes, that a class's boxes miss its objects."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from wsod2_d2.data.cache import Arrays
from wsod2_d2.data.images import Photo, bounded
from wsod2_d2.data.records import Record
from wsod2_d2.detector import Detector
from wsod2_d2.ops.boxes import areas, pairwise_iou, rescale, to_pixels

_HIDDEN_A_CLASS = 5


@dataclass(frozen=True)
class Case:
    """One tag of one photo, and what the detector made of it."""

    record: Record
    label: int
    found: Arrays | None = None

    def __getitem__(self, key: str) -> Any:
        assert self.found is not None
        return self.found[key][self.record["tags"].index(self.label)]

    @property
    def photo(self) -> Photo:
        return Photo(self.record["file_name"])

    def instances(self) -> np.ndarray:
        assert self.found is not None
        own = self.found["tag_places"] == self.record["tags"].index(self.label)
        return self.found["instances"][own]

    def detection(self) -> Arrays:
        box, score = self["top_boxes"], self["top-score"]
        return {"boxes": box[None], "scores": score[None], "classes": np.array([self.label])}


def spread(items: Sequence[Case], count: int) -> list[Case]:
    return [items[i] for i in np.linspace(0, len(items) - 1, min(count, len(items))).astype(int)]


def check_class(detector: Detector, cases: list[Case]) -> dict[str, Any]:
    """A detector that has learned the scene, or a part, still tags well. These signs show it."""
    frames = np.array([rescale(case["top_boxes"], case.photo.size, (1, 1)) for case in cases])
    sides_touched = (np.abs(frames - [0, 0, 1, 1]) < 0.03).sum(axis=1)
    hidden = map(partial(_survives_hiding, detector), spread(cases, _HIDDEN_A_CLASS))
    shares = {
        "survives_hiding": float(np.mean(list(hidden))),
        "fills_frame": float(np.mean(areas(frames) > 0.85)),
        "hugs_border": float(np.mean((sides_touched >= 3) & (areas(frames) <= 0.85))),
        "stays_put": float(np.mean(pairwise_iou(frames, np.median(frames, 0)[None]) > 0.75)),
    }
    meanings = (
        "it is still found with its boxes hidden, so they may miss the object",
        "its boxes fill the frame, so it may have learned the scene",
        "its boxes hug the border, so it may have learned the surroundings",
        "its box is much the same in most photos, so it may not follow the object",
    )
    doubts = [text for text, share in zip(meanings, shares.values(), strict=True) if share >= 0.5]
    return shares | {"doubts": doubts}


@torch.no_grad()
def _survives_hiding(detector: Detector, case: Case) -> bool:
    """Grey out the top box, and any other instance. Is the class still found nearly as surely?"""
    size = bounded(case.photo.size, 800)
    pixels, score = case.photo.pixels(size), case["top-score"]
    boxes = rescale(case.instances(), case.photo.size, size)
    for x1, y1, x2, y2 in to_pixels(boxes, size):
        pixels[y1:y2, x1:x2] = 120
    after = detector.detect(Photo(pixels), 0)
    return bool((after.scores[after.pred_classes == case.label] > 0.7 * score).any())
