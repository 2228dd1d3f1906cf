"""Data sets by name or path. Only `register_dataset` changes Detectron2's catalogues."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode

from wsod2_d2.data.images import Photo
from wsod2_d2.data.layouts import split_key, splits_of
from wsod2_d2.data.listing import WHOLE, Listing, Splits, assemble, first_few
from wsod2_d2.data.readers.coco import read_coco
from wsod2_d2.data.readers.registered import read_registered
from wsod2_d2.data.readers.voc import read_voc_split
from wsod2_d2.data.records import ReadOptions, Record, TaggedDataset, TrueBoxes, folded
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
        both = ReadOptions((*own.negatives, *options.negatives), (*own.keep, *options.keep))
        return replace(load_dataset(path, both), name=name)
    with _file_errors(name):
        return assemble(name, _read(name), options)


def source_path(name: str) -> Path | None:
    """The file or folder that `name` reads, if it is a path."""
    paths = [os.path.expanduser(text) for text in (name, name.rpartition(":")[0])]
    return next((Path(p) for p in paths if os.path.exists(p) and name not in DatasetCatalog), None)


def held_out_split(name: str) -> str | None:
    """The labelled test or val split beside the one that a path without `:SPLIT` trains on."""
    if name in DatasetCatalog or not os.path.exists(os.path.expanduser(name)):
        return None
    with _file_errors(name):
        splits = splits_of(Path(name).expanduser())
        training = _training_split(splits)
        for split in ("test", "val"):
            if training is None or split not in splits or split == training:
                continue
            tagged = {photo.path for photo in splits[split]().photos if photo.marks}
            # VOC's val is part of its trainval, and many a data.yaml names one folder twice.
            if tagged and not tagged <= {photo.path for photo in splits[training]().photos}:
                return f"{name}:{split}"
    return None


def register_dataset(
    name: str, path: str | os.PathLike, *, negatives: Sequence[str] = (), keep: Sequence[str] = ()
) -> None:
    """Name a path, with `:SPLIT` if wanted, for our loader and for Detectron2's own."""
    if name in DatasetCatalog:
        raise UserError(f"A data set is already registered as {name!r}. Choose another name.")
    options = ReadOptions(*((x,) if isinstance(x, str) else tuple(x) for x in (negatives, keep)))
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
    return [r for dataset in datasets for r in dataset.with_classes(classes).records], classes


@contextmanager
def _file_errors(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"{name} cannot be read: {error}") from None


def _read(name: str) -> Listing:
    # Detectron2's own VOC loader drops the difficult flag, and crashes on today's numpy.
    if match := _VOC.fullmatch(name):
        root = datasets_root() / f"VOC{match[1]}"
        listing = read_voc_split(root, _built_in(name, root, f"ImageSets/Main/{match[2]}.txt"))
        return replace(listing, ap_rule="11-point" if match[1] == "2007" else "area")
    if match := _COCO.fullmatch(name):
        root, part = datasets_root() / "coco", match[2] + match[1]
        return read_coco(_built_in(name, root, f"annotations/instances_{part}.json"), root / part)
    if name in DatasetCatalog:
        return read_registered(name)
    return _read_path(name)


def _built_in(name: str, root: Path, inside: str) -> Path:
    if not (root / inside).is_file():
        raise UserError(
            f"Data set {name} was not found: there is no {root / inside}.\n"
            f"Set DETECTRON2_DATASETS to the folder that holds {root.name}; see datasets/README.md."
        )
    return root / inside


def _read_path(name: str) -> Listing:
    path, asked = os.path.expanduser(name), ""
    if not os.path.exists(path):
        path, _, asked = path.rpartition(":")
    if not os.path.exists(path):
        raise UserError(
            f"Unknown data set {name!r}: no such file or folder, built-in name such as "
            "voc_2007_trainval, or name in Detectron2's DatasetCatalog."
        )
    splits = splits_of(Path(path))
    split = split_key(asked) or _training_split(splits)
    if split is not None and split in splits:
        return splits[split]()
    if WHOLE in splits:
        raise UserError(f"{path} has no splits. Leave out :{asked}.")
    raise UserError(
        f"{path} has no split {asked or 'train'!r}. "
        f"Write {path}:SPLIT, with one of {first_few(splits)}."
    )


def _training_split(splits: Splits) -> str | None:
    return next((split for split in (WHOLE, "trainval", "train") if split in splits), None)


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
