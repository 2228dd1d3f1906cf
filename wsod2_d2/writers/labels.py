"""Boxes written as a data set of its own, for a labelling tool or a supervised trainer."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple
from xml.etree import ElementTree

import numpy as np
import yaml
from PIL import Image

from wsod2_d2.data.files import write_json
from wsod2_d2.data.images import Photo
from wsod2_d2.data.readers.voc import CORNERS
from wsod2_d2.data.records import Record, folded
from wsod2_d2.errors import UserError
from wsod2_d2.ops.boxes import clip, to_pixels
from wsod2_d2.progress import progress
from wsod2_d2.structures import Detections
from wsod2_d2.writers.names import distinct_names

LabelFormat = Literal["coco", "voc", "yolo"]
_ORIGINALS = "originals.json"


class _Labelled(NamedTuple):
    name: str  # of the copy, without .jpg
    height: int
    width: int
    boxes: np.ndarray
    classes: list[int]
    scores: list[float]


_BySplit = dict[str, list[_Labelled]]


def write_labels(
    format: LabelFormat,
    out: Path,
    records: Sequence[Record],
    classes: Sequence[str],
    found: Sequence[Detections],
) -> Path:
    """Write the labels with upright JPEG copies of the photos. `load_dataset` reads the result.

    Records that differ in `split` stay in different splits.
    """
    check_destination(format, out, records, classes)
    layout = _LAYOUTS[format]
    # Datumaro takes a VOC list with _ in its name for a class's.
    splits = [re.sub(r"[\W_]+", "-", record.get("split", "")) for record in records]
    if len(set(splits)) == 1:
        splits = [layout.lone_split] * len(splits)
    # YOLO's labels lie beside classes.txt.
    names = list(distinct_names([record["file_name"] for record in records], taken=["classes"]))
    out.mkdir(parents=True, exist_ok=True)
    # Aside first, so that a failure leaves nothing that would block the next attempt.
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=out) as temporary:
        staging, originals = Path(temporary), {}
        photos: _BySplit = {split: [] for split in splits}
        rows = zip(records, splits, names, found, strict=True)
        for record, split, name, objects in progress(rows, "Writing labels", len(records)):
            photo, copy = Photo(record["file_name"]), f"{layout.photos.format(split)}/{name}.jpg"
            _copy_upright(photo, staging / copy)
            originals[copy] = record["file_name"]
            boxes = clip(objects.boxes.astype(np.float64).reshape(-1, 4), photo.size)
            labels, scores = objects.classes.tolist(), objects.scores.tolist()
            photos[split].append(_Labelled(name, *photo.size, boxes, labels, scores))
        layout.write(staging, photos, classes)
        write_json(staging / _ORIGINALS, {"format": 1, "originals": originals})
        for name in (*layout.names, _ORIGINALS):
            (staging / name).rename(out / name)
    return out / layout.entry


def check_destination(
    format: LabelFormat, out: Path, records: Sequence[Record], classes: Sequence[str]
) -> None:
    """Quick, so that it can also run before the boxes are worked out."""
    if format not in _LAYOUTS:
        raise UserError(f"Unknown label format {format!r}. Choose from {', '.join(_LAYOUTS)}.")
    if out.is_file():
        raise UserError(f"{out} is a file. Choose a new folder for the labels.")
    for name in (*_LAYOUTS[format].names, _ORIGINALS):
        if os.path.lexists(out / name):
            raise UserError(f"{out / name} already exists. Choose a new folder for the labels.")
    target = out.resolve()
    folders = {Path(name) for name in {os.path.dirname(r["file_name"]) for r in records}}
    # Beside class folders, the labels would be read as one more class.
    names = set(map(folded, classes))
    for folder in folders | {f.parent for f in folders if folded(f.name) in names}:
        if target.is_relative_to(folder.resolve()):
            raise UserError(f"{out} is among the photos in {folder}. Choose a folder outside it.")


def _copy_upright(photo: Photo, target: Path) -> None:
    """Tools disagree about EXIF, 16 bits and CMYK, so only a plain JPEG is copied as it is."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if photo.path and photo.is_plain_jpeg:
        shutil.copyfile(photo.path, target)
    else:
        Image.fromarray(photo.pixels(photo.size)).save(target, quality=95, subsampling=0)


