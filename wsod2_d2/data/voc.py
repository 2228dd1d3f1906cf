"""PASCAL VOC's layout and XML."""

import math
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import ElementTree

from wsod2_d2.data.records import TaggedDataset, TrueBoxes
from wsod2_d2.errors import UserError

NamedObject = tuple[list[float], str, bool]  # box, class, difficult


def read_voc(name: str, root: Path, split: str, year: int | None = None) -> TaggedDataset:
    """Read `root/ImageSets/Main/<split>.txt` and the annotations that it lists."""
    listing = root / "ImageSets" / "Main" / f"{split}.txt"
    if not listing.is_file():
        raise UserError(
            f"Data set {name} was not found: there is no {listing}.\n"
            f"Set DETECTRON2_DATASETS to the folder that holds {root.name}; see datasets/README.md."
        )
    lines = listing.read_text(encoding="utf-8-sig").splitlines()
    ids = sorted({line.strip() for line in lines} - {""})
    objects = {i: read_objects(root / "Annotations" / f"{i}.xml") for i in ids}
    classes = sorted({label for found in objects.values() for _, label, _ in found})
    number = {label: index for index, label in enumerate(classes)}
    truth = {
        i: TrueBoxes.from_rows([(box, number[label], hard) for box, label, hard in found])
        for i, found in objects.items()
    }
    records = [
        {"file_name": str(root / "JPEGImages" / f"{i}.jpg"), "image_id": i, "tags": truth[i].tags}
        for i in ids
    ]
    return TaggedDataset(name, classes, records, truth, "11-point" if year == 2007 else "area")


def read_objects(path: Path) -> list[NamedObject]:
    try:
        return [_read_object(item) for item in ElementTree.parse(path).findall("object")]
    except FileNotFoundError:
        raise UserError(f"{path}: no such file, though the split lists it") from None
    except (ParseError, ValueError) as error:
        raise UserError(f"{path}: not a VOC annotation ({error})") from None


def _read_object(item: Element) -> NamedObject:
    label = item.findtext("name", "").strip()
    if not label:
        raise ValueError("an object has no <name>")
    x1, y1, x2, y2 = (
        float(item.findtext(f"bndbox/{corner}", "").strip() or 0)
        for corner in ("xmin", "ymin", "xmax", "ymax")
    )
    if not math.isfinite(x1 + y1 + x2 + y2):
        raise ValueError(f"a corner of {label} is not a number")
    difficult = item.findtext("difficult", "").strip().lower() in ("1", "true")
    # VOC's corners are 1-based and inclusive.
    return [x1 - 1, y1 - 1, x2, y2], label, difficult
