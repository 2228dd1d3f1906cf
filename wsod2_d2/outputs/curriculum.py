"""ZLDN's diagnostics: its Tables 1 and 3, and Figure 3."""

import json
import logging
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from wsod2_d2.data.cache import Arrays
from wsod2_d2.data.files import write_json
from wsod2_d2.data.images import Photo
from wsod2_d2.data.records import Record, TrueBoxes
from wsod2_d2.evaluation.evaluator import mean_percent, percent
from wsod2_d2.evaluation.localisation import corloc
from wsod2_d2.outputs.drawings import contact_sheet, save_jpeg
from wsod2_d2.outputs.heat import draw_with_heat
from wsod2_d2.outputs.tables import table
from wsod2_d2.run_folder import Run

_SHOWN, _CELL = 6, 220
logger = logging.getLogger(__name__)


def write_diagnostics(
    run: Run,
    rounds: Sequence[Sequence[Record]],
    mined: Sequence[Arrays],
    truth: Sequence[TrueBoxes | None],
) -> None:
    """`rounds[k]` holds the records after model k relocalised, and `rounds[0]` as first mined."""
    records, count = rounds[0], len(run.classes)

    def located(boxes: Iterable[np.ndarray], fold: int | None = None) -> list[float | None]:
        pairs = (
            (box, label, objects)
            for found, record, objects in zip(boxes, records, truth, strict=True)
            for box, label, own in zip(found, record["tags"], record["mined"].folds, strict=True)
            if objects and fold in (None, own)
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
                "per_class": dict(zip(run.classes, map(percent, after), strict=True)),
            }
        )
    diagnostics = {
        "per_class": {
            name: {"mEAS": ease, "CorLoc": percent(a), "CorLoc_mined": percent(b)}
            for name, ease, a, b in zip(run.classes, by_class, top, heat, strict=True)
        },
        "correlation": _correlation(by_class, top),
        "folds": folds,
        "CorLoc_after_each_model": [
            mean_percent(located(record["mined"].boxes for record in state)) for state in rounds
        ],
        "wsddn": json.loads((run.stage("score-wsddn") / "results.json").read_bytes()),
    }
    write_json(run.root / "diagnostics.json", diagnostics)
    _draw_sheet(run, records, mined)
    logger.info("%s", _as_text(diagnostics))


def _correlation(ease: list[float], located: list[float | None]) -> float | None:
    pairs = np.array([(a, b) for a, b in zip(ease, located, strict=True) if b is not None])
    if len(pairs) < 3 or not np.ptp(pairs, axis=0).all():
        return None
    return float(np.corrcoef(pairs.T)[0, 1])


def _as_text(diagnostics: dict[str, Any]) -> str:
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


def _draw_sheet(run: Run, records: Sequence[Record], mined: Sequence[Arrays]) -> None:
    pairs = sorted(
        (-ease, photo, place)
        for photo, found in enumerate(mined)
        for place, ease in enumerate(found["meas"])
    )
    rows = []
    for title, chosen in (("Easiest", pairs[:_SHOWN]), ("Hardest", pairs[::-1][:_SHOWN])):
        items = []
        for _, index, place in chosen:
            photo, found = Photo(records[index]["file_name"]), mined[index]
            shown = {
                "boxes": found["boxes"][[place]],
                "scores": found["meas"][[place]],
                "classes": np.array(records[index]["tags"])[[place]],
            }
            items.append((photo, shown, found["heat"][place]))
        rows += draw_with_heat(f"{title}: mined box and mEAS", items, run.classes, _CELL)
    save_jpeg(contact_sheet(rows, _CELL), run.root / "drawings" / "easiest_and_hardest.jpg")
