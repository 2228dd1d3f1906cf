"""ZLDN's diagnostics: its Tables 1 and 3, and Figure 3."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from wsod2_d2.data.cache import Arrays
from wsod2_d2.data.images import Photo
from wsod2_d2.data.records import Record, TrueBoxes
from wsod2_d2.drawing.heat import HeatExample, sheet_of_extremes
from wsod2_d2.evaluation.evaluator import mean_percent, percent
from wsod2_d2.evaluation.localisation import corloc
from wsod2_d2.structures import Detections
from wsod2_d2.tables import table


def diagnose(
    classes: list[str],
    rounds: Sequence[Sequence[Record]],
    mined: Sequence[Arrays],
    truth: Sequence[TrueBoxes | None],
) -> dict[str, Any]:
    """`rounds[k]` holds the records after model k relocalised, and `rounds[0]` as first mined."""
    records, count = rounds[0], len(classes)

    def located(boxes: Iterable[np.ndarray], fold: int | None = None) -> list[float | None]:
        pairs = (
            (box, label, objects)
            for found, record, objects in zip(boxes, records, truth, strict=True)
            for box, label, own in zip(found, record["tags"], record["mined"].folds, strict=True)
            if objects and label in objects.tags and fold in (None, own)
        )
        return corloc(pairs, count)

    labels = np.concatenate([record["tags"] for record in records])
    meas = np.concatenate([found["meas"] for found in mined])
    by_class = (np.bincount(labels, meas, count) / np.bincount(labels, minlength=count)).tolist()
    top, heat = (located(found[key] for found in mined) for key in ("top_boxes", "boxes"))
    folds = []
    for fold in range(1, len(rounds)):
        # As first mined, as trained on, and as relocalised by its own model: Table 3 is the last.
        first, before, after = (
            located((record["mined"].boxes for record in rounds[k]), fold)
            for k in (0, fold - 1, fold)
        )
        folds.append(
            {
                "fold": fold,
                "CorLoc_mined": mean_percent(first),
                "CorLoc_trained_on": mean_percent(before),
                "CorLoc": mean_percent(after),
                "per_class": dict(zip(classes, map(percent, after), strict=True)),
            }
        )
    return {
        "per_class": {
            name: {"mEAS": ease, "CorLoc": percent(a), "CorLoc_mined": percent(b)}
            for name, ease, a, b in zip(classes, by_class, top, heat, strict=True)
        },
        "correlation": _correlation(by_class, top),
        "folds": folds,
        "CorLoc_after_each_model": [
            mean_percent(located(record["mined"].boxes for record in state)) for state in rounds
        ],
    }


def _correlation(ease: list[float], located: list[float | None]) -> float | None:
    pairs = np.array([(a, b) for a, b in zip(ease, located, strict=True) if b is not None])
    if len(pairs) < 3 or not np.ptp(pairs, axis=0).all():
        return None
    return float(np.corrcoef(pairs.T)[0, 1])


def as_text(diagnostics: dict[str, Any]) -> str:
    classes = [
        (name, f"{x['mEAS']:.3f}", x["CorLoc"], x["CorLoc_mined"])
        for name, x in diagnostics["per_class"].items()
    ]
    keys = ("fold", "CorLoc_mined", "CorLoc_trained_on", "CorLoc")
    folds = [[fold[key] for key in keys] for fold in diagnostics["folds"]]
    wsddn = [(name, x["mAP"], x["CorLoc"]) for name, x in diagnostics["wsddn"].items()]
    correlation = diagnostics["correlation"]
    parts = [
        table(("class", "mEAS", "CorLoc, top box", "CorLoc, mined box"), classes),
        "" if correlation is None else f"Correlation of mEAS and CorLoc: {correlation:.3f}",
        table(("fold", "CorLoc as mined", "as trained on", "by its model"), folds),
        table(("the WSDDN stage on", "mAP", "CorLoc"), wsddn),
    ]
    return "\n\n".join(part for part in parts if part)


def draw_easiest_and_hardest(
    records: Sequence[Record], mined: Sequence[Arrays], classes: list[str]
) -> Image.Image:
    """Figure 3: first pseudo-boxes, with their mEAS in place of a score."""
    examples = [
        HeatExample(
            Photo(record["file_name"]),
            Detections(found["boxes"][[place]], found["meas"][[place]], np.array([tag])),
            found["heat"][place],
        )
        for record, found in zip(records, mined, strict=True)
        for place, tag in enumerate(record["tags"])
    ]
    examples.sort(key=lambda example: -example.found.scores[0])
    titles = "Easiest: pseudo-box and mEAS", "Hardest: pseudo-box and mEAS"
    return sheet_of_extremes(examples, titles, classes)
