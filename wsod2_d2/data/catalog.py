"""Data sets by name or path. Only `register_dataset` changes Detectron2's catalogues."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode

from wsod2_d2.data.assembly import assemble
from wsod2_d2.data.finding import photos_under
from wsod2_d2.data.images import Photo
from wsod2_d2.data.layouts import NothingTags, splits_of
from wsod2_d2.data.listing import ListedPhoto, Listing, first_few
from wsod2_d2.data.readers.coco import read_coco
from wsod2_d2.data.readers.registered import read_registered
from wsod2_d2.data.readers.voc import read_voc_split
from wsod2_d2.data.records import ReadOptions, Record, TaggedDataset, TrueBoxes, folded
from wsod2_d2.data.splits import USUAL_SPLITS, WHOLE, split_key, training_split
from wsod2_d2.errors import UserError

_VOC = re.compile(r"voc_(2007|2012)_(train|val|trainval|test)")
_COCO = re.compile(r"coco_(2014|2017)_(train|val)")
_DEFAULTS = ReadOptions()


def datasets_root() -> Path:
    return Path(os.getenv("DETECTRON2_DATASETS", "datasets")).expanduser()


def load_dataset(name: str, options: ReadOptions = _DEFAULTS) -> TaggedDataset:
    """`name` is built in, registered with Detectron2, or a path with an optional `:SPLIT`."""
    if name in DatasetCatalog and (source := MetadataCatalog.get(name).get("wsod_source")):
        path, own = source
        return replace(load_dataset(path, _combined(own, options)), name=name)
    with _file_errors(name):
        return assemble(name, _read(name, options), options)


def load_every_split(name: str, options: ReadOptions) -> dict[str, TaggedDataset]:
    """All splits of a path without `:SPLIT`, tagged or not. A photo in two goes to the first."""
    if not _is_whole_path(name):
        return {WHOLE: load_dataset(name, options)}
    return {
        split: assemble(f"{name}:{split}" if split else name, listing, options)
        for split, listing in list_every_split(name, options).items()
    }


def list_every_split(name: str, options: ReadOptions) -> dict[str, Listing]:
    """What `load_every_split` is made from."""
    with _file_errors(name):
        if not _is_whole_path(name):
            return {WHOLE: _read(name, options)}
        try:
            splits = splits_of(Path(name).expanduser(), options)
        except NothingTags as untagged:
            return {WHOLE: untagged.listing}
        listings, seen = {}, set()
        for split in dict.fromkeys([*(x for x in USUAL_SPLITS if x in splits), *splits]):
            listing = _listing(splits[split])
            if photos := [photo for photo in listing.photos if photo.path not in seen]:
                listings[split] = replace(listing, photos=photos)
                seen |= {photo.path for photo in photos}
    if not listings:
        raise UserError(f"{name} lists no photos.")
    return listings


def load_untagged(folder: str) -> TaggedDataset:
    """Every photo under `folder`, whatever else lies there."""
    with _file_errors(folder):
        photos = [ListedPhoto(path, []) for path in photos_under(os.path.expanduser(folder))]
    return assemble(folder, Listing(photos), _DEFAULTS)


def check_names(names: set[str], datasets: Sequence[TaggedDataset]) -> None:
    """Each of the options' `names` must be in one of the data sets, at least."""
    if unknown := sorted(names.difference(*(dataset.matched for dataset in datasets))):
        raise UserError(
            f"No folder, tag or column is called {first_few(map(repr, unknown))} in "
            f"{datasets[0].name}. Its classes are {first_few(datasets[0].classes, 10)}."
        )


def _combined(own: ReadOptions, more: ReadOptions) -> ReadOptions:
    values = asdict(own)
    for key, value in asdict(more).items():
        values[key] = values[key] + value if isinstance(value, tuple) else values[key] or value
    return ReadOptions(**values)


def _listing(read: Callable[[], Listing]) -> Listing:
    """What `read` gives; or, where nothing tags the photos, those photos without tags."""
    try:
        return read()
    except NothingTags as untagged:
        return untagged.listing


def _is_whole_path(name: str) -> bool:
    return name not in DatasetCatalog and os.path.exists(os.path.expanduser(name))


def source_path(name: str) -> Path | None:
    """The file or folder that `name` reads, if it is a path."""
    paths = [os.path.expanduser(text) for text in (name, name.rpartition(":")[0])]
    return next((Path(p) for p in paths if os.path.exists(p) and name not in DatasetCatalog), None)


