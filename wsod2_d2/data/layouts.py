"""Which reader a path needs, and which splits it has."""

import os
import re
from functools import partial
from pathlib import Path

from wsod2_d2.data.finding import contents, files_under, is_photo, subfolders, suffix
from wsod2_d2.data.listing import WHOLE, ListedPhoto, Listing, Splits, first_few
from wsod2_d2.data.readers.coco import read_coco
from wsod2_d2.data.readers.folders import read_class_folders
from wsod2_d2.data.readers.table import table_splits
from wsod2_d2.data.readers.voc import read_xml_folder, voc_splits
from wsod2_d2.data.readers.yolo import yolo_splits
from wsod2_d2.errors import UserError

_SYNONYMS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
_SPLITS = ("trainval", "train", "val", "test")
_TABLES, _YAML = (".csv", ".tsv", ".txt"), (".yaml", ".yml")
# Folders that are part of some layout, and surely not classes.
_PHOTO_FOLDERS = ("jpegimages", "images", "imgs", "img", "photos")


def split_key(name: str) -> str:
    return _SYNONYMS.get(name.lower(), name.lower())


def splits_of(path: Path) -> Splits:
    path = Path(os.path.abspath(path))
    splits = _folder_splits(path) if path.is_dir() else _file_splits(path)
    return {split_key(name): read for name, read in splits.items()}


def _file_splits(path: Path) -> Splits:
    kind = path.suffix.lower()
    if kind in _TABLES:
        return table_splits(path)
    if kind in _YAML:
        return yolo_splits(path)
    if kind == ".json":
        return {WHOLE: partial(read_coco, path)}
    if kind in (".xlsx", ".xls", ".ods", ".numbers"):
        raise UserError(f"{path}: save the sheet as CSV UTF-8, and give that file.")
    raise UserError(f"{path}: expected a folder, a CSV or TSV table, COCO JSON or a data.yaml.")


def _folder_splits(root: Path) -> Splits:
    folders = {folder.name.lower(): folder for folder in subfolders(root)}
    if (root / "ImageSets" / "Main").is_dir() and (splits := voc_splits(root)):
        return splits
    for name in ("data.yaml", "data.yml", "dataset.yaml", "annotations.json"):
        if (root / name).is_file():
            return _file_splits(root / name)
    if "annotations" in folders and (splits := _annotated_splits(folders)):
        return splits
    named = {name: folder for name, folder in folders.items() if split_key(name) in _SPLITS}
    # Among other folders, a lone `train` is the vehicle.
    if len(named) > 1 or len(named) == len(folders) == 1:
        return {name: partial(_read_split_folder, folder) for name, folder in named.items()}
    return _plain_splits(root)


def _annotated_splits(folders: dict[str, Path]) -> Splits:
    notes = folders["annotations"]
    files = [Path(path) for path in contents(notes)[1]]
    coco = {
        match[1]: path
        for path in files
        if (match := re.fullmatch(r"instances_(.+)\.json", path.name))
    }
    if len(coco) == 1 and split_key(next(iter(coco)).rstrip("0123456789")) not in _SPLITS:
        return _file_splits(*coco.values())
    # train2017 is called train, unless there is also a train2014.
    short = {name.rstrip("0123456789"): path for name, path in coco.items()}
    if coco:
        chosen = short if len(short) == len(coco) else coco
        return {name: partial(read_coco, path) for name, path in chosen.items()}
    photos = next((folders[name] for name in _PHOTO_FOLDERS if name in folders), None)
    if photos and any(suffix(path) == ".xml" for path in files_under(notes)):
        return {WHOLE: partial(read_xml_folder, notes, photos)}
    return {}


def _read_split_folder(folder: Path) -> Listing:
    inner, files = contents(folder)
    if split_key(folder.name) == "test" and not inner and all(map(is_photo, files)):
        return Listing([ListedPhoto(path, []) for path in files])
    splits = _folder_splits(folder)
    if WHOLE not in splits:
        raise UserError(f"{folder} has splits of its own. Give its path, not its parent's.")
    return splits[WHOLE]()


def _plain_splits(root: Path) -> Splits:
    """XML beside the photos, class folders, or photos with the one file that tags them."""
    folders, files = contents(root)
    for folder in folders:
        if os.path.isdir(os.path.join(folder, "ImageSets")):
            raise UserError(f"{root} holds whole data sets. Give one of them, such as {folder}")
    every = list(files_under(root))
    photos = [os.path.splitext(path)[0] for path in every if is_photo(path)]
    notes = {os.path.splitext(path)[0] for path in every if suffix(path) == ".xml"}
    loose = [os.path.basename(path) for path in files if is_photo(path)]
    by_class = not loose and not any(Path(f).name.lower() in _PHOTO_FOLDERS for f in folders)
    described = sum(photo in notes for photo in photos)
    # A few stray XML files do not outweigh class folders.
    if described > (len(photos) // 2 if by_class else 0):
        return {WHOLE: partial(read_xml_folder, root, root)}
    if by_class:
        return {WHOLE: partial(read_class_folders, root)}
    tagging = [path for path in files if suffix(path) in (".csv", ".tsv", ".json", *_YAML)]
    if len(tagging) == 1:
        return _file_splits(Path(tagging[0]))
    if tagging:
        raise UserError(f"{root}: give the file that holds the tags, one of {first_few(tagging)}")
    raise UserError(
        f"{root}: nothing tags {first_few(loose) or 'its photos'}. Put each photo in a folder "
        "named after its class, or give a table, COCO JSON or a data.yaml."
    )
