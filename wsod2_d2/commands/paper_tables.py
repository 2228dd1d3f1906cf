"""Running one of a paper's tables: a folder of configs, over several seeds."""

import json
import statistics
from functools import partial
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from wsod2_d2.commands.train import train_run
from wsod2_d2.config.loading import changed, find_config, load_config, own_values, shipped_configs
from wsod2_d2.engine.launch import Cluster, launch
from wsod2_d2.errors import UserError
from wsod2_d2.run_folder import Run


def run_table(
    name: str, out: Path, seeds: int, base: str | None, changes: dict[str, Any], processes: int
) -> list[list[Any]]:
    """For each row: its name, mean and spread of mAP and CorLoc, and the published mAP.

    mAP is on the first of DATASETS.TEST, and CorLoc on the last. Finished runs are not run again.
    """
    folder = Path(name) if Path(name).is_dir() else shipped_configs() / name
    files = sorted(folder.glob("*.yaml"))
    if not files:
        names = ", ".join(sorted({path.parent.name for path in shipped_configs().glob("*/*.yaml")}))
        raise UserError(f"No table called {name!r}. Choose from {names}, or a folder of configs.")
    if seeds < 1:
        raise UserError("--seeds must be at least 1.")
    configs = {file: changed(_row_config(file, base), changes) for file in files}
    results: dict[Path, list[tuple[float | None, float | None]]] = {file: [] for file in files}
    for seed in range(seeds):
        for file, cfg in configs.items():
            root = out / file.stem / f"seed-{seed}"
            own = changed(cfg, {"SEED": seed, "OUTPUT_DIR": str(root), "WSOD.REPORT": False})
            launch(partial(train_run, resume=True), own, Cluster(processes))
            scores, tests = Run.open(root).results(), cfg.DATASETS.TEST
            results[file].append((scores[tests[0]]["mAP"], scores[tests[-1]]["CorLoc"]))
    figures = folder / "published.json"
    published = json.loads(figures.read_bytes()) if figures.exists() else {}
    return [
        [
            file.stem,
            *(x for values in zip(*runs, strict=True) for x in _spread(values)),
            published.get(file.stem),
        ]
        for file, runs in results.items()
    ]


def _row_config(file: Path, base: str | None) -> CfgNode:
    return changed(load_config(find_config(base)), own_values(file)) if base else load_config(file)


def _spread(values: tuple[Any, ...]) -> tuple[float | None, float | None]:
    if None in values:
        return None, None
    return statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None
