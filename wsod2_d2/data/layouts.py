"""Which reader a path needs, and which splits it has."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from wsod2_d2.data.finding import PHOTO_FOLDERS, suffix
from wsod2_d2.data.listing import ListedPhoto, Listing, first_few
from wsod2_d2.data.readers.coco import is_coco, read_coco, read_json
from wsod2_d2.data.readers.cvat import read_cvat
from wsod2_d2.data.readers.folders import read_class_folders
from wsod2_d2.data.readers.sheets import json_table, read_sheets
from wsod2_d2.data.readers.table import table_splits
from wsod2_d2.data.readers.voc import read_xml_folder, voc_splits
from wsod2_d2.data.readers.yolo import NAMES_FILE, darknet_splits, yolo_splits
from wsod2_d2.data.records import ReadOptions
from wsod2_d2.data.splits import WHOLE, Splits, by_split, is_split, split_key, training_split
from wsod2_d2.data.tree import TABLES, YAML, Tree
from wsod2_d2.errors import UserError

_COCO_FILE = re.compile(r"annotations/(instances|labels)_(.+)\.json")


class NothingTags(UserError):
    """A folder of photos and no more, which only some commands can use."""

    def __init__(self, message: str, photos: list[str]) -> None:
        super().__init__(message)
        self.listing = Listing([ListedPhoto(path, []) for path in photos])


def splits_of(path: Path, options: ReadOptions) -> Splits:
    path = Path(os.path.abspath(path))
    return _folder_splits(Tree.of(path), options) if path.is_dir() else _file_splits(path, options)


def _file_splits(path: Path, options: ReadOptions) -> Splits:
    kind = path.suffix.lower()
    if kind in YAML:
        return yolo_splits(path)
    if kind == ".xml":
        return read_cvat(path)
    if kind == ".json":
        content = read_json(path)
        if is_coco(content):
            return {WHOLE: partial(read_coco, path, content)}
        return table_splits(json_table(path, content), options)
    if kind in (".xls", ".ods", ".numbers", ".parquet"):
        raise UserError(f"{path}: save it as .xlsx or as CSV UTF-8, and give that file.")
    if kind in TABLES:
        tables = read_sheets(path, options)
        if len(tables) == 1:
            return table_splits(next(iter(tables.values())), options)
        sheets = {name: partial(table_splits, table, options) for name, table in tables.items()}
        return by_split({name: partial(_one_split, path, read) for name, read in sheets.items()})
    raise UserError(
        f"{path}: expected a folder, a table, JSON, XML or a data.yaml. Unpack an archive first."
    )


def _one_split(path: Path, read_splits: Callable[[], Splits]) -> Listing:
    splits = read_splits()
    if len(splits) > 1:
        raise UserError(f"{path} has splits of its own. Give its path, not its parent's.")
    (read,) = splits.values()
    return read()


def _folder_splits(tree: Tree, options: ReadOptions, in_split: bool = False) -> Splits:
    """Files that tag the photos come first. Folders' names count only where there are none."""
    root, folders = tree.root, tree.photo_folders
    if splits := _standard_layout(tree, options):
        return splits
    notes = [path for path in tree.others if suffix(path) == ".xml" and tree.is_sidecar(path)]
    # A few stray XML files do not outweigh class folders.
    has_xml = len(notes) > (len(tree.photos) // 2 if tree.may_be_classes else 0)
    by_folders = options.class_level and tree.may_be_classes
    seeks_files = not by_folders and (not has_xml or options.column_names)
    if seeks_files and (files := tree.tag_files(tree.near)):
        splits = _tagged_by(tree, files, options)
        # A file that tags test/ alone leaves train/ to speak for itself.
        return splits if WHOLE in splits else _split_folders(tree, options) | splits
    if splits := _split_folders(tree, options):
        return splits
    if inner := _wrapped(tree, in_split):
        return _folder_splits(inner, options, in_split)
    if whole := [name for name in folders if (root / name / "ImageSets").is_dir()]:
        raise UserError(
            f"{root} holds whole data sets. Give one of them, such as {root / whole[0]}"
        )
    if has_xml:
        return _by_folder(tree, {WHOLE: partial(read_xml_folder, tree)})
    if seeks_files and (files := tree.tag_files(tree.others)):
        return _tagged_by(tree, files, options)
    if tree.may_be_classes:
        return {WHOLE: partial(read_class_folders, tree, options.class_level)}
    loose = first_few(map(os.path.basename, tree.loose)) or "its photos"
    message = (
        f"{root}: nothing tags {loose}. Put each photo in a folder named after its class, "
        "or give a table, COCO JSON or a data.yaml."
    )
    is_pile = all(name.lower() in PHOTO_FOLDERS for name in folders)
    raise NothingTags(message, tree.photos) if is_pile else UserError(message)


def _wrapped(tree: Tree, in_split: bool) -> Tree | None:
    """The one folder that holds the whole set, as after unpacking an archive."""
    if len(tree.photo_folders) != 1 or tree.loose:
        return None
    (name,) = tree.photo_folders
    if in_split and not is_split(name) and name.lower() not in PHOTO_FOLDERS:
        return None  # a split may have one class only
    inner = tree.inside(name)
    outside = sorted(set(tree.others) - set(inner.others))
    if any(map(tree.is_sidecar, outside)) or tree.tag_files(outside):
        return None
    has_names = any(NAMES_FILE.fullmatch(os.path.basename(path)) for path in inner.others)
    return inner if inner.photo_folders or has_names else None


def _standard_layout(tree: Tree, options: ReadOptions) -> Splits:
    """VOC, YOLO or COCO, whose folders also hold files that only look as if they tag photos."""
    root, near = tree.root, tree.near
    if (root / "ImageSets" / "Main").is_dir() and (splits := voc_splits(root)):
        return splits
    if configs := tree.tag_files([path for path in near if suffix(path) in YAML]):
        usual = [path for path in configs if path.stem in ("data", "dataset")]
        return _tag_file_splits(root, usual[:1] or configs, options)
    matches = [m for path in near if (m := _COCO_FILE.fullmatch(tree.relative(path)))]
    # Where a split has both, its instances take the place of its labels.
    coco = {match[2]: root / match[0] for match in sorted(matches, key=lambda m: m[1] != "labels")}
    if coco:
        return by_split({name: partial(read_coco, path) for name, path in coco.items()})
    names = [path for path in near if NAMES_FILE.fullmatch(os.path.basename(path))]
    if names and any(suffix(path) == ".txt" and tree.is_sidecar(path) for path in tree.others):
        return _by_folder(tree, darknet_splits(tree, Path(names[0])))
    return {}


def _tagged_by(tree: Tree, files: list[Path], options: ReadOptions) -> Splits:
    try:
        return _by_folder(tree, _tag_file_splits(tree.root, files, options))
    except UserError as error:
        if tree.may_be_classes:
            raise UserError(f"{error}\nTo read the folders' names, pass --class-level 1.") from None
        raise


def _tag_file_splits(root: Path, files: list[Path], options: ReadOptions) -> Splits:
    """One file, or one for each split."""
    if len(files) == 1:
        splits = _file_splits(files[0], options)
        is_named = WHOLE in splits and is_split(files[0].stem)
        return {split_key(files[0].stem): splits[WHOLE]} if is_named else splits
    named = {split_key(path.stem): path for path in files if is_split(path.stem)}
    if len(named) < len(files):
        raise UserError(f"{root}: give the file that holds the tags, one of {first_few(files)}")
    reads = {name: partial(_file_splits, path, options) for name, path in named.items()}
    return {name: partial(_one_split, named[name], read) for name, read in reads.items()}


def _split_names(tree: Tree) -> dict[str, str]:
    """The folders that are splits. Among other folders, a lone `train` is the vehicle."""
    folders = tree.photo_folders
    named = by_split({name: name for name in folders if is_split(name)})
    distinct = len(set(map(split_key, named.values())))
    if distinct >= min(len(folders), 2) and 2 * len(named) >= len(folders):
        return named
    return {}


def _split_folders(tree: Tree, options: ReadOptions) -> Splits:
    inner = {split: tree.inside(name) for split, name in _split_names(tree).items()}
    if options.class_level and not any(own.photo_folders for own in inner.values()):
        return {}
    names = {own.root.name for own in inner.values()}
    others = [*(name for name in tree.photo_folders if name not in names), *tree.loose]

    def read(split: str) -> Listing:
        own = inner[split]
        try:
            listing = _one_split(own.root, partial(_folder_splits, own, options, in_split=True))
        except NothingTags as untagged:
            if split != "test":
                raise
            listing = untagged.listing
        return _warned(listing, f"In no split of {tree.root}, so not read", others)

    return {split: partial(read, split) for split in inner}


def _by_folder(tree: Tree, splits: Splits) -> Splits:
    """One file may tag the photos of train/ and test/, which still must not be mixed."""
    if WHOLE not in splits:
        return splits
    listing = splits[WHOLE]()
    paths = {os.path.normpath(photo.path) for photo in listing.photos}
    unlisted = [path for path in tree.photos if path not in paths]
    if tree.may_be_classes and not _split_names(tree) and 2 * len(unlisted) > len(tree.photos):
        raise UserError(
            f"{tree.root}: its tag file leaves out most photos, such as {unlisted[0]}. "
            "To read the photos that it lists, give that file."
        )
    listing = _warned(listing, "These photos are not listed, so not read", unlisted)
    tree = next((tree.inside(n) for n in tree.photo_folders if n.lower() in PHOTO_FOLDERS), tree)
    prefixes = {split: f"{tree.root / name}{os.sep}" for split, name in _split_names(tree).items()}
    default = training_split(prefixes) or WHOLE
    parts: dict[str, list[ListedPhoto]] = {}
    for photo in listing.photos:
        split = next((s for s, start in prefixes.items() if photo.path.startswith(start)), default)
        parts.setdefault(split, []).append(photo)
    return {s: partial(replace, listing, photos=own) for s, own in (parts or {WHOLE: []}).items()}


def _warned(listing: Listing, title: str, names: list[str]) -> Listing:
    if not names:
        return listing
    return replace(listing, warnings=[*listing.warnings, f"{title}: {first_few(names)}."])
