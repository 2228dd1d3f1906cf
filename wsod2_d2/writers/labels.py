"""Boxes written as a data set of its own, for a labelling tool or a supervised trainer."""

import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple
from xml.etree import ElementTree

import numpy as np
import yaml
from PIL import Image

from wsod2_d2.data.files import file_stem, write_json
from wsod2_d2.data.images import Photo
from wsod2_d2.data.listing import stem
from wsod2_d2.data.readers.voc import CORNERS
from wsod2_d2.data.records import Record, folded
from wsod2_d2.errors import UserError
from wsod2_d2.ops.boxes import clip, to_pixels
from wsod2_d2.progress import progress
from wsod2_d2.structures import Detections

LabelFormat = Literal["coco", "voc", "yolo"]


class _Labelled(NamedTuple):
    name: str  # of the copy, without .jpg
    height: int
    width: int
    boxes: np.ndarray
    classes: list[int]
    scores: list[float]


def write_labels(
    format: LabelFormat,
    out: Path,
    records: Sequence[Record],
    classes: Sequence[str],
    found: Sequence[Detections],
) -> Path:
    """Write the labels with upright JPEG copies of the photos. `load_dataset` reads the result."""
    check_destination(format, out, records, classes)
    layout = _LAYOUTS[format]
    out.mkdir(parents=True, exist_ok=True)
    # Aside first, so that a failure leaves nothing that would block the next attempt.
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=out) as temporary:
        staging = Path(temporary)
        (staging / layout.photos).mkdir(parents=True)
        photos = []
        rows = zip(records, distinct_names(records), found, strict=True)
        for record, name, objects in progress(rows, "Writing labels", len(records)):
            photo = Photo(record["file_name"])
            _copy_upright(photo, staging / layout.photos / f"{name}.jpg")
            boxes = clip(objects.boxes.astype(np.float64).reshape(-1, 4), photo.size)
            labels, scores = objects.classes.tolist(), objects.scores.tolist()
            photos.append(_Labelled(name, *photo.size, boxes, labels, scores))
        layout.write(staging, photos, classes)
        for name in layout.names:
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
    for name in _LAYOUTS[format].names:
        if os.path.lexists(out / name):
            raise UserError(f"{out / name} already exists. Choose a new folder for the labels.")
    target = out.resolve()
    folders = {Path(name) for name in {os.path.dirname(r["file_name"]) for r in records}}
    # Beside class folders, the labels would be read as one more class.
    names = set(map(folded, classes))
    for folder in folders | {f.parent for f in folders if folded(f.name) in names}:
        if target.is_relative_to(folder.resolve()):
            raise UserError(f"{out} is among the photos in {folder}. Choose a folder outside it.")


def distinct_names(records: Sequence[Record]) -> list[str]:
    """Each photo's own stem, numbered where a disk that ignores case would find two the same."""
    names, taken = [], {"classes"}  # YOLO's labels lie beside classes.txt
    repeats: Counter[str] = Counter()
    for record in records:
        name = own = file_stem(stem(record["file_name"]))
        while folded(name) in taken:
            repeats[own] += 1
            name = f"{own}-{repeats[own] + 1}"
        taken.add(folded(name))
        names.append(name)
    return names


def _copy_upright(photo: Photo, target: Path) -> None:
    """Tools disagree about EXIF, 16 bits and CMYK, so only a plain JPEG is copied as it is."""
    if photo.path and photo.is_plain_jpeg:
        shutil.copyfile(photo.path, target)
    else:
        Image.fromarray(photo.pixels(photo.size)).save(target, quality=95, subsampling=0)


def _write_lines(path: Path, lines: Sequence[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("".join(f"{line}\n" for line in lines).encode())


def _write_coco(root: Path, photos: list[_Labelled], classes: Sequence[str]) -> None:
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
    content = {
        "info": {"description": "Boxes found by a model that was trained on image tags"},
        "licenses": [],
        "categories": [{"id": number, "name": name} for number, name in enumerate(classes, 1)],
        "images": images,
        "annotations": [{"id": number, **item} for number, item in enumerate(annotations, 1)],
    }
    write_json(root / "annotations.json", content)


def _write_voc(root: Path, photos: list[_Labelled], classes: Sequence[str]) -> None:
    for photo in photos:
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
    _write_lines(root / "ImageSets" / "Main" / "trainval.txt", [photo.name for photo in photos])


def _add(parent: ElementTree.Element, tag: str | None, **fields: object) -> ElementTree.Element:
    """The fields go into a new child called `tag`, or without one into `parent` itself."""
    element = parent if tag is None else ElementTree.SubElement(parent, tag)
    for key, value in fields.items():
        ElementTree.SubElement(element, key).text = str(value)
    return element


def _write_yolo(root: Path, photos: list[_Labelled], classes: Sequence[str]) -> None:
    folder = root / "labels" / "train"
    for photo in photos:
        low, high = np.hsplit(photo.boxes / ((photo.width, photo.height) * 2), 2)
        rows = zip(photo.classes, np.hstack([(low + high) / 2, high - low]), strict=True)
        lines = [" ".join([str(label), *(f"{x:.6f}" for x in row)]) for label, row in rows]
        _write_lines(folder / f"{photo.name}.txt", lines)
    _write_lines(folder / "classes.txt", classes)  # for labelling tools
    # Trainers insist on a val entry.
    config = {"train": "images/train", "val": "images/train", "nc": len(classes)}
    text = yaml.safe_dump({**config, "names": list(classes)}, allow_unicode=True, sort_keys=False)
    _write_lines(root / "data.yaml", [text.rstrip()])


class _Layout(NamedTuple):
    write: Callable[[Path, list[_Labelled], Sequence[str]], None]
    photos: str
    names: tuple[str, ...]  # all that it puts into the folder
    entry: str  # what a reader is given


_LAYOUTS = {
    "coco": _Layout(_write_coco, "images", ("images", "annotations.json"), "annotations.json"),
    "voc": _Layout(_write_voc, "JPEGImages", ("JPEGImages", "Annotations", "ImageSets"), ""),
    "yolo": _Layout(_write_yolo, "images/train", ("images", "labels", "data.yaml"), "data.yaml"),
}
