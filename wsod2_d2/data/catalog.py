"""Data sets by name. Detectron2's catalogues are read, and never changed."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode

from wsod2_d2.data.records import Record, TaggedDataset, TrueBoxes, is_ignored, tags_of
from wsod2_d2.data.voc import read_voc
from wsod2_d2.errors import UserError


def datasets_root() -> Path:
    return Path(os.getenv("DETECTRON2_DATASETS", "datasets")).expanduser()


def load_dataset(name: str) -> TaggedDataset:
    # Detectron2's own VOC loader drops the difficult flag, and crashes on today's numpy.
    if match := re.fullmatch(r"voc_(2007|2012)_(train|val|trainval|test)", name):
        return read_voc(name, datasets_root() / f"VOC{match[1]}", match[2], int(match[1]))
    if name in DatasetCatalog:
        return _from_catalog(name)
    raise UserError(
        f"Unknown data set {name!r}. Use a built-in name such as voc_2007_trainval, "
        "or register it in Detectron2's DatasetCatalog."
    )


def training_records(datasets: Sequence[TaggedDataset]) -> tuple[list[Record], list[str]]:
    """The records of several data sets, and the classes that they are tagged with."""
    classes = list(dict.fromkeys(c for dataset in datasets for c in dataset.tagged_classes))
    if not classes:
        raise UserError(f"DATASETS.TRAIN holds no tagged photo: {[d.name for d in datasets]}")
    return [r for dataset in datasets for r in dataset.with_classes(classes).records], classes


def _from_catalog(name: str) -> TaggedDataset:
    classes = MetadataCatalog.get(name).get("thing_classes")
    if not classes:
        raise UserError(f"Name the classes: MetadataCatalog.get({name!r}).thing_classes = [...]")
    records, truth = [], {}
    for index, item in enumerate(DatasetCatalog.get(name)):
        image_id, tags = item.get("image_id", index), tags_of(item)
        if not all(0 <= tag < len(classes) for tag in tags):
            raise UserError(
                f"{item['file_name']} has classes {tags}, but {name} names only {len(classes)}. "
                "Number them from 0."
            )
        records.append({"file_name": item["file_name"], "image_id": image_id, "tags": tags})
        if "annotations" in item:
            truth[image_id] = TrueBoxes.from_rows(
                [(_corners(a), a["category_id"], is_ignored(a)) for a in item["annotations"]]
            )
    if len({record["image_id"] for record in records}) < len(records):
        raise UserError(f"Two photos of {name} have the same image_id. Give each its own.")
    return TaggedDataset(name, list(classes), records, truth)


def _corners(annotation: Record) -> list[float]:
    box = [float(value) for value in annotation.get("bbox", (0, 0, 0, 0))]
    return BoxMode.convert(box, annotation.get("bbox_mode", BoxMode.XYXY_ABS), BoxMode.XYXY_ABS)
