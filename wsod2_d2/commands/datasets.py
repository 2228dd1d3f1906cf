"""Reading and checking a command's data, before any long work starts."""

import logging
from collections.abc import Iterable, Sequence, Set
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from wsod2_d2.data.catalog import check_names, load_dataset
from wsod2_d2.data.images import Photo
from wsod2_d2.data.inspection import learning_problems
from wsod2_d2.data.records import ReadOptions, Record, TaggedDataset
from wsod2_d2.engine.stages import gathered, own_share
from wsod2_d2.errors import UserError, listed, printable
from wsod2_d2.loading.precomputed import Precomputed, for_each_photo

logger = logging.getLogger(__name__)


def read_options(cfg: CfgNode) -> ReadOptions:
    values: dict[str, Any] = {}
    for field in fields(ReadOptions):
        value = cfg.WSOD.DATA["KEEP_CLASSES" if field.name == "keep" else field.name.upper()]
        # A config gives a folder called 2024 as a number.
        values[field.name] = tuple(map(str, value)) if field.default == () else value
    return ReadOptions(**values)


def bad_photos(cfg: CfgNode, paths: Sequence[str]) -> dict[str, str]:
    """Why each photo that cannot be used cannot. One that the cache knows is not decoded again."""
    precomputed = Precomputed.from_config(cfg)

    def fault(photo: Photo) -> str:
        try:
            precomputed.check(photo)
        except UserError as error:
            return str(error)
        return ""

    faults = for_each_photo([{"file_name": path} for path in paths], fault, "checking photos")
    return {path: why for path, why in zip(paths, faults, strict=True) if why}


def read_datasets(
    cfg: CfgNode, names: Sequence[str], inherited: Set[str] | None = None
) -> tuple[dict[str, TaggedDataset], dict[str, str]]:
    """The data sets by name, with usable photos only; and the photos left out, with the reason."""
    datasets = load_datasets(cfg, names)
    log_warnings(datasets.values())
    return checked(cfg, datasets, inherited)


def load_datasets(cfg: CfgNode, names: Sequence[str]) -> dict[str, TaggedDataset]:
    return {name: load_dataset(name, read_options(cfg)) for name in dict.fromkeys(names)}


def checked(
    cfg: CfgNode, datasets: dict[str, TaggedDataset], inherited: Set[str] | None
) -> tuple[dict[str, TaggedDataset], dict[str, str]]:
    """The options' names must be in the data, but for those `inherited` from a run (None: all)."""
    if inherited is not None:
        check_names(read_options(cfg).names - inherited, list(datasets.values()))
    for dataset in datasets.values():
        len(dataset.truth)  # boxes that do not fit their photos stop the command here
    paths = dict.fromkeys(r["file_name"] for dataset in datasets.values() for r in dataset.records)
    own = bad_photos(cfg, own_share(list(paths)))
    bad = dict(sorted(item for share in gathered(own) for item in share.items()))
    if bad and not cfg.WSOD.DATA.SKIP_BAD_PHOTOS:
        raise UserError(
            f"{listed('These photos cannot be used:', list(bad.values()))}\nMend them, or leave "
            "them out with --skip-bad-photos (the key WSOD.DATA.SKIP_BAD_PHOTOS)."
        )
    if bad:
        logger.warning("%s", listed("Leaving out:", list(bad.values())))
    for name, dataset in datasets.items():
        records = [record for record in dataset.records if record["file_name"] not in bad]
        if not records:
            raise UserError(f"{name} has no usable photo.")
        datasets[name] = replace(dataset, records=records)
    return datasets, bad


def read_dataset(cfg: CfgNode, name: str, inherited: Set[str] | None = None) -> TaggedDataset:
    return read_datasets(cfg, [name], inherited)[0][name]


def log_warnings(datasets: Iterable[TaggedDataset]) -> None:
    for warning in dict.fromkeys(warning for dataset in datasets for warning in dataset.warnings):
        logger.warning("%s", printable(warning))


def check_tags(cfg: CfgNode, records: Sequence[Record], classes: list[str]) -> None:
    if cfg.WSOD.DATA.CHECK_TAGS and (problems := learning_problems(records, classes)):
        raise UserError(
            f"{listed('These tags cannot teach a detector:', problems)}\n"
            "To train all the same, add WSOD.DATA.CHECK_TAGS False."
        )


def check_apart(out: Path, sources: Iterable[Path | None]) -> None:
    """Output inside a folder of the user's data would be read as part of it the next time."""
    for source in sources:
        if source and out.resolve().is_relative_to(source.resolve()):
            raise UserError(f"{out} is inside the data, {source}. Choose a place outside it.")
