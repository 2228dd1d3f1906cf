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
from wsod2_d2.data.splits import (
    WHOLE,
    Splits,
    by_split,
    is_split,
    split_folders,
    split_key,
    training_split,
)
from wsod2_d2.data.tree import TABLES, UNREAD_TABLES, YAML, Tree
from wsod2_d2.errors import UserError

_COCO_FILE = re.compile(r"annotations/(instances|labels)_(.+)\.json")
_BY_FOLDERS = "If the folders' names are the classes, pass --class-level 1."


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
    if kind in UNREAD_TABLES:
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
    root = tree.root
    reads_files = not (options.class_level and tree.may_be_classes)
    # A few stray XML files do not outweigh class folders.
    strays = len(tree.photos) // 2 if tree.may_be_classes else 0
    has_xml = reads_files and len(tree.sidecars(".xml")) > strays
    seeks_tag_files = reads_files and (not has_xml or options.column_names)
    if reads_files and (splits := _standard_layout(tree, options)):
        return splits
    if seeks_tag_files and (splits := _tagged_by(tree, tree.top_files, options)):
        # A file that tags test/ alone leaves train/ to speak for itself.
        return splits if WHOLE in splits else _folder_a_split(tree, options) | splits
    if splits := _folder_a_split(tree, options):
        return splits
    if inner := _wrapped(tree, in_split):
        return _folder_splits(inner, options, in_split)
    if whole := [name for name in tree.photo_folders if (root / name / "ImageSets").is_dir()]:
        raise UserError(
            f"{root} holds whole data sets. Give one of them, such as {root / whole[0]}"
        )
    if has_xml:
        return _parted_by_folder(tree, read_xml_folder(tree))
    if seeks_tag_files and (splits := _tagged_by(tree, tree.others, options)):
        return splits
    if reads_files:
        _check_no_label_files(tree)
    if tree.may_be_classes:
        return {WHOLE: partial(read_class_folders, tree, options.class_level)}
    loose = first_few(map(os.path.basename, tree.loose)) or "its photos"
    message = (
        f"{root}: nothing tags {loose}. Put each photo in a folder named after its class, "
        "or give a table, COCO JSON or a data.yaml."
    )
    is_pile = all(name.lower() in PHOTO_FOLDERS for name in tree.photo_folders)
    raise NothingTags(message, tree.photos) if is_pile else UserError(message)


def _check_no_label_files(tree: Tree) -> None:
    """Labels that cannot be read must not give way to folders' names."""
    for kind, advice in (
        (".txt", "List YOLO's classes in a classes.txt, one a line."),
        (".json", "Convert them to COCO, VOC or YOLO."),
    ):
        if tree.has_label_files(kind):
            raise _offering_folders(tree, f"{tree.root}: photos have {kind} labels. {advice}")


def _offering_folders(tree: Tree, message: str) -> UserError:
    own = _training_part(tree)
    has_classes = own.may_be_classes and len(own.photo_folders) > 1
    return UserError(f"{message}\n{_BY_FOLDERS}" if has_classes else message)


def _training_part(tree: Tree) -> Tree:
    folders = split_folders(tree.photo_folders)
    split = training_split(folders)
    return tree.inside(folders[split]) if split else tree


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
    root, files = tree.root, tree.top_files
    if (root / "ImageSets" / "Main").is_dir() and (splits := voc_splits(root)):
        return splits
    if configs := tree.tag_files([path for path in files if suffix(path) in YAML]):
        usual = [path for path in configs if path.stem in ("data", "dataset")]
        return _tag_file_splits(root, usual[:1] or configs, options)
    matches = [m for path in files if (m := _COCO_FILE.fullmatch(tree.relative(path)))]
    # Where a split has both, its instances take the place of its labels.
    coco = {match[2]: root / match[0] for match in sorted(matches, key=lambda m: m[1] != "labels")}
    if coco:
        return by_split({name: partial(read_coco, path) for name, path in coco.items()})
    names = [path for path in files if NAMES_FILE.fullmatch(os.path.basename(path))]
    if names and tree.has_label_files(".txt"):
        splits = darknet_splits(tree, Path(names[0]))
        return _parted_by_folder(tree, splits[WHOLE]()) if WHOLE in splits else splits
    return {}


def _tagged_by(tree: Tree, paths: list[str], options: ReadOptions) -> Splits:
    """The splits of those files among `paths` that tag the photos, if any do."""
    if not (files := tree.tag_files(paths)):
        return {}
    try:
        splits = _tag_file_splits(tree.root, files, options)
        if WHOLE not in splits:
            return splits
        listing = splits[WHOLE]()
    except UserError as error:
        raise _offering_folders(tree, str(error)) from None
    own = _training_part(tree)
    if own.may_be_classes:
        if not any(photo.marks for photo in listing.photos):
            return {}  # it only describes the photos, say by their sizes
        left_out, total = len(_unlisted(own, listing)), len(own.photos)
        tags_other_splits = own is not tree and left_out == total
        if 2 * left_out >= total and not tags_other_splits:
            cause = f"{files[0]} leaves out {left_out} of the {total} photos in {own.root}."
            raise _offering_folders(tree, f"{cause} To read those that it lists, give that file.")
    return _parted_by_folder(tree, listing)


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


def _folder_a_split(tree: Tree, options: ReadOptions) -> Splits:
    """train/ beside val/, each of which is read as a data set of its own."""
    folders = split_folders(tree.photo_folders)
    inner = {split: tree.inside(name) for split, name in folders.items()}
    is_flat = not any(own.photo_folders for own in inner.values())
    if is_flat and options.class_level:
        return {}
    others = [*(name for name in tree.photo_folders if name not in folders.values()), *tree.loose]

    def read(split: str) -> Listing:
        own = inner[split]
        try:
            listing = _one_split(own.root, partial(_folder_splits, own, options, in_split=True))
        except NothingTags as untagged:
            if split != "test":
                # train_station/ and test_tube/ may be classes after all.
                hint = f"\n{_BY_FOLDERS}" if is_flat and len(inner) > 1 else ""
                raise NothingTags(f"{untagged}{hint}", own.photos) from None
            listing = untagged.listing
        return _warned(listing, f"In no split of {tree.root}, so not read", others)

    return {split: partial(read, split) for split in inner}


def _parted_by_folder(tree: Tree, listing: Listing) -> Splits:
    """One file may tag the photos of train/ and test/, which still must not be mixed."""
    listing = _warned(listing, "These photos are not listed, so not read", _unlisted(tree, listing))
    tree = next((tree.inside(n) for n in tree.photo_folders if n.lower() in PHOTO_FOLDERS), tree)
    folders = split_folders(tree.photo_folders)
    prefixes = {split: f"{tree.root / name}{os.sep}" for split, name in folders.items()}
    default = training_split(prefixes) or WHOLE
    parts: dict[str, list[ListedPhoto]] = {}
    for photo in listing.photos:
        split = next((s for s, start in prefixes.items() if photo.path.startswith(start)), default)
        parts.setdefault(split, []).append(photo)
    return {s: partial(replace, listing, photos=own) for s, own in (parts or {WHOLE: []}).items()}


def _unlisted(tree: Tree, listing: Listing) -> list[str]:
    listed = {os.path.normpath(photo.path) for photo in listing.photos}
    return [path for path in tree.photos if path not in listed]


def _warned(listing: Listing, title: str, names: list[str]) -> Listing:
    if not names:
        return listing
    return replace(listing, warnings=[*listing.warnings, f"{title}: {first_few(names)}."])
