"""What each `wsod2` command calls, and prints."""

import json
import shlex
from argparse import Namespace
from functools import partial
from typing import Any

from detectron2.config import CfgNode

from wsod2_d2.commands.datasets import bad_photos, read_dataset, read_options
from wsod2_d2.commands.evaluate import score_on
from wsod2_d2.commands.export import export_detector
from wsod2_d2.commands.label import label_photos, read_for_labels
from wsod2_d2.commands.paper_tables import run_table
from wsod2_d2.commands.predict import Request, predict_files
from wsod2_d2.commands.proposals import propose
from wsod2_d2.commands.review import open_session
from wsod2_d2.commands.train import train_run
from wsod2_d2.config.data_keys import data_keys
from wsod2_d2.config.loading import changed, find_config, load_config, pairs
from wsod2_d2.data.cache import Cache, cache_root
from wsod2_d2.data.catalog import check_names, datasets_root, held_out_split, load_dataset
from wsod2_d2.data.download import download_voc
from wsod2_d2.data.inspection import inspect_dataset
from wsod2_d2.detector import Detector, run_on_this_machine
from wsod2_d2.engine.exits import as_command
from wsod2_d2.engine.launch import Cluster, launch
from wsod2_d2.errors import listed, printable
from wsod2_d2.proposals.from_tokens import TOKEN_METHODS
from wsod2_d2.report.page import write_report
from wsod2_d2.run_folder import Run
from wsod2_d2.tables import contents_table, recall_table, results_table, table

# How one source was laid out says nothing about the next, so a run does not pass these on.
_OF_ONE_SOURCE = ("TAG_SEPARATOR", "CLASS_LEVEL", "TAGS_ONLY")


def run_command(args: Namespace) -> None:
    with as_command(resumes=args.command in ("train", "predict")):
        _COMMANDS[args.command](args)


def _changes(args: Namespace) -> dict[str, Any]:
    """What the command line changes in the config."""
    flags = {f"WSOD.DATA.{key}": getattr(args, key.lower(), None) for key in data_keys()}
    flags["TEST.TILES"] = getattr(args, "tiles", None)
    return {key: value for key, value in flags.items() if value} | pairs(args.keys)


def _cluster(args: Namespace) -> Cluster:
    return Cluster(args.num_gpus, args.num_machines, args.machine_rank, args.dist_url)


def _config(name: str, args: Namespace) -> CfgNode:
    return changed(load_config(find_config(name)), _changes(args))


def _detector_for_data(args: Namespace, **values: Any) -> tuple[Detector, set[str]]:
    """With the names that its reading options have from the run."""
    own = {key: data_keys()[key] for key in _OF_ONE_SOURCE} | values
    changes = {f"WSOD.DATA.{key}": value for key, value in own.items()} | _changes(args)
    detector = Detector.load(args.run, changes, cached=True)
    return detector, read_options(Run.open(args.run).cfg).names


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
        tests = [
            name for name in [args.val or held_out_split(args.data, read_options(cfg))] if name
        ]
    data = {
        "DATASETS.TRAIN": [args.data],
        "DATASETS.TEST": list(dict.fromkeys([*tests, args.data])),
        "WSOD.BOXES": args.boxes or cfg.WSOD.BOXES,
    }
    cfg = changed(cfg, data | {"OUTPUT_DIR": str(args.out)} | pairs(args.keys))
    launch(partial(train_run, resume=args.resume), cfg, _cluster(args))
    print("To find objects in new photos:")
    _next("predict", args.out, "PHOTOS", "--out", "detections")
    print("To look at the boxes, correct a few, and get a better detector:")
    _next("review", args.out)


def review(args: Namespace) -> None:
    from wsod2_d2.review.server import listen, make_app, user_secret  # only this needs Flask

    session, secret = open_session(args.run, args.data, args.boxes), user_secret()
    server = listen(make_app(session, secret), args.port)
    print(printable(f"Your boxes are saved in {session.file.path} as you go. Ctrl-C stops."))
    print(f"Open http://{server.effective_host}:{server.effective_port}/{secret}/", flush=True)
    try:
        server.run()
    finally:
        session.cancel()


def inspect(args: Namespace) -> None:
    cfg = _config("fast", args)
    dataset = load_dataset(args.data, read_options(cfg))
    check_names(read_options(cfg).names, [dataset])
    found = inspect_dataset(dataset)
    bad = list(bad_photos(cfg, [record["file_name"] for record in dataset.records]).values())
    found["warnings" if args.skip_bad_photos else "problems"] += bad
    if args.json:
        print(json.dumps(found, indent=2))
        return
    print(contents_table(found))
    if found["problems"]:
        print(listed("These would stop training:", found["problems"]))
    else:
        print("Nothing here would stop training.")


def evaluate(args: Namespace) -> None:
    detector, inherited = _detector_for_data(args)
    dataset = read_dataset(detector.cfg, args.data, inherited)
    result, folder = score_on(detector, dataset, args.run, args.out)
    if args.json:
        print(json.dumps(result | ({"server_files": str(folder)} if folder else {}), indent=2))
        return
    if dataset.truth:
        print(results_table(result))
    if folder:
        print(printable(f"The evaluation server's files are in {folder}"))


def predict(args: Namespace) -> None:
    run = run_on_this_machine(args.run, _changes(args))
    min_score = run.cfg.WSOD.MIN_SCORE if args.min_score is None else args.min_score
    request = Request(
        run, args.images, args.out, min_score, args.fps, not args.no_drawings, args.resume
    )
    launch(partial(predict_files, request), run.cfg, _cluster(args))


def label(args: Namespace) -> None:
    detector, inherited = _detector_for_data(args, TAGS_ONLY=True)
    if args.min_score is not None:
        detector.min_score = args.min_score
    datasets = read_for_labels(detector.cfg, args.data, inherited, ignore_tags=args.ignore_tags)
    written = label_photos(detector, datasets, args.format, args.out, untagged=args.untagged)
    print(printable(f"The labels are in {written}"))


def proposals(args: Namespace) -> None:
    cfg = _config("fast" if args.method in TOKEN_METHODS else "wsod2_voc", args)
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
    export_detector(args.run, args.out)
    print(args.out)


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


_COMMANDS = {"eval": evaluate, "table": paper_table, "review": review} | {
    command.__name__: command
    for command in (train, inspect, predict, label, proposals, report, export, download, cache)
}
