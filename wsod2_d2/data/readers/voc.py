"""PASCAL VOC's XML: in VOC's own layout, or beside the photos."""

import functools
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from wsod2_d2.data.finding import PhotoFinder, as_path, contents, is_photo, lines_of, suffix
from wsod2_d2.data.listing import (
    Box,
    Frame,
    ListedPhoto,
    Listing,
    Mark,
    first_few,
    real_box,
    stated_frame,
)
from wsod2_d2.data.locating import locate
from wsod2_d2.data.splits import Splits, by_split
from wsod2_d2.data.tree import Tree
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
    # cat_train.txt and its like list the whole of train again, for classifiers.
    own = [path for path in lists if not any(path.stem.endswith(f"_{name}") for name in names)]
    return by_split({path.stem: functools.partial(read_voc_split, root, path) for path in own})


def read_voc_split(root: Path, split_file: Path) -> Listing:
    ids = list(dict.fromkeys(_image_id(root, line) for _, line in lines_of(split_file)))
    notes = [os.path.join(root, "Annotations", f"{image_id}.xml") for image_id in ids]
    finder, folder = PhotoFinder(), root / "JPEGImages"
    paths = [finder.find(folder, name) or os.path.join(folder, f"{name}.jpg") for name in ids]
    # VOC 2012's test set comes with XML for a few photos only, and those serve other tasks.
    is_2012_test = split_file.stem == "test" and root.resolve().name == "VOC2012"
    present = [os.path.isfile(path) for path in notes]
    # CVAT's library writes no XML for a photo without boxes, and puts tags in the class lists.
    if (root / "labelmap.txt").is_file():
        written_notes = [x if there else None for x, there in zip(notes, present, strict=True)]
        listing = _listing(root, paths, written_notes, ids)
        tags = _class_lists(split_file)
        for photo in listing.photos:
            photo.marks.extend(tags[photo.image_id])
        return listing
    if split_file.stem == "test" and not (all(present) if is_2012_test else any(present)):
        return Listing([ListedPhoto(path, [], i) for path, i in zip(paths, ids, strict=True)])
    if absent := [path for path, there in zip(notes, present, strict=True) if not there]:
        raise UserError(
            f"{split_file} lists photos that have no annotation file: {first_few(absent)}"
        )
    return _listing(root, paths, notes, ids)


def _image_id(root: Path, line: str) -> str:
    """Some lists give the photo's suffix. Yet `a.jpg` is the id of a.jpg.jpg, if it has XML."""
    name = as_path(line)
    has_suffix = is_photo(name) and not (root / "Annotations" / f"{name}.xml").is_file()
    return os.path.splitext(name)[0] if has_suffix else name


def _class_lists(split_file: Path) -> dict[str, list[Mark]]:
    """Each photo's tags, from lines such as `000005  1` in cat_train.txt."""
    tags, ending = defaultdict(list), f"_{split_file.name}"
    for path in contents(split_file.parent)[1]:
        if path.endswith(ending):
            for _, line in lines_of(path):
                if line.endswith(" 1"):
                    mark = Mark(os.path.basename(path).removesuffix(ending))
                    tags[line.removesuffix(" 1").strip()].append(mark)
    return tags


def read_xml_folder(tree: Tree) -> Listing:
    """Each photo goes with the XML file of its own name, whatever <filename> says."""
    notes = [path for path in tree.others if suffix(path) == ".xml"]
    names = [os.path.splitext(tree.relative(path))[0] for path in notes]
    # Beside the photos, or in a folder of their own, which `locate` sees past.
    found = locate(tree.root / "annotations", names)
    paths = [path if is_photo(path) else f"{path}.jpg" for path in found]
    listing = _listing(tree.root, paths, notes, [None] * len(notes))
    described = {os.path.splitext(path)[0] for path in paths}
    is_beside = not described.isdisjoint(os.path.splitext(path)[0] for path in notes)
    folders = {os.path.dirname(path) for path in paths}
    bare = [
        path
        for path in tree.photos
        if os.path.splitext(path)[0] not in described
        and (is_beside or os.path.dirname(path) in folders)
    ]
    if bare:
        listing.photos.extend(ListedPhoto(path, []) for path in bare)
        listing.warnings.append(
            f"Photos without an XML file count as negatives: {first_few(bare)}."
        )
    return listing


def _listing(
    root: Path, paths: list[str], notes: Sequence[str | None], ids: Sequence[str | None]
) -> Listing:
    photos, origins = [], set()
    for path, note, image_id in zip(paths, notes, ids, strict=True):
        marks, frame, origin = _read_annotation(note) if note else ([], None, ("", ""))
        photos.append(ListedPhoto(path, marks, image_id, frame))
        origins.add(origin)
    is_2007 = root.resolve().name == "VOC2007" or origins == {("VOC2007", "The VOC2007 Database")}
    return Listing(photos, "11-point" if is_2007 else "area")


def _read_annotation(path: str) -> tuple[list[Mark], Frame | None, tuple[str, str]]:
    """The objects, the stated size, and the folder and database that the file says it is from."""
    try:
        root = parse_xml(path)
        if root.tag != "annotation":
            raise ValueError(f"it begins with <{root.tag}>, not <annotation>")
        marks = [_read_object(item) for item in root.findall("object")]
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise UserError(f"{path}: not a VOC annotation ({error})") from None
    size = root.find("size")
    frame = stated_frame(_text(size, "height"), _text(size, "width"))
    return marks, frame, (_text(root, "folder"), _text(root.find("source"), "database"))


def parse_xml(path: str) -> Element:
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
