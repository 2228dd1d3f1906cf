"""Results as text."""

from collections.abc import Iterable, Sequence
from typing import Any

from tabulate import tabulate

from wsod2_d2.errors import listed, printable

ESTIMATE_METHOD = (
    "Each boxed photo was scored by a model that learned from the other half of them. "
    "From five photos, an estimate is often 20 points off."
)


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
    notes = [f"Scored on {result['images']} photos."]
    if others := result["images_left_out"]:
        notes[0] += f" The other {others} have no true box, and are left out."
    if by_class := result["left_out_by_class"]:
        counts = ", ".join(f"{name} ({count})" for name, count in by_class.items())
        notes.append(printable(f"Photos left out of a class that has a tag but no box: {counts}"))
    if any(row[1] is None for row in rows):
        notes.append("- marks a class with no true box; it is left out of the mean.")
    if unknown := result["classes_not_trained"]:
        notes.append(printable(f"Not trained, and left out: {', '.join(unknown)}"))
    rows.append(("mean (mAP, CorLoc)", result["mAP"], result["CorLoc"]))
    return "\n".join([table(("class", "AP", "CorLoc"), rows), *notes])


def estimate_table(estimate: dict[str, dict[str, Any]]) -> str:
    """From a run's estimate.json."""
    rows = [(name, x["boxed_photos"], x["AP"]) for name, x in estimate.items()]
    rounded = table(("class", "boxed photos", "estimated AP"), rows, decimals=0)
    return f"{rounded}\n{ESTIMATE_METHOD}\n{printable(estimate_advice(estimate))}"


def estimate_advice(estimate: dict[str, dict[str, Any]]) -> str:
    weak = [name for name, x in estimate.items() if x["needs_more"]]
    return f"Box more photos of: {', '.join(weak)}." if weak else "No class stands out as weak."


def contents_table(found: dict[str, Any]) -> str:
    """From what `inspect_dataset` found."""
    boxes = "with true boxes, for scoring" if found["has_boxes"] else "with no true boxes"
    lines = [
        table(("class", "photos"), found["classes"].items()),
        f"\n{found['images']} photos, {found['negatives']} of them with no tag; {boxes}.",
    ]
    if found["warnings"]:
        lines.append(listed("Warnings:", found["warnings"]))
    return "\n".join(lines)


def recall_table(recall: dict[str, dict[int, float]]) -> str:
    counts = next(iter(recall.values()))
    rows = [(level, *by_count.values()) for level, by_count in recall.items()]
    return table(("recall with", *map(str, counts)), rows, decimals=3)
