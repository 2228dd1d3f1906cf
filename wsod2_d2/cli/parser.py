"""The `wsod2` command's arguments. Nothing heavy is imported until they are parsed."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from wsod2_d2.cli.starting import heavy_imports

_DATA = (
    "class folders, a tag table, or a labelling tool's export in VOC, COCO or YOLO form (with "
    ":SPLIT where it has splits), or a registered name such as voc_2007_trainval"
)


def _score(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError("must be from 0 to 1")
    return float(text)


def _rate(text: str) -> float:
    if not 0 <= float(text) < float("inf"):
        raise argparse.ArgumentTypeError("must be 0 or more")
    return float(text)


def _port(text: str) -> int:
    if not 0 <= int(text) < 2**16:
        raise argparse.ArgumentTypeError("must be from 0 to 65535")
    return int(text)


def _add_reading_options(parser: argparse.ArgumentParser) -> None:
    """Each is stored under the name of its key in WSOD.DATA."""
    add = parser.add_argument_group("reading DATA (see docs/data.md)").add_argument
    for flag, key, meaning in (
        ("--negatives", "negatives", "a folder or tag that marks photos with no object"),
        ("--keep-class", "keep_classes", "keep a name such as 'background' as a class"),
        ("--tag-column", "tag_columns", "a column whose cells hold tags"),
        ("--class-column", "class_columns", "a column that is a class, with counts or yes and no"),
        ("--ignore-column", "ignore_columns", "a column that means nothing for the tags"),
    ):
        add(flag, dest=key, action="append", metavar="NAME", help=meaning)
    add("--photo-column", metavar="NAME", help="the column that names the photo")
    add("--absent-if", action="append", metavar="COLUMN=VALUE", help="rows whose tag is absent")
    add("--tag-separator", metavar="TEXT", help="what parts the tags in a cell")
    add("--class-level", type=int, metavar="N", help="which nested folders are classes, from 1")
    add("--tags-only", action="store_true", help="read no true boxes")
    add("--skip-bad-photos", action="store_true", help="leave out photos that do not open")


def _add_launch_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("several processes (or use torchrun)").add_argument
    add("--num-gpus", type=int, default=1, metavar="N", help="processes on each machine")
    add("--num-machines", type=int, default=1, metavar="N")
    add("--machine-rank", type=int, default=0, metavar="N", help="this machine's number, from 0")
    add("--dist-url", default="auto", metavar="tcp://FIRST_MACHINE:PORT")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("wsod2", description="Object detectors from image tags alone.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *inputs: str) -> argparse.ArgumentParser:
        own = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if "run" in inputs:
            own.add_argument("run", type=Path, metavar="RUN", help="a folder from `wsod2 train`")
        if "data" in inputs:
            own.add_argument("data", metavar="DATA", help=_DATA)
            _add_reading_options(own)
        if "keys" in inputs:
            own.usage = own.usage or "%(prog)s " + " ".join(i.upper() for i in inputs[:-1])
            own.usage += " [options] [KEY VALUE...]"
            own.epilog = "KEY VALUE pairs change the config: see docs/reference.md."
            own.set_defaults(keys=[])
        return own

    train = command("train", "Train a detector from tagged photos.", "data", "keys")
    train.add_argument("--out", type=Path, required=True, metavar="RUN", help="a new folder")
    train.add_argument("--boxes", metavar="BOXES", help="data with boxes for some of the photos")
    train.add_argument("--config", metavar="NAME|FILE", help="the recipe (default: fast)")
    train.add_argument("--val", metavar="DATA", help="to score on (default: DATA's test or val)")
    train.add_argument("--resume", action="store_true", help="go on with the run in RUN")
    _add_launch_options(train)

    review = command("review", "Correct a run's boxes in the browser, and retrain.", "run")
    review.add_argument("--port", type=_port, metavar="N", help="default: 8765, or any free one")
    review.add_argument("--data", metavar="DATA", help="the training photos, if they have moved")
    review.add_argument(
        "--boxes", type=Path, metavar="FILE.json", help="to save in (default: RUN-boxes.json)"
    )

    inspect = command("inspect", "Show classes, counts, and what would stop learning.", "data")
    evaluate = command("eval", "Score a run on photos with true boxes.", "run", "data", "keys")
    for own in (inspect, evaluate):
        own.add_argument("--json", action="store_true", help="print JSON")
    evaluate.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="for VOC's evaluation server's files (voc_2012_test: RUN/voc_2012_server)",
    )

    predict = command("predict", "Find objects in photos and videos.", "run", "images", "keys")
    predict.add_argument("images", nargs="+", type=Path, metavar="IMAGE|FOLDER|VIDEO")
    predict.add_argument(
        "--fps", type=_rate, default=2.0, help="a video's frames a second (default: 2; 0: all)"
    )
    _add_launch_options(predict)
    predict.add_argument("--no-drawings", action="store_true", help="write the detections alone")
    predict.add_argument("--resume", action="store_true", help="add the photos that DIR lacks")
    label = command("label", "Write boxes for photos, as a data set.", "run", "data", "keys")
    label.add_argument(
        "--untagged", action="store_true", help="detect in photos with no tag: they are not empty"
    )
    label.add_argument(
        "--ignore-tags", action="store_true", help="detect in every photo in the folder DATA"
    )
    label.add_argument("--format", required=True, choices=("coco", "voc", "yolo"))
    for own in (predict, label):
        own.add_argument("--min-score", type=_score, metavar="S", help="default: the recipe's own")
        own.add_argument("--out", type=Path, required=True, metavar="DIR")

    for own in (predict, label, evaluate):
        own.add_argument(
            "--tiles",
            choices=("auto", "always", "never"),
            help="for large photos (default: auto, where there are signs of small objects)",
        )

    proposals = command("proposals", "Make or import proposals, and score them.", "data", "keys")
    source = proposals.add_mutually_exclusive_group()
    methods = ("selective-search", "edge-boxes", "feature-regions", "patch-regions")
    source.add_argument("--method", choices=methods, default=methods[0])
    source.add_argument("--from", dest="source", type=Path, metavar="FILE", help="to import")
    proposals.add_argument("--out", type=Path, metavar="FILE", help="for WSOD.PROPOSALS.FILE")

    command("report", "Write a run's report.html.", "run")
    export = command("export", "Write the fast recipe's detector as one ONNX file.", "run")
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
