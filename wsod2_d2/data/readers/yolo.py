"""YOLO: a text file of boxes for each photo, and class names in a data.yaml or a list."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from wsod2_d2.data.finding import (
    as_path,
    contents,
    files_under,
    is_photo,
    lines_of,
    photos_under,
    read_text,
    suffix,
)
from wsod2_d2.data.listing import FRACTIONS, ListedPhoto, Listing, Mark, first_few, real_box, stem
from wsod2_d2.data.locating import locate
from wsod2_d2.data.records import folded
from wsod2_d2.data.splits import WHOLE, Splits, by_split, is_split, split_key
from wsod2_d2.data.tree import Tree
from wsod2_d2.errors import UserError

NAMES_FILE = re.compile(r"classes\.txt|.+\.names|.+\.labels")
_LARGEST_FRACTION = 1.5  # boxes may overhang a little; beyond this they are in pixels
_LAST_IMAGES = re.compile(r"(.*)/images(/.*|)", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class _Labels:
    """How to read a line of a label file."""

    names: dict[int, str]
    has_keypoints: bool = False


def yolo_splits(path: Path) -> Splits:
    try:
        # This loader builds strings, lists and maps only, so a class called "no" or "010" is text.
        config = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, ValueError, OverflowError, RecursionError) as error:
        raise UserError(f"{path}: not valid YAML ({' '.join(str(error).split())})") from None
    labels = _Labels(_names(path, config), "kpt_shape" in config)
    # CVAT calls a split what the user did, as in `Night: Night.txt`.
    named = {
        key: value
        for key, value in config.items()
        if value and (is_split(key) or (isinstance(value, str) and stem(value) == key))
    }
    if not named:
        return _listed_or_whole(Tree.of(path.parent), labels)
    splits: Splits = {}
    for split, written in named.items():
        written = written if isinstance(written, list) else [written]
        if not all(isinstance(item, str) for item in [*written, config.get("path", "")]):
            raise UserError(f"{path}: `path` and `{split}` must hold paths.")
        sources = [_resolved(path, config.get("path", ""), item) for item in written]
        # Exports name a val and a test folder whether or not they have any.
        if split_key(split) == "train" or len(named) == 1 or any(map(os.path.exists, sources)):
            splits[split] = partial(_read_split, path, sources, labels)
    if not splits:
        raise UserError(f"{path}: no `train:` line says where the photos are.")
    return by_split(splits)


def darknet_splits(tree: Tree, names_file: Path) -> Splits:
    names = [line.strip() for line in read_text(names_file).splitlines()]
    return _listed_or_whole(tree, _Labels(dict(enumerate(filter(None, names)))))


def _listed_or_whole(tree: Tree, labels: _Labels) -> Splits:
    """By train.txt and its like, if there are such lists."""
    lists = {
        stem(path): partial(_read_split, tree.root, [path], labels)
        for path in contents(tree.root)[1]
        if suffix(path) == ".txt" and is_split(stem(path)) and not tree.is_sidecar(path)
    }
    return by_split(lists) or {WHOLE: partial(_read_photos, tree.photos, [], labels)}


def _names(path: Path, config: Any) -> dict[int, str]:
    names = config.get("names") if isinstance(config, dict) else None
    if isinstance(names, list):
        names = {str(number): name for number, name in enumerate(names)}
    if not isinstance(names, dict) or not all(
        number.isdecimal() and isinstance(name, str) for number, name in names.items()
    ):
        raise UserError(f"{path}: `names` must be a list of classes, or a map from their numbers.")
    return {int(number): name for number, name in names.items()}


def _resolved(path: Path, root: str, written: str) -> str:
    """Exports put `../` or their own folder first. The split's name is never dropped."""
    written = as_path(written)
    parts = written.rstrip("/").split("/")
    named = [index for index, part in enumerate(parts) if is_split(part)]
    shorter = ["/".join(parts[i:]) for i in range(1, named[-1] + 1 if named else len(parts))]
    forms = (written.removeprefix("../"), written, *shorter)
    homes = (path.parent / as_path(root), path.parent)
    places = [os.path.abspath(home / form) for form in forms for home in homes]
    return next(filter(os.path.exists, places), os.path.abspath(homes[0] / written))