def _write_lines(path: Path, lines: Sequence[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("".join(f"{line}\n" for line in lines).encode())


def _write_coco(root: Path, splits: _BySplit, classes: Sequence[str]) -> None:
    for split, photos in splits.items():
        write_json(root / "annotations" / f"instances_{split}.json", _coco(photos, classes))


def _coco(photos: list[_Labelled], classes: Sequence[str]) -> dict[str, object]:
    images, annotations = [], []
    for image_id, photo in enumerate(photos, 1):
        size = {"height": photo.height, "width": photo.width}
        images.append({"id": image_id, "file_name": f"{photo.name}.jpg", **size})
        for box, label, score in zip(photo.boxes, photo.classes, photo.scores, strict=True):
            x, y, width, height = np.round([*box[:2], *(box[2:] - box[:2])], 2).tolist()
            annotations.append(
                {
                    "image_id": image_id,
                    "category_id": label + 1,
                    "bbox": [x, y, width, height],
                    "area": round(width * height, 2),
                    "iscrowd": 0,
                    "segmentation": [],
                    "score": score,
                }
            )
    return {
        "info": {"description": "Boxes found by a model that was trained on image tags"},
        "licenses": [],
        "categories": [{"id": number, "name": name} for number, name in enumerate(classes, 1)],
        "images": images,
        "annotations": [{"id": number, **item} for number, item in enumerate(annotations, 1)],
    }


def _write_voc(root: Path, splits: _BySplit, classes: Sequence[str]) -> None:
    # Without it, Datumaro knows only VOC's own twenty classes.
    write_json(root / "dataset_meta.json", {"labels": list(classes)})
    for split, photos in splits.items():
        _write_lines(root / "ImageSets" / "Main" / f"{split}.txt", [x.name for x in photos])
    for photo in (photo for photos in splits.values() for photo in photos):
        note = ElementTree.Element("annotation")
        _add(note, None, folder="JPEGImages", filename=f"{photo.name}.jpg")
        _add(note, "size", width=photo.width, height=photo.height, depth=3)
        # Whole pixels, 1-based and inclusive: many of VOC's readers take nothing else.
        boxes = to_pixels(photo.boxes, (photo.height, photo.width)) + (1, 1, 0, 0)
        boxes[:, :2] = np.minimum(boxes[:, :2], (photo.width, photo.height))
        boxes[:, 2:] = np.maximum(boxes[:, :2], boxes[:, 2:])
        for box, label in zip(boxes.tolist(), photo.classes, strict=True):
            thing = _add(note, "object", name=classes[label])
            _add(thing, None, pose="Unspecified", truncated=0, difficult=0)
            _add(thing, "bndbox", **dict(zip(CORNERS, box, strict=True)))
        ElementTree.indent(note)
        text = ElementTree.tostring(note, encoding="unicode")
        _write_lines(root / "Annotations" / f"{photo.name}.xml", [text])


def _add(parent: ElementTree.Element, tag: str | None, **fields: object) -> ElementTree.Element:
    """The fields go into a new child called `tag`, or without one into `parent` itself."""
    element = parent if tag is None else ElementTree.SubElement(parent, tag)
    for key, value in fields.items():
        ElementTree.SubElement(element, key).text = str(value)
    return element


def _write_yolo(root: Path, splits: _BySplit, classes: Sequence[str]) -> None:
    for split, photos in splits.items():
        folder = root / "labels" / split
        for photo in photos:
            low, high = np.hsplit(photo.boxes / ((photo.width, photo.height) * 2), 2)
            rows = zip(photo.classes, np.hstack([(low + high) / 2, high - low]), strict=True)
            lines = [" ".join([str(label), *(f"{x:.6f}" for x in row)]) for label, row in rows]
            _write_lines(folder / f"{photo.name}.txt", lines)
        _write_lines(folder / "classes.txt", classes)  # for labelling tools
    folders = {split: f"images/{split}" for split in splits}
    # Trainers insist on both.
    required = dict.fromkeys(("train", "val"), next(iter(folders.values())))
    config = required | folders | {"nc": len(classes), "names": list(classes)}
    text = yaml.safe_dump(config, allow_unicode=True, sort_keys=False)
    _write_lines(root / "data.yaml", [text.rstrip()])


class _Layout(NamedTuple):
    write: Callable[[Path, _BySplit, Sequence[str]], None]
    photos: str  # a split's folder of photos
    names: tuple[str, ...]  # all that it puts into the folder
    entry: str = ""  # what a reader is given
    lone_split: str = "train"


_VOC_NAMES = ("JPEGImages", "Annotations", "ImageSets", "dataset_meta.json")
_LAYOUTS = {
    "coco": _Layout(_write_coco, "images/{}", ("images", "annotations")),
    "voc": _Layout(_write_voc, "JPEGImages", _VOC_NAMES, lone_split="trainval"),
    "yolo": _Layout(_write_yolo, "images/{}", ("images", "labels", "data.yaml"), "data.yaml"),
}
