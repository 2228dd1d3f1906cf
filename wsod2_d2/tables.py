"""Results as text."""

from collections.abc import Iterable, Sequence
from typing import Any

from tabulate import tabulate

from wsod2_d2.errors import printable


def table(headers: Sequence[str], rows: Iterable[Sequence[Any]], decimals: int = 1) -> str:
    def cell(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:.{decimals}f}"
        return "-" if value is None else printable(str(value))

    cells = [[cell(value) for value in row] for row in rows]
    alignment = ["left"] + ["right"] * (len(headers) - 1)
    return tabulate(cells, headers, disable_numparse=True, colalign=alignment if cells else None)


def results_table(result: dict[str, Any]) -> str:
    rows = [(name, x["AP"], x["CorLoc"]) for name, x in result["per_class"].items()]
    notes = []
    if any(row[1] is None for row in rows):
        notes.append("- marks a class with no true box; it is left out of the mean.")
    if unknown := result["classes_not_trained"]:
        notes.append(printable(f"Not trained, and left out: {', '.join(unknown)}"))
    rows.append(("mean (mAP, CorLoc)", result["mAP"], result["CorLoc"]))
    return "\n".join([table(("class", "AP", "CorLoc"), rows), *notes])


def recall_table(recall: dict[str, dict[int, float]]) -> str:
    counts = next(iter(recall.values()))
    rows = [(level, *by_count.values()) for level, by_count in recall.items()]
    return table(("recall with", *map(str, counts)), rows, decimals=3)
