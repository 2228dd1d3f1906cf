"""YOLO's data.yaml, with a text file of boxes for each photo."""

import functools
import os
from pathlib import Path
from typing import Any

import yaml

from wsod2_d2.data.finding import as_path, files_under, lines_of, photos_under, read_text, suffix
from wsod2_d2.data.images import Photo
from wsod2_d2.data.listing import ListedPhoto, Listing, Mark, Splits, first_few, real_box
from wsod2_d2.errors import UserError

_LARGEST_FRACTION = 1.5  # boxes may overhang a little; beyond this they are in pixels


def yolo_splits(path: Path) -> Splits:
    try:
        # This loader builds strings, lists and maps only, so a class called "no" or "010" is text.
        config = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, ValueError, OverflowError, RecursionError) as error:
        raise UserError(f"{path}: not valid YAML ({' '.join(str(error).split())})") from None
    names = _names(path, config)
    splits: Splits = {}
    for split in ("train", "val", "valid", "test"):
        written = config.get(split) or []
        written = written if isinstance(written, list) else [written]
        if not all(isinstance(item, str) for item in [*written, config.get("path", "")]):
            raise UserError(f"{path}: `path` and `{split}` must hold paths.")
        sources = [_resolved(path, config.get("path", ""), item) for item in written]
        # Exports name a val and a test folder whether or not they have any.
        if sources and (split == "train" or any(map(os.path.exists, sources))):
            splits[split] = functools.partial(_read_split, path, sources, names)
    if not splits:
        raise UserError(f"{path}: no `train:` line says where the photos are.")
    return splits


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
    written = as_path(written)
    # Roboflow writes ../train/images for a folder beside data.yaml.
    forms = (written.removeprefix("../"), written)
    homes = (path.parent / as_path(root), path.parent)
    places = [os.path.abspath(home / form) for home in homes for form in forms]
    return next(filter(os.path.exists, places), os.path.abspath(homes[0] / written))


def _read_split(path: Path, sources: list[str], names: dict[int, str]) -> Listing:
    photos: list[str] = []
    for source in sources:
        if os.path.isdir(source):
            photos += photos_under(source)
        elif os.path.isfile(source):
            listed = [as_path(line) for _, line in lines_of(source)]
            photos += [os.path.normpath(Path(source).parent / line) for line in listed]
        else:
            raise UserError(f"{path} names {source}, which does not exist.")
    labels = {photo: _label_file(photo) for photo in photos}
    found = [ListedPhoto(p, _read_labels(label, p, names)) for p, label in labels.items()]
    used = set(labels.values())
    orphans = [
        label
        for source in sources
        if os.path.isdir(source) and os.path.isdir(folder := _labels_folder(source))
        for label in files_under(folder)
        if suffix(label) == ".txt" and label not in used and Path(label).name != "classes.txt"
    ]
    return Listing(
        found, warnings=[f"Labels without a photo: {first_few(orphans)}."] * bool(orphans)
    )


def _labels_folder(folder: str) -> str:
    """The last `images` in the path becomes `labels`."""
    before, images, after = (folder + os.sep).rpartition(f"{os.sep}images{os.sep}")
    return os.path.normpath(os.path.join(before + os.sep, "labels", after)) if images else folder


def _label_file(photo: str) -> str:
    beside = os.path.splitext(photo)[0] + ".txt"
    folder, name = os.path.split(beside)
    usual = os.path.join(_labels_folder(folder), name)
    return usual if os.path.isfile(usual) else beside


def _read_labels(path: str, photo: str, names: dict[int, str]) -> list[Mark]:
    lines = lines_of(path) if os.path.isfile(path) else []
    try:
        size = Photo(photo).size if lines else (0, 0)
    except UserError:
        size = (0, 0)  # its tags stay, and it is reported later with every other bad photo
    marks = []
    for number, line in lines:
        try:
            marks.append(_read_object(line, names, *size))
        except ValueError as error:
            raise UserError(f"{path}, line {number}: {error}") from None
    return marks


def _read_object(line: str, names: dict[int, str], height: int, width: int) -> Mark:
    label, *values = (float(word) for word in line.split())
    if label not in names:
        raise ValueError(f"class {label:g} is not among the {len(names)} names")
    if len(values) in (4, 5):  # the fifth is a confidence
        x, y, across, down = values[:4]
        xs, ys = [x - across / 2, x + across / 2], [y - down / 2, y + down / 2]
    elif len(values) >= 6 and len(values) % 2 == 0:  # an outline
        xs, ys = values[0::2], values[1::2]
    elif values:
        raise ValueError("expected a class, then x y width height or the points of an outline")
    else:
        return Mark(names[int(label)])
    if not all(abs(value) <= _LARGEST_FRACTION for value in xs + ys):
        raise ValueError("coordinates must be fractions of the photo, from 0 to 1")
    box = real_box(min(xs) * width, min(ys) * height, max(xs) * width, max(ys) * height)
    return Mark(names[int(label)], box)
