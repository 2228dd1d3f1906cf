"""What a data set holds, and what in it would stop a detector from learning."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from wsod2_d2.data.drawn_boxes import boxed_tags
from wsod2_d2.data.listing import first_few
from wsod2_d2.data.records import Record, TaggedDataset, folded

FEW_PHOTOS = 20


def inspect_dataset(dataset: TaggedDataset) -> dict[str, Any]:
    records = dataset.records
    counts = {name: len(found) for name, found in _photos_of(records, dataset.classes).items()}
    warnings = list(dataset.warnings)
    if few := [f"{name} ({count})" for name, count in counts.items() if 0 < count < FEW_PHOTOS]:
        warnings.append(
            f"Fewer than {FEW_PHOTOS} photos, so expect poor boxes: {first_few(few, 10)}."
        )
    if unused := [name for name, count in counts.items() if not count]:
        warnings.append(
            f"No photo is tagged with these, so they are not learned: {first_few(unused)}."
        )
    if alike := _look_alikes(dataset.classes):
        warnings.append(
            f"These are separate classes; if they mean one, respell: {first_few(alike)}."
        )
    if missing := [r["file_name"] for r in records if not os.path.isfile(r["file_name"])]:
        warnings.append(
            f"{len(missing)} of {len(records)} photos are missing: {first_few(missing)}."
        )
    truth = dataset.truth
    if truth and (unboxed := sum(r["tags"] != truth[r["image_id"]].tags for r in records)):
        warnings.append(f"{unboxed} photos have a tag without a true box, which cannot be scored.")
    return {
        "images": len(records),
        "classes": counts,
        "negatives": sum(not record["tags"] for record in records),
        "missing": len(missing),
        "has_boxes": bool(dataset.truth),
        "problems": learning_problems(records, dataset.classes),
        "warnings": warnings,
    }


def learning_problems(records: Sequence[Record], classes: Sequence[str]) -> list[str]:
    """Tags teach only by contrast: between photos with a class and photos without it.

    A class with drawn boxes needs no contrast.
    """
    boxed = {classes[tag] for record in records for tag in boxed_tags(record)}
    together = defaultdict(list)
    for name, photos in _photos_of(records, classes).items():
        if photos:
            together[tuple(photos)].append(name)
    if not together:
        return ["No photo has a tag. Tag the photos, or choose a split that has labels."]
    problems = []
    for shared, names in together.items():
        if boxed.issuperset(names):
            continue
        listed = first_few(map(repr, names), 10)
        if len(shared) == len(records):
            problems.append(
                f"Every photo is tagged {listed}, so nothing shows what a tag refers to. Add "
                "photos without it: rows with no tags, or a folder named with --negatives."
            )
        elif len(names) > 1:
            problems.append(
                f"{listed} always come together, so tags cannot tell them apart. "
                "Add photos with only one of them, or merge them into one class."
            )
    return problems


def _look_alikes(classes: Sequence[str]) -> list[str]:
    """Names that differ only in punctuation or a plural's s."""
    groups = defaultdict(list)
    for name in classes:
        groups[re.sub(r"[ ._'-]", "", folded(name)).removesuffix("s")].append(repr(name))
    return [" and ".join(names) for names in groups.values() if len(names) > 1]


def _photos_of(records: Sequence[Record], classes: Sequence[str]) -> dict[str, list[int]]:
    photos: dict[str, list[int]] = {name: [] for name in classes}
    for index, record in enumerate(records):
        for tag in record["tags"]:
            photos[classes[tag]].append(index)
    return photos