def _read_split(path: Path, sources: list[str], labels: _Labels) -> Listing:
    photos: list[str] = []
    for source in sources:
        if os.path.isdir(source):
            photos += photos_under(source)
        elif os.path.isfile(source):
            listed = locate(Path(source), [line for _, line in lines_of(source)])
            photos += map(os.path.normpath, listed)
        else:
            raise UserError(f"{path} names {source}, which does not exist.")
    folders = [_labels_folder(source) for source in sources if os.path.isdir(source)]
    return _read_photos(photos, list(filter(os.path.isdir, folders)), labels)


def _read_photos(photos: list[str], label_folders: list[str], labels: _Labels) -> Listing:
    files = _label_files(photos)
    found = [ListedPhoto(p, _read_labels(files[p], labels), frame=FRACTIONS) for p in files]
    used = set(files.values())
    orphans = [
        path
        for folder in label_folders
        for path in files_under(folder)
        if suffix(path) == ".txt" and path not in used and Path(path).name != "classes.txt"
    ]
    warnings = [f"Labels without a photo: {first_few(orphans)}."] if orphans else []
    labelled = {os.path.dirname(photo) for photo, file in files.items() if file}
    if bare := sorted(set(map(os.path.dirname, files)) - labelled):
        warnings.append(f"No label files, so all photos count as negatives, in {first_few(bare)}.")
    return Listing(found, warnings=warnings)


def _labels_folder(folder: str) -> str:
    """The last `images` in the path becomes `labels`, in whichever case that is written."""
    match = _LAST_IMAGES.fullmatch(folder)
    if not match:
        return folder
    spellings = [f"{match[1]}/{name}{match[2]}" for name in ("labels", "Labels", "LABELS")]
    return next(filter(os.path.isdir, spellings), spellings[0])


def _label_files(photos: list[str]) -> dict[str, str | None]:
    """Each photo's, from the labels' folder or from beside it. Its name may differ in case."""
    by_folder = defaultdict(list)
    for photo in photos:
        by_folder[os.path.dirname(photo)].append(photo)
    files: dict[str, str | None] = dict.fromkeys(photos)
    for folder, own in by_folder.items():
        places = filter(os.path.isdir, dict.fromkeys([folder, _labels_folder(folder)]))
        listed = [path for place in places for path in contents(place)[1]]
        exact = {stem(path): path for path in listed if suffix(path) == ".txt"}
        taken = {stem(path) for path in listed if is_photo(path)}
        others = {folded(name): path for name, path in exact.items() if name not in taken}
        for photo in own:
            files[photo] = exact.get(stem(photo)) or others.get(folded(stem(photo)))
    return files


def _read_labels(path: str | None, labels: _Labels) -> list[Mark]:
    marks = []
    for number, line in lines_of(path) if path else []:
        try:
            marks.append(_read_object(line, labels))
        except ValueError as error:
            raise UserError(f"{path}, line {number}: {error}") from None
    return marks


def _read_object(line: str, labels: _Labels) -> Mark:
    label, *values = (float(word) for word in line.split())
    if label not in labels.names:
        raise ValueError(f"class {label:g} is not among the {len(labels.names)} names")
    name = labels.names[int(label)]
    # After a box come its keypoints, or a confidence.
    if len(values) in (4, 5) or (labels.has_keypoints and len(values) > 4):
        x, y, across, down = values[:4]
        xs, ys = [x - across / 2, x + across / 2], [y - down / 2, y + down / 2]
    elif len(values) >= 6 and len(values) % 2 == 0:  # an outline
        xs, ys = values[0::2], values[1::2]
    elif values:
        raise ValueError("expected a class, then x y width height or the points of an outline")
    else:
        return Mark(name)
    if not all(abs(value) <= _LARGEST_FRACTION for value in xs + ys):
        raise ValueError("coordinates must be fractions of the photo, from 0 to 1")
    return Mark(name, real_box(min(xs), min(ys), max(xs), max(ys)))
