"""Each path beside its baseline, in one run, on VOC 2007's test photos. It needs Linux.

DETECTRON2_DATASETS=... ./run python benchmarks/speed.py [ROW...] [--keys KEY VALUE...]
"""

import argparse

from wsod2_d2.cli.starting import heavy_imports

with heavy_imports():
    from paths import commands, measuring, models, parts

    from wsod2_d2.tables import table

ROWS = {
    rows.__name__: rows
    for rows in (
        *(parts.proposals, parts.cues, parts.mining, parts.pooling, parts.scoring),
        *(models.cpu_step, models.gpu_step, models.detecting, models.streaming, models.ensembles),
        *(commands.predicting, commands.retraining, commands.scaling),
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", choices=list(ROWS), help="default: all")
    parser.add_argument("--keys", nargs="*", default=[], help="changes to every config")
    args = parser.parse_args()
    measuring.KEYS += args.keys
    rows = [
        (path, *_shown(ours), baseline, *_shown(theirs), theirs.seconds / ours.seconds)
        for name in args.rows or ROWS
        for path, ours, baseline, theirs in ROWS[name]()
    ]
    print(table(("path", "ms", "MB", "baseline", "ms", "MB", "times faster"), rows, decimals=2))


def _shown(cost: measuring.Cost) -> tuple[float, int | None]:
    return 1000 * cost.seconds, None if cost.megabytes is None else round(cost.megabytes)


if __name__ == "__main__":
    main()