def held_out_split(name: str, options: ReadOptions = _DEFAULTS) -> str | None:
    """The labelled test or val split beside the one that a path without `:SPLIT` trains on."""
    if not _is_whole_path(name):
        return None
    with _file_errors(name):
        splits = splits_of(Path(name).expanduser(), options)
        training = training_split(splits)
        for split in ("test", "val"):
            if training is None or split not in splits or split == training:
                continue
            try:
                tagged = {photo.path for photo in _listing(splits[split]).photos if photo.marks}
            except UserError as error:
                advice = f"To train without the {split} split, give {name}:{training}"
                raise UserError(f"{error}\n{advice}") from None
            # VOC's val is part of its trainval, and many a data.yaml names one folder twice.
            if tagged and not tagged <= {photo.path for photo in splits[training]().photos}:
                return f"{name}:{split}"
    return None


def register_dataset(name: str, path: str | os.PathLike, **answers: Any) -> None:
    """Name a path, with `:SPLIT` if wanted, for our loader and for Detectron2's own.

    `answers` are the fields of `ReadOptions`, such as `negatives=["empty"]`.
    """
    if name in DatasetCatalog:
        raise UserError(f"A data set is already registered as {name!r}. Choose another name.")
    for key, value in answers.items():
        if getattr(_DEFAULTS, key, None) == ():
            answers[key] = (value,) if isinstance(value, str) else tuple(value)
    options = ReadOptions(**answers)
    source = os.path.abspath(os.path.expanduser(path))
    dataset = load_dataset(source, options)
    DatasetCatalog.register(name, lambda: [_stock_record(dataset, r) for r in dataset.records])
    MetadataCatalog.get(name).set(thing_classes=dataset.classes, wsod_source=(source, options))


def training_records(datasets: Sequence[TaggedDataset]) -> tuple[list[Record], list[str]]:
    """The records of several data sets, and the classes that they are tagged with."""
    spellings: dict[str, str] = {}
    for name in (name for dataset in datasets for name in dataset.tagged_classes):
        spellings.setdefault(folded(name), name)
    classes = list(spellings.values())
    if not classes:
        raise UserError(f"DATASETS.TRAIN holds no tagged photo: {[d.name for d in datasets]}")
    tagged = (replace(dataset, truth={}).with_classes(classes) for dataset in datasets)
    return [record for dataset in tagged for record in dataset.records], classes


@contextmanager
def _file_errors(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"{name} cannot be read: {error}") from None


def _read(name: str, options: ReadOptions) -> Listing:
    # Detectron2's own VOC loader drops the difficult flag, and crashes on today's numpy.
    if match := _VOC.fullmatch(name):
        root = datasets_root() / f"VOC{match[1]}"
        listing = read_voc_split(root, _built_in(name, root, f"ImageSets/Main/{match[2]}.txt"))
        return replace(listing, ap_rule="11-point" if match[1] == "2007" else "area")
    if match := _COCO.fullmatch(name):
        root, part = datasets_root() / "coco", match[2] + match[1]
        path = _built_in(name, root, f"annotations/instances_{part}.json")
        return read_coco(path, photos_folder=root / part)
    if name in DatasetCatalog:
        return read_registered(name)
    return _read_path(name, options)


def _built_in(name: str, root: Path, inside: str) -> Path:
    if not (root / inside).is_file():
        raise UserError(
            f"Data set {name} was not found: there is no {root / inside}.\n"
            f"Set DETECTRON2_DATASETS to the folder that holds {root.name}; see datasets/README.md."
        )
    return root / inside


def _read_path(name: str, options: ReadOptions) -> Listing:
    path, asked = os.path.expanduser(name), ""
    if not os.path.exists(path):
        path, _, asked = path.rpartition(":")
    if not os.path.exists(path):
        raise UserError(
            f"Unknown data set {name!r}: no such file or folder, built-in name such as "
            "voc_2007_trainval, or name in Detectron2's DatasetCatalog."
        )
    splits = splits_of(Path(path), options)
    for split in (asked.lower(), split_key(asked)) if asked else (training_split(splits),):
        if split is not None and split in splits:
            return splits[split]()
    if WHOLE in splits:
        raise UserError(f"{path} has no splits. Leave out :{asked}.")
    raise UserError(
        f"{path} has no split {asked or 'train'!r}. "
        f"Write {path}:SPLIT, with one of {first_few(splits)}."
    )


def _stock_record(dataset: TaggedDataset, record: Record) -> Record:
    """In Detectron2's usual form. A tag without a box becomes a box without area."""
    truth = dataset.truth.get(record["image_id"]) or TrueBoxes.from_rows([])
    objects = [*zip(truth.boxes.tolist(), truth.classes.tolist(), truth.ignored, strict=True)]
    objects += [([0.0] * 4, tag, False) for tag in record["tags"] if tag not in truth.tags]
    height, width = Photo(record["file_name"]).size
    annotations = [
        {"bbox": box, "bbox_mode": BoxMode.XYXY_ABS, "category_id": label, "iscrowd": int(ignored)}
        for box, label, ignored in objects
    ]
    return {**record, "height": height, "width": width, "annotations": annotations}
