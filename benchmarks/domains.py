"""The fast recipe on sets like those that users bring, with more and more of their photos boxed.

./run python benchmarks/domains.py SETS OUT [--columns 0,5,...] [--only NAME,...] [KEY VALUE...]

SETS is a folder of data sets that each have a train and a val split with true boxes; see
domain_sets.py. Run it again to go on where it stopped. The columns:

none      no model: each photo's true tags, on a box over most of it
0         tags alone
N         tags, and the boxes of each photo, in file order, with a class that has under N so far
N-alone   those boxed photos, and no others
N-first   as many photos as N has: the first files, whatever their classes
N-page    as many again, in the order in which `wsod2 review` offers them after 0
all       every photo boxed

The first table is mAP on val, to report. The second, to choose settings by, is on the training
photos that a run had no boxes for.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from accuracy import fixed_box_scores, register, train

from wsod2_d2 import load_dataset
from wsod2_d2.commands.review import open_session
from wsod2_d2.config.loading import find_config, load_config
from wsod2_d2.data.images import Photo
from wsod2_d2.data.records import Record, TaggedDataset
from wsod2_d2.engine.exits import as_command
from wsod2_d2.evaluation.estimate import GOOD_AP
from wsod2_d2.evaluation.evaluator import score
from wsod2_d2.modeling.hardware import available_device
from wsod2_d2.recipes.evaluating import stored_detections
from wsod2_d2.run_folder import Run
from wsod2_d2.tables import table

COLUMNS = "none,0,1-alone,1,5-alone,5,5-first,5-page,20-alone,20,all"
FAILED_AP = 20
FIXED_BOX_SHARE = 0.8


def first_photos(dataset: TaggedDataset, each: int) -> list[Record]:
    """Each photo that has a class with fewer than `each` photos so far."""
    counts, chosen = np.zeros(len(dataset.classes), int), []
    for record in dataset.records:
        if (counts[record["tags"]] < each).any():
            counts[record["tags"]] += 1
            chosen.append(record)
    return chosen


def offered_photos(dataset: TaggedDataset, run: Path) -> list[Record]:
    by_digest = {Photo(record["file_name"]).digest: record for record in dataset.records}
    return [by_digest[digest] for digest in open_session(run).queue()]


def run_column(cfg: Any, data: str, val: str, column: str, out: Path) -> dict[str, Any]:
    if column == "none":
        return {"val": fixed_box_scores(val, FIXED_BOX_SHARE)["mAP"]}
    dataset, (count, _, kind) = load_dataset(data), column.partition("-")
    alone = kind == "alone"
    boxed = dataset.records if count == "all" else first_photos(dataset, int(count))
    if kind == "first":
        boxed = dataset.records[: len(boxed)]
    if kind == "page":
        boxed = offered_photos(dataset, out.with_name("0"))[: len(boxed)]
    boxes = register(f"{data} with {column}", dataset, boxed) if boxed else ""
    has_unboxed = len(boxed) < len(dataset.records) and not alone
    values = {
        "DATASETS.TRAIN": [boxes if alone else data],
        "DATASETS.TEST": [val, data] if has_unboxed else [val],
        "WSOD.BOXES": boxes,
        "WSOD.REPORT": False,
    }
    if alone:  # as long as the first stage of a run that has the tags too
        values["SOLVER.STEP_LIMITS"] = cfg.WSOD.STAGES.BOXES.SOLVER.STEP_LIMITS
    run = train(cfg, out, values)
    result = run.results()[val]
    return {
        "val": result["mAP"],
        "unboxed": unboxed_map(run, dataset, boxed) if has_unboxed else None,
        "classes": [(x["AP"], run.estimate().get(name)) for name, x in result["per_class"].items()],
    }


def unboxed_map(run: Run, dataset: TaggedDataset, boxed: list[Record]) -> float:
    seen = {record["image_id"] for record in boxed}
    pairs = zip(dataset.records, stored_detections(run.stage("evaluate"), dataset), strict=True)
    records, found = zip(*((r, x) for r, x in pairs if r["image_id"] not in seen), strict=True)
    return score(replace(dataset, records=list(records)), run.classes, found)["mAP"]


def show_scores(results: dict[str, dict[str, Any]], columns: list[str], split: str) -> None:
    rows = [[name, *(own[c].get(split) for c in columns)] for name, own in results.items()]
    by_column = list(zip(*rows, strict=True))[1:]
    means = [None if None in values else float(np.mean(values)) for values in by_column]
    print(table([f"mAP, {split}", *columns], [*rows, ["mean", *means]]), end="\n\n")


def show_classes(results: dict[str, dict[str, Any]], columns: list[str]) -> None:
    """How many classes fail, and how well the runs' own estimates foresaw their AP on val."""
    rows = []
    for column in columns:
        classes = [pair for own in results.values() for pair in own[column].get("classes", [])]
        classes = [(ap, estimate) for ap, estimate in classes if ap is not None]
        row = [column, f"{sum(ap < FAILED_AP for ap, _ in classes)} of {len(classes)}"]
        known = [(ap, x["AP"], x["needs_more"]) for ap, x in classes if x and x["AP"] is not None]
        if known:
            real, guessed, named = map(np.array, zip(*known, strict=True))
            row += [np.mean(guessed - real), np.abs(guessed - real).mean()]
            row += [f"{named[x].sum()} of {x.sum()}" for x in (real < GOOD_AP, real >= GOOD_AP)]
        if classes:
            rows.append(row + [None] * (6 - len(row)))
    headers = ["classes", f"under {FAILED_AP} AP", "estimate's bias", "its mean error"]
    print(table([*headers, f"named, under {GOOD_AP}", "named, others"], rows))


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("sets", help="a folder of sets, or voc for VOC 2007 trainval and test")
    parser.add_argument("out", type=Path)
    parser.add_argument("--columns", type=lambda text: text.split(","), default=COLUMNS)
    parser.add_argument("--only", type=lambda text: text.split(","))
    args, keys = parser.parse_known_args()
    sets = {"voc": ("voc_2007_trainval", "voc_2007_test")}
    if args.sets != "voc":
        folders = sorted(path for path in Path(args.sets).iterdir() if path.is_dir())
        sets = {path.name: (f"{path}:train", f"{path}:val") for path in folders}
    results: dict[str, dict[str, Any]] = {name: {} for name in args.only or sets}
    with as_command():
        cfg = load_config(find_config("fast"), ["MODEL.DEVICE", available_device("cuda"), *keys])
        for column in args.columns:
            for name, own in results.items():
                own[column] = run_column(cfg, *sets[name], column, args.out / name / column)
    for split in ("val", "unboxed"):
        show_scores(results, args.columns, split)
    show_classes(results, args.columns)


if __name__ == "__main__":
    main()
