"""What each `wsod2` command calls, and prints."""

import json
import shlex
from argparse import Namespace
from functools import partial
from typing import Any

from detectron2.config import CfgNode

from wsod2_d2.commands.datasets import bad_photos, read_options
from wsod2_d2.commands.evaluate import score_on
from wsod2_d2.commands.label import label_photos
from wsod2_d2.commands.paper_tables import run_table
from wsod2_d2.commands.predict import predict_photos
from wsod2_d2.commands.proposals import propose
from wsod2_d2.commands.train import train_run
from wsod2_d2.config.loading import changed, find_config, load_config, pairs
from wsod2_d2.data.cache import Cache, cache_root
from wsod2_d2.data.catalog import datasets_root, held_out_split, load_dataset
from wsod2_d2.data.download import download_voc
from wsod2_d2.data.inspection import inspect_dataset
from wsod2_d2.detector import Detector
from wsod2_d2.engine.exits import as_command
from wsod2_d2.engine.launch import Cluster, launch
from wsod2_d2.errors import UserError, listed, printable
from wsod2_d2.report.page import write_report
from wsod2_d2.run_folder import Run
from wsod2_d2.tables import recall_table, results_table, table


def run_command(args: Namespace) -> None:
    with as_command():
        _COMMANDS[args.command](args)


def _changes(args: Namespace) -> dict[str, Any]:
    """What the command line changes in the config."""
    flags = {
        "WSOD.DATA.NEGATIVES": getattr(args, "negatives", None),
        "WSOD.DATA.KEEP_CLASSES": getattr(args, "keep_class", None),
        "WSOD.DATA.SKIP_BAD_PHOTOS": getattr(args, "skip_bad_photos", None),
    }
    return {key: value for key, value in flags.items() if value} | pairs(args.keys)


def _config(name: str, args: Namespace) -> CfgNode:
    return changed(load_config(find_config(name)), _changes(args))


def _detector(args: Namespace, *, cached: bool = False) -> Detector:
    return Detector.load(args.run, _changes(args), cached=cached)


def _next(*words: object) -> None:
    print("  " + printable(shlex.join(["wsod2", *map(str, words)])))


def train(args: Namespace) -> None:
    if args.resume and not args.config and Run.exists(args.out):
        stored = Run.open(args.out).cfg
        cfg = changed(stored, {"MODEL.DEVICE": "cuda"} | _changes(args))
        tests = (
            [args.val]
            if args.val
            else [n for n in cfg.DATASETS.TEST if n not in cfg.DATASETS.TRAIN]
        )
    else:
        cfg = _config(args.config or "fast", args)
        tests = [name for name in [args.val or held_out_split(args.data)] if name]
    data = {
        "DATASETS.TRAIN": [args.data],
        "DATASETS.TEST": list(dict.fromkeys([*tests, args.data])),
    }
    cfg = changed(cfg, data | {"OUTPUT_DIR": str(args.out)} | pairs(args.keys))
    launch(partial(train_run, resume=args.resume), cfg, Cluster(args.num_gpus))
    print("Next, find objects in new photos:")
    _next("predict", args.out, "PHOTOS", "--out", "detections")


def inspect(args: Namespace) -> None:
    cfg = _config("fast", args)
    dataset = load_dataset(args.data, read_options(cfg))
    found = inspect_dataset(dataset)
    bad = list(bad_photos(cfg, [record["file_name"] for record in dataset.records]).values())
    found["warnings" if args.skip_bad_photos else "problems"] += bad
    if args.json:
        print(json.dumps(found, indent=2))
        return
    print(table(("class", "photos"), found["classes"].items()))
    boxes = "with true boxes, for scoring only" if found["has_boxes"] else "with no true boxes"
    print(f"\n{found['images']} photos, {found['negatives']} of them with no tag; {boxes}.")
    for title, key in (("Warnings:", "warnings"), ("These would stop training:", "problems")):
        if found[key]:
            print(listed(title, found[key]))
    if not found["problems"]:
        print("Nothing here would stop training.")


def evaluate(args: Namespace) -> None:
    result = score_on(_detector(args, cached=True), args.data)
    print(json.dumps(result, indent=2) if args.json else results_table(result))


def predict(args: Namespace) -> None:
    detector = _detector(args)
    min_score = detector.min_score if args.min_score is None else args.min_score
    photos, objects, faults = predict_photos(
        detector, args.images, args.out, min_score, drawings=not args.no_drawings
    )
    print(
        f"{objects} objects at a score of {min_score} or more, in {photos} photos: see {args.out}"
    )
    if faults:
        raise UserError(listed("These photos could not be read:", faults))


def label(args: Namespace) -> None:
    written = label_photos(_detector(args, cached=True), args.data, args.format, args.out)
    print(f"The labels are in {written}")


def proposals(args: Namespace) -> None:
    cfg = _config("fast" if args.method == "feature-regions" else "wsod2_voc", args)
    cfg = changed(cfg, {"WSOD.PROPOSALS.METHOD": args.method})
    mean, recall = propose(cfg, args.data, args.source, args.out)
    print(f"{mean:.0f} proposals a photo.")
    print(recall_table(recall) if recall else "There are no true boxes to measure recall on.")
    if args.out:
        print(f"To train with them, add: WSOD.PROPOSALS.FILE {shlex.quote(str(args.out))}")
    elif args.source:
        print("To train with them, add --out FILE.")


def report(args: Namespace) -> None:
    print(write_report(Run.open(args.run)))


def export(args: Namespace) -> None:
    from wsod2_d2.commands.export import export_networks  # ONNX is an extra

    detector = Detector.load(args.run, {"MODEL.DEVICE": "cpu", "SOLVER.AMP.ENABLED": False})
    for path in export_networks(detector, args.out):
        print(path)


def paper_table(args: Namespace) -> None:
    rows = run_table(args.name, args.out, args.seeds, args.base, _changes(args), args.num_gpus)
    print(table(("row", "mAP", "± sd", "CorLoc", "± sd", "paper's mAP"), rows))


def download(args: Namespace) -> None:
    print(download_voc(int(args.dataset.removeprefix("voc")), datasets_root()))


def cache(args: Namespace) -> None:
    store = Cache(cache_root())
    rows = [(kind, count, size / 1e6) for kind, (count, size) in store.usage().items()]
    print(f"{store.root}\n{table(('kind', 'entries', 'MB'), rows)}")
    if args.clear:
        store.clear()
        print("Cleared.")


_COMMANDS = {"eval": evaluate, "table": paper_table} | {
    command.__name__: command
    for command in (train, inspect, predict, label, proposals, report, export, download, cache)
}
