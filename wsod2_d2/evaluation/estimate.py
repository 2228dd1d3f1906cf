"""What a few drawn boxes say of each class's accuracy, and which classes need more of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wsod2_d2.data.records import Record, TaggedDataset
from wsod2_d2.evaluation.evaluator import score
from wsod2_d2.structures import Detections

ENOUGH_PHOTOS = 5  # boxed, of a class; an estimate from fewer says little
GOOD_AP = 50


def aps_on_drawn(
    records: Sequence[Record], classes: list[str], found: Sequence[Detections]
) -> dict[str, float | None]:
    """Each class's AP against the `drawn` boxes of `records`."""
    numbered = [record | {"image_id": index} for index, record in enumerate(records)]
    truth = dict(enumerate(record["drawn"] for record in records))
    result = score(TaggedDataset("drawn", classes, numbered, truth), classes, found)
    return {name: scores["AP"] for name, scores in result["per_class"].items()}


def estimate_of(
    classes: list[str], boxed_photos: np.ndarray, aps: dict[str, float | None]
) -> dict[str, dict[str, Any]]:
    """What a run's estimate.json holds."""
    return {
        name: {
            "boxed_photos": count,
            "AP": aps.get(name),
            "needs_more": needs_more(count, aps.get(name)),
        }
        for name, count in zip(classes, boxed_photos.tolist(), strict=True)
    }


def needs_more(boxed_photos: int, ap: float | None) -> bool:
    return boxed_photos < ENOUGH_PHOTOS or (ap is not None and ap < GOOD_AP)
