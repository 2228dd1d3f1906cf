"""PASCAL VOC's XML: in VOC's own layout, or beside the photos."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from wsod2_d2.data.finding import (
    PhotoFinder,
    as_path,
    contents,
    files_under,
    is_photo,
    lines_of,
    photos_under,
    suffix,
)
from wsod2_d2.data.listing import Box, ListedPhoto, Listing, Mark, Splits, first_few, real_box
from wsod2_d2.errors import UserError

CORNERS = ("xmin", "ymin", "xmax", "ymax")


def voc_box(corners: Sequence[str]) -> Box | None:
    """From the text of VOC's corners, which are 1-based and inclusive."""
    if not all(corner.strip() for corner in corners):
        return None
    x1, y1, x2, y2 = (float(corner) for corner in corners)
    # Labelling tools keep the direction in which a box was dragged.
    (x1, x2), (y1, y2) = sorted((x1, x2)), sorted((y1, y2))
    return None if (x1, y1) == (x2, y2) else real_box(x1 - 1, y1 - 1, x2, y2)


def voc_splits(root: Path) -> Splits:
    lists = [Path(p) for p in contents(root / "ImageSets" / "Main")[1] if suffix(p) == ".txt"]
    names = {path.stem for path in lists}
    return {
        path.stem: functools.partial(read_voc_split, root, path)
        for path in lists
        # cat_train.txt and its like list the whole of train again, for classifiers.
        if "_" not in path.stem or path.stem.rpartition("_")[2] not in names
    }


def read_voc_split(root: Path, split_file: Path) -> Listing:
    written = [as_path(line) for _, line in lines_of(split_file)]
    ids = list(dict.fromkeys(os.path.splitext(x)[0] if is_photo(x) else x for x in written))
    notes = [os.path.join(root, "Annotations", f"{image_id}.xml") for image_id in ids]
    paths = _photos(root / "JPEGImages", ids)
    # VOC 2012's test set comes with XML for a few photos only, and those serve other tasks.
    is_2012_test = split_file.stem == "test" and root.resolve().name == "VOC2012"
    present = [os.path.isfile(path) for path in notes]
    if split_file.stem == "test" and not (all(present) if is_2012_test else any(present)):
        return Listing([ListedPhoto(path, [], i) for path, i in zip(paths, ids, strict=True)])
    if absent := [path for path, there in zip(notes, present, strict=True) if not there]:
        raise UserError(
            f"{split_file} lists photos that have no annotation file: {first_few(absent)}"
        )
    return _listing(root, paths, notes, ids)


def read_xml_folder(notes_folder: Path, photos_folder: Path) -> Listing:
    """Each photo goes with the XML file of its own name, whatever <filename> says."""
    notes = [path for path in files_under(notes_folder) if suffix(path) == ".xml"]
    names = [os.path.splitext(os.path.relpath(path, notes_folder))[0] for path in notes]
    paths = _photos(photos_folder, names)
    listing = _listing(notes_folder.parent, paths, notes, [None] * len(notes))
    described = {os.path.splitext(path)[0] for path in paths}
    bare = [p for p in photos_under(photos_folder) if os.path.splitext(p)[0] not in described]
    if bare:
        listing.photos.extend(ListedPhoto(path, []) for path in bare)
        listing.warnings.append(
            f"Photos without an XML file count as negatives: {first_few(bare)}."
        )
    return listing


def _photos(folder: Path, names: list[str]) -> list[str]:
    finder = PhotoFinder()
    return [finder.find(folder, name) or os.path.join(folder, f"{name}.jpg") for name in names]


def _listing(root: Path, paths: list[str], notes: list[str], ids: Sequence[str | None]) -> Listing:
    photos, origins = [], set()
    for path, note, image_id in zip(paths, notes, ids, strict=True):
        marks, origin = _read_annotation(note)
        photos.append(ListedPhoto(path, marks, image_id))
        origins.add(origin)
    is_2007 = root.resolve().name == "VOC2007" or origins == {("VOC2007", "The VOC2007 Database")}
    return Listing(photos, "11-point" if is_2007 else "area")


def _read_annotation(path: str) -> tuple[list[Mark], tuple[str, str]]:
    """The objects, and the folder and database that the file says it is from."""
    try:
        root = _parse(path)
        if root.tag != "annotation":
            raise ValueError(f"it begins with <{root.tag}>, not <annotation>")
        marks = [_read_object(item) for item in root.findall("object")]
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise UserError(f"{path}: not a VOC annotation ({error})") from None
    return marks, (_text(root, "folder"), _text(root.find("source"), "database"))


def _parse(path: str) -> Element:
    """With plain, lower-case tags. ElementTree's own parser cannot be told to refuse entities."""

    def refuse(*_: object) -> None:
        raise UserError(f"{path}: XML entities are not read. Write their text out.")

    names: dict[str, str] = {}
    parser, tree = expat.ParserCreate(None, "}", names), TreeBuilder()
    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = tree.start, tree.end
    parser.CharacterDataHandler = tree.data
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse
    with open(path, "rb", buffering=0) as file:
        parser.Parse(file.read(), True)
    root = tree.close()
    if "}" in (spelling := "".join(filter(None, names))) or not spelling.islower():
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2].lower()
    return root


def _read_object(item: Element) -> Mark:
    name, corners = _text(item, "name"), item.find("bndbox")
    if not name:
        raise ValueError("an object has no <name>")
    box = voc_box([_text(corners, corner) for corner in CORNERS])
    return Mark(name, box, _text(item, "difficult").lower() in ("1", "1.0", "true"))


def _text(element: Element | None, tag: str) -> str:
    return "" if element is None else element.findtext(tag, "").strip()
