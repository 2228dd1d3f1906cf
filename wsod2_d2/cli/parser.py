"""The `wsod2` command's arguments. Nothing heavy is imported until they are parsed."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from wsod2_d2.cli.starting import heavy_imports

_DATA = (
    "class folders, a tag table, VOC, COCO JSON or YOLO data.yaml (with :SPLIT where it has "
    "splits), or a registered name such as voc_2007_trainval"
)


def _score(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError("must be from 0 to 1")
    return float(text)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("wsod2", description="Object detectors from image tags alone.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *inputs: str) -> argparse.ArgumentParser:
        own = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if "run" in inputs:
            own.add_argument("run", type=Path, metavar="RUN", help="a folder from `wsod2 train`")
        if "data" in inputs:
            own.add_argument("data", metavar="DATA", help=_DATA)
            for flag, meaning in (
                ("--negatives", "a folder or tag that marks photos with no object"),
                ("--keep-class", "keep a name such as 'background' as a class"),
            ):
                own.add_argument(flag, action="append", default=[], metavar="NAME", help=meaning)
            own.add_argument(
                "--skip-bad-photos", action="store_true", help="leave out photos that do not open"
            )
        if "keys" in inputs:
            own.usage = own.usage or "%(prog)s " + " ".join(i.upper() for i in inputs[:-1])
            own.usage += " [options] [KEY VALUE...]"
            own.epilog = "KEY VALUE pairs change the config: see docs/reference.md."
            own.set_defaults(keys=[])
        return own

    train = command("train", "Train a detector from tagged photos.", "data", "keys")
    train.add_argument("--out", type=Path, required=True, metavar="RUN", help="a new folder")
    train.add_argument("--config", metavar="NAME|FILE", help="the recipe (default: fast)")
    train.add_argument("--val", metavar="DATA", help="to score on (default: DATA's test or val)")
    train.add_argument("--resume", action="store_true", help="go on with the run in RUN")
    train.add_argument("--num-gpus", type=int, default=1, help="processes to train in")

    inspect = command("inspect", "Show classes, counts, and what would stop learning.", "data")
    evaluate = command("eval", "Score a run on photos with true boxes.", "run", "data", "keys")
    for own in (inspect, evaluate):
        own.add_argument("--json", action="store_true", help="print JSON")

    predict = command("predict", "Find objects in photos.", "run", "images", "keys")
    predict.add_argument("images", nargs="+", type=Path, metavar="IMAGE|FOLDER")
    predict.add_argument("--min-score", type=_score, metavar="S", help="default: the recipe's own")
    predict.add_argument("--no-drawings", action="store_true", help="write detections.json alone")
    label = command("label", "Write boxes for tagged photos.", "run", "data", "keys")
    label.add_argument("--format", required=True, choices=("coco", "voc", "yolo"))
    for own in (predict, label):
        own.add_argument("--out", type=Path, required=True, metavar="DIR")

    proposals = command("proposals", "Make or import proposals, and score them.", "data", "keys")
    source = proposals.add_mutually_exclusive_group()
    methods = ("selective-search", "edge-boxes", "feature-regions")
    source.add_argument("--method", choices=methods, default=methods[0])
    source.add_argument("--from", dest="source", type=Path, metavar="FILE", help="to import")
    proposals.add_argument("--out", type=Path, metavar="FILE", help="for WSOD.PROPOSALS.FILE")

    command("report", "Write a run's report.html.", "run")
    export = command("export", "Write the fast recipe's networks as ONNX.", "run")
    export.add_argument("--out", type=Path, required=True, metavar="FILE.onnx")

    table = command("table", "Run a paper's table over several seeds.", "name", "keys")
    table.add_argument("name", metavar="NAME", help="a folder of configs, such as wsod2_table2")
    table.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="resumed if it exists"
    )
    table.add_argument("--seeds", type=int, default=3)
    table.add_argument(
        "--base", metavar="NAME|FILE", help="apply each row's changes to this config"
    )
    table.add_argument("--num-gpus", type=int, default=1, help="processes to train in")

    download = command("download", "Download PASCAL VOC into $DETECTRON2_DATASETS.")
    download.add_argument("dataset", choices=("voc2007", "voc2012"))
    cache = command("cache", "Show what the cache holds.")
    cache.add_argument("--clear", action="store_true", help="delete it; it is made again on demand")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    parser = build_parser()
    args, rest = parser.parse_known_args(argv)
    if rest and ("keys" not in args or any(word.startswith("--") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    args.keys = rest
    with heavy_imports():
        from wsod2_d2.cli import handlers
    handlers.run_command(args)
