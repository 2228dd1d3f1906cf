"""Detectron2's usual command line."""

from collections.abc import Sequence
from functools import partial

from detectron2.engine import default_argument_parser

from wsod2_d2.commands.eval_only import evaluate_run
from wsod2_d2.commands.train import train_run
from wsod2_d2.config.loading import load_config
from wsod2_d2.engine.exits import as_command
from wsod2_d2.engine.launch import Cluster, launch


def main(argv: Sequence[str] | None = None) -> None:
    parser = default_argument_parser(
        epilog="Example: python train_net.py --config-file configs/wsod2_voc.yaml --num-gpus 4"
    )
    parser.set_defaults(dist_url="auto")
    args = parser.parse_args(argv)
    with as_command():
        work = evaluate_run if args.eval_only else partial(train_run, resume=args.resume)
        cluster = Cluster(args.num_gpus, args.num_machines, args.machine_rank, args.dist_url)
        launch(work, load_config(args.config_file, args.opts), cluster)


if __name__ == "__main__":
    main()
